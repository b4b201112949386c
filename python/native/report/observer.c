// Most waits happen without the GIL, and some under a lock of PyTorch's that another thread may be waiting for with the
// GIL. So the observer never takes it. A wait stays with its thread until the framework itself retakes the GIL,
// through `restore_thread`, and is booked then: once for each call from Python. No Python code runs, so no signal
// handler does, and torch.compile sees nothing.
#include "observer.h"

#include <sys/prctl.h>
#include <time.h>

#include "experiment.h"
#include "idle.h"
#include "sites.h"

// In every CPython, but not in the limited API's headers.
extern int PyGILState_Check(void);

enum {
  // About this much of a wait is the read's own way and a launch's, and no backlog.
  LATENCY = 10000,
  // A read that starts this soon after another could have shared its wait.
  CLOSE = 100000,
};

// A thread's waits since it last had the GIL. The longest gives the kind, the device and the stream.
typedef struct {
  uint32_t kind, service;
  int32_t device;
  void *stream;
  int64_t start, end, waited, longest;
  bool in_backward;
} waits;

static _Thread_local struct {
  waits unbooked;
  int64_t begun, last_read, in_jax_since;
  enum { UNKNOWN, PROGRAM, AUTOGRAD } role;
} thread;

// Autograd's threads run no line of their own. Their waits go to the caller of backward().
static _Atomic int64_t backward_waited;
static _Atomic uint32_t backward_kind;

atomic_bool observer_is_on;
static atomic_bool what_if;
static _Atomic int64_t opened;
// The GIL guards these.
static const fvm_report_table *report;
static experiment the_experiment;
static PyObject *idle_ptx;
static int32_t (*current_stream)(int32_t device, void **out);
static const volatile double *loading;

static int64_t now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * INT64_C(1000000000) + time.tv_nsec;
}

// The wait is booked after its op, which may have destroyed a stream of its own by then, as MAGMA's do.
static bool stream_outlives_the_op(const waits *done) {
  if (!done->stream || done->kind == WAIT_KIND_ITEM || sites_in_function("synchronize")) return true;
  void *current;
  return done->device >= 0 && current_stream && current_stream(done->device, &current) == 0 && current == done->stream;
}

// Finds the stream that would have had the backlog, and returns why there is none, or null.
static const char *find_stream(waits *done) {
  if (done->in_backward) return "it waits inside the backward pass";
  if (done->kind >= WAIT_KIND_FREE) return "it does not wait for one stream";
  if (done->kind == WAIT_KIND_PENDING) return "it waits for earlier work, and not for its whole stream";
  if (done->kind != WAIT_KIND_DEVICE && done->kind != WAIT_KIND_EVENT)
    return stream_outlives_the_op(done) ? NULL : "it waits for an op's own stream";
  if (done->device < 0 || !current_stream || current_stream(done->device, &done->stream) != 0)
    return "its stream is unknown";
  if (done->kind == WAIT_KIND_DEVICE || idle_stream_is_empty(done->device, done->stream)) return NULL;
  return "it waits for earlier work, and not for its whole stream";
}

static void run_experiment(const site *at, waits *done) {
  const int64_t start = now();
  wait_seen wait = {at->line,
                    .obstacle = find_stream(done),
                    .end = done->end,
                    .waited = done->waited,
                    .cut = idle_collect(),
                    .loading = *loading};
  wait.lane = (lane){(uintptr_t)&thread, done->device, done->stream};
  const int64_t backlog = experiment_after(&the_experiment, &wait);
  if (backlog <= LATENCY) return;
  if (idle_launch(done->device, done->stream, backlog - LATENCY)) {
    experiment_discount(&the_experiment, now() - start);
  } else {
    experiment_give_up(&the_experiment, "no kernel can be launched on its stream");
  }
}

static void count(waits *done) {
  const site *at = sites_here();
  if (!at) return;
  const bool is_read = done->kind == WAIT_KIND_DOWNLOAD || done->kind == WAIT_KIND_ITEM;
  report->add((uintptr_t)at, &(fvm_report_waits){done->kind, done->service, done->end, done->waited,
                                                 .follows_a_read = is_read && done->start - thread.last_read < CLOSE,
                                                 .is_disturbed = what_if && experiment_disturbs(&the_experiment)});
  if (is_read) thread.last_read = done->end;
  if (what_if) run_experiment(at, done);
}

static void load_kernel(int32_t device) {
  PyObject *ptx = Py_NewRef(idle_ptx);
  const char *text = PyBytes_AsString(ptx);
  PyThreadState *state = PyEval_SaveThread();
  idle_load(device, text);
  PyEval_RestoreThread(state);
  Py_DECREF(ptx);
}

// With the GIL. The call that waited may be failing.
static void book(waits done, bool may_release_gil) {
  if (!observer_is_on || done.end < opened) return;
  PyObject *type, *value, *traceback;
  PyErr_Fetch(&type, &value, &traceback);
  const bool collects = PyGC_Disable();  // A collection runs Python code.
  count(&done);
  if (collects) PyGC_Enable();
  PyErr_Clear();
  sites_tidy();
  if (what_if && may_release_gil && idle_claim_load(done.device)) load_kernel(done.device);
  PyErr_Restore(type, value, traceback);
}

static void book_own(bool may_release_gil) {
  const waits done = thread.unbooked;
  thread.unbooked = (waits){0};
  book(done, may_release_gil);
}

// Takes the place of PyEval_SaveThread in JAX, which waits for a result on a lock of its own, and not in the driver.
static PyThreadState *save_thread(void) {
  if (observer_is_on) thread.in_jax_since = now();
  return PyEval_SaveThread();
}

// Takes the place of PyEval_RestoreThread in every other extension module.
static void restore_thread(PyThreadState *state) {
  PyEval_RestoreThread(state);
  const int64_t since = thread.in_jax_since;
  thread.in_jax_since = 0;
  if (thread.unbooked.kind) {
    book_own(true);
  } else if (since) {
    const int64_t end = now();
    book((waits){WAIT_KIND_IN_JAX, .device = -1, .start = since, .end = end, .waited = end - since}, false);
  }
  if (backward_waited && observer_is_on && sites_in_function("_engine_run_backward")) {
    const int64_t end = now(), waited = atomic_exchange(&backward_waited, 0);
    book((waits){backward_kind, .device = -1, .start = end - waited, .end = end, .waited = waited, .in_backward = true},
         true);
  }
}

static bool is_autograd_thread(void) {
  if (thread.role == UNKNOWN) {
    char name[16] = "";
    prctl(PR_GET_NAME, name);
    thread.role = strstr(name, "pt_autograd") == name ? AUTOGRAD : PROGRAM;
  }
  return thread.role == AUTOGRAD;
}

// Returns false on a thread that runs no Python, whose waits the report names by their native stack.
bool observer_hear(uint32_t kind, int32_t device, void *stream, bool ended, uint32_t service) {
  const bool runs_python = PyGILState_GetThisThreadState();
  if (!runs_python && !is_autograd_thread()) return false;
  const bool is_for_a_stream = kind <= WAIT_KIND_STREAM || kind == WAIT_KIND_ITEM;
  if (what_if) {
    if (device < 0) device = idle_current_device();
    if (stream == (void *)1) stream = NULL;  // The legacy stream's two names.
    if (!ended && (kind == WAIT_KIND_DEVICE || kind >= WAIT_KIND_FREE)) idle_stop_on_device(device);
    if (!ended && is_for_a_stream) idle_stop_on_stream(device, stream);
  }
  const int64_t since = opened, time = now(), begun = thread.begun;
  thread.begun = ended ? 0 : time;
  if (!ended || !begun) return true;
  // A report that ends while this thread is in an op leaves its waits behind.
  const int64_t start = begun < since ? since : begun;
  if (thread.unbooked.end < since) thread.unbooked = (waits){0};
  if (is_autograd_thread()) {
    backward_kind = kind;
    backward_waited += time - start;
    return true;
  }

  waits *all = &thread.unbooked;
  if (!all->kind) all->start = start;
  if (time - start >= all->longest)
    all->kind = kind, all->service = service, all->device = device, all->stream = stream, all->longest = time - start;
  all->waited += time - start;
  all->end = time;
  if (!PyGILState_Check()) return true;
  // Once a subinterpreter has existed, that check always says yes.
  const PyGILState_STATE state = PyGILState_Ensure();
  // The allocator syncs and frees under its lock, for which another thread would wait with the GIL.
  book_own(is_for_a_stream && kind != WAIT_KIND_STREAM);
  PyGILState_Release(state);
  return true;
}

static bool hear_swap(uint32_t kind, void *stream, bool ended, uint32_t service) {
  return observer_is_on && observer_hear(kind, -1, stream, ended, service);
}

static void hear_adapter(int32_t device, void *stream, bool ended) {
  observer_tell(WAIT_KIND_ITEM, device, stream, ended);
}

static PyObject *observe(PyObject *Py_UNUSED(module), PyObject *arguments) {
  PyObject *marks;
  unsigned long long table;
  if (!PyArg_ParseTuple(arguments, "KO!", &table, &PyTuple_Type, &marks) || sites_open(marks) != 0) return NULL;
  report = (const fvm_report_table *)table;
  report->attach(hear_swap, (fvm_report_hooks){save_thread, restore_thread});
  opened = now(), backward_waited = 0;
  observer_is_on = true;
  return PyLong_FromVoidPtr(hear_adapter);
}

static PyObject *stop_observing(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(arguments)) {
  observer_is_on = false;
  sites_close();
  Py_RETURN_NONE;
}

static PyObject *start_experiment(PyObject *Py_UNUSED(module), PyObject *arguments) {
  PyObject *ptx;
  unsigned long long stream_function, loading_address;
  if (!PyArg_ParseTuple(arguments, "SKK", &ptx, &stream_function, &loading_address)) return NULL;
  idle_ptx = Py_NewRef(ptx);
  current_stream = (int32_t (*)(int32_t, void **))stream_function;
  loading = (const double *)loading_address;
  what_if = true;
  Py_RETURN_NONE;
}

static PyObject *stop_experiment(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(arguments)) {
  what_if = false;
  idle_stop();
  Py_CLEAR(idle_ptx);
  experiment_reset(&the_experiment);
  Py_RETURN_NONE;
}

static PyObject *observed(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(arguments)) {
  PyObject *together = sites_export(&(line){.trial = the_experiment.together});
  return Py_BuildValue("NNL", sites_list(), together, (long long)the_experiment.added);
}

int observer_init(PyObject *module) {
  static PyMethodDef functions[] = {
      {"observe", observe, METH_VARARGS, NULL},
      {"stop_observing", stop_observing, METH_NOARGS, NULL},
      {"start_experiment", start_experiment, METH_VARARGS, NULL},
      {"stop_experiment", stop_experiment, METH_NOARGS, NULL},
      {"observed", observed, METH_NOARGS, NULL},
      {0},
  };
  return PyModule_AddFunctions(module, functions);
}
