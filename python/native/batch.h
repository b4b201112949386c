// Reads a list of arrays with one wait for each stream, at once or later.
#ifndef FVM_PYTHON_BATCH_H
#define FVM_PYTHON_BATCH_H

#include <Python.h>
#include <fvm.h>

typedef struct batch batch;

// Notes that fvm_prepare has loaded this device's gather kernel, so that its arrays need no stacking.
void batch_note_prepared(int32_t ordinal);

// Finds the arrays' memory, and keeps it allocated. Null with an exception.
batch *batch_new(PyObject *arrays, bool later);

// Reads the values, or if `later` was set starts to. `arrays` is the same list again. False with an exception.
bool batch_read(batch *self, PyObject *arrays);

// Whether the device has yet to read some array. Freeing the batch must wait for that.
bool batch_in_the_air(const batch *self);

// Waits for the values if need be, lets go of the arrays, and returns a new list. Any thread may, any number of times.
PyObject *batch_values(batch *self);

void batch_free(batch *self);

#endif
