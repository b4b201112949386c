// fvm.Pending: values that are on their way to the host.
#ifndef FVM_PYTHON_PENDING_H
#define FVM_PYTHON_PENDING_H

#include "cpython.h"

// Adds the type to the module.
int pending_init(PyObject *module);

// Starts reading a list of arrays, and returns a Pending. Its result is `build` of the list of their values.
PyObject *pending_start(PyObject *arrays, PyObject *build);

#endif
