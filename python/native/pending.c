// A read keeps its sources' memory allocated until the device has copied it, even if the Pending is dropped first.
#include "pending.h"

#include "batch.h"

// It needs no tp_clear: like a tuple, it can be in a cycle only together with some container that can be changed.
typedef struct {
  PyObject ob_base;
  // It lives as long as the object, since another thread may be waiting on it.
  batch *batch;
  PyObject *build;
  // Null until it has arrived.
  PyObject *result;
} pending;

static PyTypeObject *pending_type;

PyObject *pending_start(PyObject *arrays, PyObject *build) {
  batch *started = batch_read(arrays, true);
  if (!started) return NULL;
  pending *self = (pending *)PyType_GenericAlloc(pending_type, 0);
  if (!self) {
    batch_drop(started);
    return NULL;
  }
  self->batch = started;
  self->build = Py_NewRef(build);
  return (PyObject *)self;
}

static PyObject *pending_result(PyObject *object, PyObject *Py_UNUSED(arguments)) {
  pending *self = (pending *)object;
  if (!self->result) {
    PyObject *values = batch_values(self->batch);
    PyObject *result = values ? PyObject_CallFunctionObjArgs(self->build, values, NULL) : NULL;
    Py_XDECREF(values);
    if (!result) return NULL;
    // Another thread may have finished while this one waited.
    if (!self->result) self->result = Py_NewRef(result);
    Py_DECREF(result);
  }
  batches_tidy();
  return Py_NewRef(self->result);
}

static PyObject *pending_done(PyObject *object, PyObject *Py_UNUSED(arguments)) {
  batches_tidy();
  return PyBool_FromLong(batch_has_landed(((pending *)object)->batch));
}

static int pending_traverse(PyObject *object, visitproc visit, void *arg) {
  const pending *self = (pending *)object;
  Py_VISIT(pending_type);
  Py_VISIT(self->build);
  Py_VISIT(self->result);
  return batch_traverse(self->batch, visit, arg);
}

static void pending_dealloc(PyObject *object) {
  const pending *self = (pending *)object;
  PyObject_GC_UnTrack(object);
  batch_drop(self->batch);
  Py_DECREF(self->build);
  Py_XDECREF(self->result);
  PyObject_GC_Del(object);
  Py_DECREF(pending_type);
}

static PyMethodDef methods[] = {
    {"done", pending_done, METH_NOARGS,
     "done($self, /)\n--\n\nWhether result() would return, or raise, without waiting."},
    {"result", pending_result, METH_NOARGS,
     "result($self, /)\n--\n\nWaits for the result and returns it. Any thread may call this, any number of times."},
    {0},
};

static PyType_Slot slots[] = {
    {Py_tp_doc, "A result that is on its way to the host, from item_async(). Dropping it is safe, and never waits."},
    {Py_tp_methods, methods},
    {Py_tp_traverse, pending_traverse},
    {Py_tp_dealloc, pending_dealloc},
    {0},
};

int pending_init(PyObject *module) {
  static PyType_Spec spec = {.name = "fvm.Pending",
                             .basicsize = sizeof(pending),
                             .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_DISALLOW_INSTANTIATION,
                             .slots = slots};
  pending_type = (PyTypeObject *)PyType_FromSpec(&spec);
  return PyModule_AddObjectRef(module, "Pending", (PyObject *)pending_type);
}
