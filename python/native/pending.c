// A read keeps its sources' memory allocated until the device has copied it, even if the Pending is dropped first.
#include "pending.h"

#include "batch.h"

typedef struct flight {
  batch *batch;
  struct flight *next;
} flight;

// Hidden from the cycle collector, which would otherwise clear an array that the device is still reading.
typedef struct {
  PyObject ob_base;
  // It lives as long as the object, since another thread may be waiting on it.
  flight *flight;
  PyObject *build;
  // Null until it has arrived.
  PyObject *result;
} pending;

static PyTypeObject *pending_type;

// The flights of dropped objects, oldest first. Later calls free them as they land.
static flight *dropped, **dropped_end = &dropped;

static void flight_free(flight *f) {
  if (f->batch) batch_free(f->batch);
  PyMem_Free(f);
}

static void free_landed(void) {
  while (dropped && !batch_in_the_air(dropped->batch)) {
    // Unlinked first: releasing an array can run any Python code, and come back here.
    flight *landed = dropped;
    dropped = landed->next;
    if (!dropped) dropped_end = &dropped;
    flight_free(landed);
  }
}

static bool start(pending *self, PyObject *arrays, PyObject *build) {
  self->build = Py_NewRef(build);
  self->flight = PyMem_Calloc(1, sizeof(flight));
  if (!self->flight) return PyErr_NoMemory();
  self->flight->batch = batch_new(arrays, true);
  return self->flight->batch && batch_read(self->flight->batch, arrays);
}

PyObject *pending_start(PyObject *arrays, PyObject *build) {
  free_landed();
  PyObject *self = PyType_GenericAlloc(pending_type, 0);
  if (self && !start((pending *)self, arrays, build)) Py_CLEAR(self);
  return self;
}

static PyObject *pending_result(PyObject *object, PyObject *Py_UNUSED(arguments)) {
  pending *self = (pending *)object;
  if (self->result) return Py_NewRef(self->result);
  PyObject *values = batch_values(self->flight->batch);
  PyObject *result = values ? PyObject_CallFunctionObjArgs(self->build, values, NULL) : NULL;
  Py_XDECREF(values);
  // Another thread may have finished while this one waited.
  if (!self->result) self->result = Py_XNewRef(result);
  return result;
}

static PyObject *pending_done(PyObject *object, PyObject *Py_UNUSED(arguments)) {
  const pending *self = (pending *)object;
  return PyBool_FromLong(self->result || !batch_in_the_air(self->flight->batch));
}

static void pending_dealloc(PyObject *object) {
  pending *self = (pending *)object;
  if (self->flight && self->flight->batch && !self->result && batch_in_the_air(self->flight->batch)) {
    *dropped_end = self->flight;
    dropped_end = &self->flight->next;
  } else if (self->flight) {
    flight_free(self->flight);
  }
  Py_XDECREF(self->build);
  Py_XDECREF(self->result);
  PyObject_Free(object);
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
    {Py_tp_dealloc, pending_dealloc},
    {0},
};

int pending_init(PyObject *module) {
  static PyType_Spec spec = {.name = "fvm.Pending",
                             .basicsize = sizeof(pending),
                             .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION,
                             .slots = slots};
  pending_type = (PyTypeObject *)PyType_FromSpec(&spec);
  return PyModule_AddObjectRef(module, "Pending", (PyObject *)pending_type);
}
