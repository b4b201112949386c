// The hooks that fvm calls in a long wait, and fvm.Error.
//
// Once the interpreter is exiting, it ends any other thread that asks for the GIL, by unwinding its stack. That must
// not cross fvm. So only the main thread takes the GIL inside a hook, and every thread retakes it after the call.
#include "wait.h"

#include <sys/syscall.h>
#include <unistd.h>

static PyObject *error_type;

// Set while this thread's call has released the GIL.
static _Thread_local PyThreadState *released;

int wait_init(PyObject *module) {
  error_type = PyErr_NewExceptionWithDoc(
      "fvm.Error", "A read failed. `status` names the cause as fvm.h does, such as 'FVM_ERR_TIMEOUT'.",
      PyExc_RuntimeError, NULL);
  return PyModule_AddObjectRef(module, "Error", error_type);
}

static void *release_gil(void *Py_UNUSED(context)) { return released = PyEval_SaveThread(); }

static void leave_gil_to_finish(void *Py_UNUSED(context), void *Py_UNUSED(token)) {}

void retake_gil(void) {
  PyThreadState *thread = released;
  released = NULL;
  if (thread) PyEval_RestoreThread(thread);
}

// fvm asks only after release_gil. A handler may make a read of its own.
static bool signal_handler_raised(void *context) {
  // Handlers run on the main thread alone. Any other stops once Python is exiting, before the driver unmaps its slot.
  if (syscall(SYS_gettid) != getpid()) return !Py_IsInitialized();
  retake_gil();
  const bool raised = PyErr_CheckSignals() != 0;
  release_gil(context);
  return raised;
}

const fvm_read_options wait_options = {.struct_size = sizeof(fvm_read_options),
                                       .cancelled = signal_handler_raised,
                                       .release_lock = release_gil,
                                       .retake_lock = leave_gil_to_finish};

bool finish(fvm_status status) {
  retake_gil();
  if (PyErr_Occurred()) return false;  // A signal handler's exception stands, whatever became of the read.
  if (status == FVM_OK) return true;
  PyObject *error = PyObject_CallFunction(error_type, "s", fvm_last_error());
  PyObject *name = error ? PyUnicode_FromString(fvm_status_name(status)) : NULL;
  if (name && PyObject_SetAttrString(error, "status", name) == 0) PyErr_SetObject(error_type, error);
  Py_XDECREF(name);
  Py_XDECREF(error);
  return false;
}
