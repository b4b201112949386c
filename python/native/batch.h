// Reads a list of arrays with one wait for each stream, at once or later.
#ifndef FVM_PYTHON_BATCH_H
#define FVM_PYTHON_BATCH_H

#include <fvm.h>

#include "cpython.h"

typedef struct batch batch;

// Reads the values of a list of arrays, or with `later` starts to. Null with an exception.
batch *batch_read(PyObject *arrays, bool later);

// Whether the device is done with all the arrays. Once true, it stays true.
bool batch_has_landed(batch *self);

// Waits for the values if need be, lets go of the arrays, and returns a new list. Any thread may, any number of times.
PyObject *batch_values(batch *self);

// Shows the cycle collector what the batch holds. An array that the device may still read stays hidden, and so alive.
int batch_traverse(batch *self, visitproc visit, void *arg);

// Gives the batch up. It never waits: arrays that the device may still read are left to batches_tidy.
void batch_drop(batch *self);

// Frees the pinned memory and lets go of the arrays of every read that has landed, whether or not it has been dropped.
// Every call of the module does this. It can run any Python code.
void batches_tidy(void);

#endif
