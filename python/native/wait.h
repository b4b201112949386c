// Calling fvm from a Python thread: a long wait frees the GIL and runs signal handlers, and a status becomes an error.
#ifndef FVM_PYTHON_WAIT_H
#define FVM_PYTHON_WAIT_H

#include <fvm.h>
#include "cpython.h"

// Adds fvm.Error to the module.
int wait_init(PyObject *module);

// The options of every call. They have no context, so a pending read may keep them as its defaults.
// A call that was given them may return without the GIL: pass its status straight to `finish`.
extern const fvm_read_options wait_options;

// Retakes the GIL if the call released it.
void retake_gil(void);

// Does that too, and returns whether the status is FVM_OK. If not, an exception is set.
bool finish(fvm_status status);

#endif
