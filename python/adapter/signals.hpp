// Runs Python's signal handlers during a long wait inside an operator, as if they ran in the code that called it.
#ifndef FVM_PYTORCH_SIGNALS_HPP
#define FVM_PYTORCH_SIGNALS_HPP

#include <c10/core/InferenceMode.h>
#include <c10/core/impl/LocalDispatchKeySet.h>
#include <pybind11/pybind11.h>
#include <sys/syscall.h>
#include <unistd.h>

namespace fvm::pytorch {

namespace py = pybind11;

// Brings an exception to the Python frame that made the call, whatever the native code in between does with it.
//
// NumPy and PyTorch's argument parser clear any error from `__index__` and the like, and then try something else or
// raise a TypeError. So that frame is traced for one step: if the step does not raise the exception, the trace does.
// The GIL guards all of this.
class Courier {
 public:
  // Takes the exception that is set.
  Courier() : frame_(py::reinterpret_borrow<py::object>(reinterpret_cast<PyObject *>(PyEval_GetFrame()))) {
    const py::error_already_set raised;
    exception_ = raised.value();
    if (raised.trace()) PyException_SetTraceback(exception_.ptr(), raised.trace().ptr());

    // Nothing is traced at a debugger's prompt.
    const PyThreadState *thread = PyThreadState_Get();
    traced_ = frame_ && !thread->tracing;
    if (!traced_) return;
    tracer_ = thread->c_tracefunc;
    tracer_argument_ = py::reinterpret_borrow<py::object>(thread->c_traceobj);
    traced_opcodes_ = frame_.attr("f_trace_opcodes");
    frame_.attr("f_trace_opcodes") = true;
    PyEval_SetTrace(trace, nullptr);
  }

  // The one that has not arrived yet, or null.
  static inline Courier *under_way = nullptr;

  [[noreturn]] static void throw_exception() {
    const py::gil_scoped_acquire gil;
    const py::object exception = under_way->exception_;
    if (!under_way->traced_) delete std::exchange(under_way, nullptr);
    set(exception);
    throw py::error_already_set();
  }

 private:
  static void set(py::handle exception) {
    PyErr_SetObject(PyExceptionInstance_Class(exception.ptr()), exception.ptr());
  }

  // An error from a trace function replaces the one that is being raised.
  static int trace(PyObject *, PyFrameObject *frame, int event, PyObject *argument) {
    if (!under_way || reinterpret_cast<PyObject *>(frame) != under_way->frame_.ptr()) return 0;
    const std::unique_ptr<Courier> self(std::exchange(under_way, nullptr));
    self->frame_.attr("f_trace_opcodes") = self->traced_opcodes_;
    PyEval_SetTrace(self->tracer_, self->tracer_argument_.ptr());
    if (event == PyTrace_EXCEPTION && PyTuple_GetItem(argument, 1) == self->exception_.ptr()) {
      return self->tracer_ ? self->tracer_(self->tracer_argument_.ptr(), frame, event, argument) : 0;
    }
    set(self->exception_);
    return -1;
  }

  py::object exception_, frame_;
  bool traced_;
  // What a debugger or a coverage tool had set.
  Py_tracefunc tracer_ = nullptr;
  py::object tracer_argument_, traced_opcodes_;
};

// The dispatch keys that Python had, before the dispatcher turned autograd off on its way down to the kernel.
inline c10::impl::LocalDispatchKeySet callers_dispatch_keys() {
  c10::impl::LocalDispatchKeySet keys = c10::impl::tls_local_dispatch_key_set();
  // Only the dispatcher excludes this key. A caller that had turned autograd off skips the layer that does so.
  if (keys.excluded_.has(c10::DispatchKey::ADInplaceOrView)) {
    keys.excluded_ = keys.excluded_.remove(c10::DispatchKey::ADInplaceOrView);
    if (!c10::InferenceMode::is_enabled()) keys.excluded_ = keys.excluded_ - c10::autograd_dispatch_keyset;
  }
  return keys;
}

// Once Python is exiting, a daemon thread must not go on. The driver would unmap the memory that it polls, and if its
// read ended first, PyTorch would abort as it asked for the GIL. A thread that is not Python's may still be joined.
inline void stop_a_daemon_thread_at_exit() {
  static thread_local bool is_pythons;
  is_pythons = is_pythons || PyGILState_GetThisThreadState();
  while (is_pythons && !Py_IsInitialized()) pause();
}

// fvm's cancel check. After true, call Courier::throw_exception.
inline bool signal_handler_raised(void *) {
  // Handlers run on the main thread alone. Any other that asks for the GIL while Python exits is unwound through fvm.
  if (syscall(SYS_gettid) != getpid()) {
    stop_a_daemon_thread_at_exit();
    return false;
  }
  const py::gil_scoped_acquire gil;
  if (Courier::under_way) return true;  // Native code has swallowed the exception, and is reading again.
  const c10::impl::ForceDispatchKeyGuard as_the_caller(callers_dispatch_keys());
  if (PyErr_CheckSignals() == 0) return false;
  Courier::under_way = new Courier;
  return true;
}

}  // namespace fvm::pytorch

#endif
