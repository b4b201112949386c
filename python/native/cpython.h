// Python.h, corrected so that a module which is built with any version's headers runs on 3.10.
//
// From 3.12 on, None, True, False and NotImplemented are immortal, and the headers return them without a new reference,
// even for the stable ABI of an older version. Under 3.10 or 3.11 each such return would take a reference away.
#ifndef FVM_PYTHON_CPYTHON_H
#define FVM_PYTHON_CPYTHON_H

#include <Python.h>

#undef Py_RETURN_NONE
#undef Py_RETURN_TRUE
#undef Py_RETURN_FALSE
#undef Py_RETURN_NOTIMPLEMENTED
#define Py_RETURN_NONE return Py_NewRef(Py_None)
#define Py_RETURN_TRUE return Py_NewRef(Py_True)
#define Py_RETURN_FALSE return Py_NewRef(Py_False)
#define Py_RETURN_NOTIMPLEMENTED return Py_NewRef(Py_NotImplemented)

#endif
