// fvm._native: the calls under those of fvm/__init__.py, which documents them.
#include "../adapter/driver.h"
#include "batch.h"
#include "pending.h"
#include "report/observer.h"
#include "source.h"
#include "wait.h"

static PyObject *item(PyObject *Py_UNUSED(module), PyObject *array) {
  batches_tidy();
  source from;
  const int found = source_find(array, &(source_memo){0}, &from);
  if (found <= 0) return found == 0 ? own_item(array) : NULL;
  char bytes[VALUE_BYTES];
  observer_tell(WAIT_KIND_ITEM, from.device.id, from.stream, false);
  const bool read =
      finish(fvm_read_with(from.device, from.stream, from.memory.data, from.memory.bytes, &wait_options, bytes));
  if (read) observer_tell(WAIT_KIND_ITEM, from.device.id, from.stream, true);
  Py_DECREF(from.owner);
  return read ? source_decode(&from, bytes) : NULL;
}

static PyObject *items(PyObject *Py_UNUSED(module), PyObject *arrays) {
  batches_tidy();
  batch *all = batch_read(arrays, false);
  if (!all) return NULL;
  PyObject *values = batch_values(all);
  batch_drop(all);
  return values;
}

static PyObject *start(PyObject *Py_UNUSED(module), PyObject *arguments) {
  batches_tidy();
  PyObject *arrays, *build;
  return PyArg_UnpackTuple(arguments, "start", 2, 2, &arrays, &build) ? pending_start(arrays, build) : NULL;
}

static PyObject *is_flat_list(PyObject *Py_UNUSED(module), PyObject *tree) {
  if (!PyList_Check(tree)) Py_RETURN_FALSE;
  const unsigned long containers = Py_TPFLAGS_DICT_SUBCLASS | Py_TPFLAGS_LIST_SUBCLASS | Py_TPFLAGS_TUPLE_SUBCLASS;
  for (Py_ssize_t i = PyList_Size(tree); i-- > 0;) {
    if (PyType_GetFlags(Py_TYPE(PyList_GetItem(tree, i))) & containers) Py_RETURN_FALSE;
  }
  Py_RETURN_TRUE;
}

static PyObject *prepare(PyObject *Py_UNUSED(module), PyObject *arguments) {
  fvm_device device = {.type = FVM_DEVICE_CUDA};
  int kernel_reads;
  if (!PyArg_ParseTuple(arguments, "ip", &device.id, &kernel_reads)) return NULL;
  PyThreadState *thread = PyEval_SaveThread();
  const fvm_status status =
      fvm_prepare_with(device, kernel_reads ? FVM_PREPARE_KERNEL_READS : FVM_PREPARE_KERNEL_BATCHES);
  PyEval_RestoreThread(thread);
  if (!finish(status)) return NULL;
  batches_tidy();
  Py_RETURN_NONE;
}

// clang-format off
#define COUNTERS(X) \
  X(reads_polled) X(reads_synced) X(reads_host) X(reads_queued) X(reads_ahead) X(reads_gathered) X(reads_abandoned) \
  X(read_instructions) X(spins) X(sleeps) X(worker_sleeps) X(wake_ups) X(pinned_bytes) \
  X(reads_by_kernel) X(kernels_starved) X(reads_received)
// clang-format on
#define FORMAT(name) "sK"
#define PAIR(name) , #name, (unsigned long long)now.name

static PyObject *counters(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(arguments)) {
  batches_tidy();
  fvm_counters now = {.struct_size = sizeof now};
  return finish(fvm_counters_get(&now)) ? Py_BuildValue("{" COUNTERS(FORMAT) "}" COUNTERS(PAIR)) : NULL;
}

static PyMethodDef functions[] = {
    {"item", item, METH_O, NULL},
    {"items", items, METH_O, NULL},
    {"start", start, METH_VARARGS, NULL},
    {"is_flat_list", is_flat_list, METH_O, NULL},
    {"prepare", prepare, METH_VARARGS, NULL},
    {"counters", counters, METH_NOARGS, NULL},
    {0},
};

#define VERSION Py_STRINGIFY(FVM_VERSION_MAJOR) "." Py_STRINGIFY(FVM_VERSION_MINOR) "." Py_STRINGIFY(FVM_VERSION_PATCH)

PyMODINIT_FUNC PyInit__native(void) {
  static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "fvm._native", .m_size = -1,
                                   .m_methods = functions};
  PyObject *module = PyModule_Create(&definition);
  if (module && (source_init() != 0 || wait_init(module) != 0 || pending_init(module) != 0 ||
                 observer_init(module) != 0 || PyModule_AddStringConstant(module, "version", VERSION) != 0 ||
                 PyModule_AddIntMacro(module, FVM_CU_STREAM_NON_BLOCKING) != 0 ||
                 PyModule_AddIntMacro(module, FVM_CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL) != 0)) {
    Py_CLEAR(module);
  }
  return module;
}
