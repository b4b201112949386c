// Where an array's value is on a CUDA device, and how its bytes become a Python number.
#ifndef FVM_PYTHON_SOURCE_H
#define FVM_PYTHON_SOURCE_H

#include <fvm.h>
#include "cpython.h"

// The size of the widest value, a complex128.
enum { VALUE_BYTES = 16 };

typedef struct {
  fvm_source memory;
  fvm_device device;
  void *stream;
  fvm_dtype dtype;
  // PyTorch's lazy views: the value is the negation, or the conjugate, of what is in memory.
  bool negative, conjugate;
  // Keeps the memory allocated.
  PyObject *owner;
} source;

// What one array of a call has taught source_find about the next. It starts as zeros, but for `later`.
typedef struct {
  // Whether the read outlasts its call, and so must not keep the framework from reusing the array.
  bool later;
  PyTypeObject *type;
  PyObject *recipe;
  long kind;
  // Null but for PyTorch.
  PyObject *is_negative, *is_conjugate;
  // PyTorch's exchange table, and its current stream on one device.
  const struct dlpack_exchange *exchange;
  fvm_device device;
  void *stream;
} source_memo;

int source_init(void);

// Returns 1 and fills `*out`, whose owner is then a new reference. Returns 0 and zeroes it if fvm does not read this
// array: it is not on a CUDA device, not a scalar, or of an unknown kind. Returns -1 with an exception.
int source_find(PyObject *array, source_memo *memo, source *out);

// The value, from the bytes that were read.
PyObject *source_decode(const source *from, const void *bytes);

// `array.item()`, which gives the value or the framework's own error for whatever fvm does not read.
// A plain number is its own value.
PyObject *own_item(PyObject *array);

#endif
