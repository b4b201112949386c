// Asks each framework, by its cheapest route, for an array's address, type and stream.
#include "source.h"

#include <string.h>

// A recipe from fvm/_frameworks.py is a tuple: its kind, None or PyTorch's (is_neg, is_conj), and
// what that kind needs.
enum { OWN_ITEM, TORCH, CUPY, CAPSULE, DESCRIBED };

// DLPack 1.x's DLPackExchangeAPI. fvm_tensor_info is laid out as its DLTensor.
typedef struct dlpack_exchange {
  uint32_t major, minor;
  void *previous, *allocate, *export_managed, *import_managed;
  int (*describe)(PyObject *array, fvm_tensor_info *out);
  int (*current_stream)(int32_t device_type, int32_t device_id, void **out);
} dlpack_exchange;

static PyObject *make_recipe, *recipes, *ask_array;

static struct {
  PyObject *size, *dtype, *data, *ptr, *device_id;
} names;

int source_init(void) {
  PyObject *frameworks = PyImport_ImportModule("fvm._frameworks");
  if (!frameworks) return -1;
  make_recipe = PyObject_GetAttrString(frameworks, "recipe");
  recipes = make_recipe ? PyObject_GetAttrString(frameworks, "recipes") : NULL;
  ask_array = recipes ? PyObject_GetAttrString(frameworks, "own_item") : NULL;
  Py_DECREF(frameworks);
#define INTERN(name) (names.name = PyUnicode_InternFromString(#name))
  const bool made = ask_array && INTERN(size) && INTERN(dtype) && INTERN(data) && INTERN(ptr) && INTERN(device_id);
#undef INTERN
  return made ? 0 : -1;
}

PyObject *own_item(PyObject *array) { return PyObject_CallFunctionObjArgs(ask_array, array, NULL); }

// The helpers below pass a null object on, so that a chain of them needs one check.

static PyObject *call(PyObject *function, PyObject *argument) {
  return argument ? PyObject_CallFunctionObjArgs(function, argument, NULL) : NULL;
}

static bool get_integer(PyObject *object, PyObject *name, Py_ssize_t *out) {
  PyObject *value = object ? PyObject_GetAttr(object, name) : NULL;
  if (!value) return false;
  *out = PyLong_AsSsize_t(value);
  Py_DECREF(value);
  return *out != -1 || !PyErr_Occurred();
}

static bool ask(PyObject *predicate, PyObject *array, bool *out) {
  PyObject *answer = call(predicate, array);
  *out = answer == Py_True;
  Py_XDECREF(answer);
  return answer != NULL;
}

// The type that holds every value of `dtype`, and that Python has a number for.
static fvm_dtype widest(fvm_dtype dtype) {
  switch (dtype.code) {
    case FVM_DTYPE_BOOL:
      return (fvm_dtype){FVM_DTYPE_BOOL, 8, 1};
    case FVM_DTYPE_INT:
    case FVM_DTYPE_UINT:
      return (fvm_dtype){dtype.code, 64, 1};
    case FVM_DTYPE_COMPLEX:
      return (fvm_dtype){FVM_DTYPE_COMPLEX, 128, 1};
    default:
      return (fvm_dtype){FVM_DTYPE_FLOAT, 64, 1};
  }
}

static bool is_known(fvm_dtype dtype) {
  // The last that fvm accepted. The GIL guards it.
  static fvm_dtype known = {FVM_DTYPE_FLOAT, 32, 1};
  if (memcmp(&dtype, &known, sizeof dtype) == 0) return true;
  char zero[VALUE_BYTES] = {0}, converted[VALUE_BYTES];
  if (fvm_convert(dtype, zero, widest(dtype), converted) != FVM_OK) return false;
  known = dtype;
  return true;
}

// Fills the memory, device and type of `*out`, if fvm can read this tensor.
static bool take(const fvm_tensor_info *tensor, source *out) {
  if (tensor->device.type != FVM_DEVICE_CUDA || !tensor->data) return false;
  for (int32_t i = 0; i < tensor->ndim; i++) {
    if (tensor->shape[i] != 1) return false;
  }
  if (!is_known(tensor->dtype)) return false;
  out->memory = (fvm_source){(char *)tensor->data + tensor->byte_offset, tensor->dtype.bits / 8};
  out->device = tensor->device;
  out->dtype = tensor->dtype;
  return true;
}

// TORCH needs the exchange capsule. Unlike __dlpack__, the exchange table runs
// no Python code and accepts a tensor that requires grad.
static int find_torch(source_memo *memo, PyObject *array, source *out) {
  PyObject *recipe = memo->recipe;
  if (!memo->exchange) memo->exchange = PyCapsule_GetPointer(PyTuple_GetItem(recipe, 2), "dlpack_exchange_api");
  const dlpack_exchange *exchange = memo->exchange;
  if (!exchange) return -1;
  if (exchange->major != 1 || !exchange->describe) return 0;
  fvm_tensor_info tensor;
  if (exchange->describe(array, &tensor) != 0) {
    PyErr_Clear();  // Sparse, quantised, or inside vmap: it has no plain memory.
    return 0;
  }
  if (!take(&tensor, out)) return 0;
  if (memo->device.type != out->device.type || memo->device.id != out->device.id) {
    if (exchange->current_stream(out->device.type, out->device.id, &memo->stream) != 0) return -1;
    memo->device = out->device;
  }
  out->stream = memo->stream;
  out->owner = Py_NewRef(array);
  return 1;
}

// An array's NumPy dtype as DLPack's, or as zeros if there is none.
static bool get_dtype(PyObject *translate, PyObject *array, fvm_dtype *out) {
  // The last that was translated. The GIL guards them.
  static PyObject *known;
  static fvm_dtype translation;
  PyObject *dtype = PyObject_GetAttr(array, names.dtype);
  if (!dtype) return false;
  if (dtype != known) {
    PyObject *code = call(translate, dtype);
    if (!code) {
      Py_DECREF(dtype);
      return false;
    }
    memcpy(&translation, PyBytes_AsString(code), sizeof translation);
    Py_DECREF(code);
  }
  *out = translation;
  PyObject *previous = known;
  known = dtype;
  Py_XDECREF(previous);
  return true;
}

// CUPY needs `dtype -> DLDataType's bytes` and `ordinal -> current stream`. These attributes are all fields of
// C structs, which makes them several times cheaper than __dlpack__ or __cuda_array_interface__.
static int find_cupy(PyObject *recipe, PyObject *array, source *out) {
  PyObject *data = NULL, *device = NULL, *stream = NULL;
  Py_ssize_t size, address, ordinal, handle;
  fvm_dtype dtype;
  int found = -1;
  if (get_integer(array, names.size, &size) && get_dtype(PyTuple_GetItem(recipe, 2), array, &dtype) &&
      get_integer(data = PyObject_GetAttr(array, names.data), names.ptr, &address) &&
      get_integer(data, names.device_id, &ordinal) &&
      get_integer(stream = call(PyTuple_GetItem(recipe, 3), device = PyLong_FromSsize_t(ordinal)), names.ptr,
                  &handle)) {
    const fvm_tensor_info tensor = {
        .data = (void *)address, .device = {FVM_DEVICE_CUDA, (int32_t)ordinal}, .dtype = dtype};
    found = size == 1 && take(&tensor, out);
    out->stream = (void *)handle;
    out->owner = found ? Py_NewRef(array) : NULL;
  }
  Py_XDECREF(data);
  Py_XDECREF(device);
  Py_XDECREF(stream);
  return found;
}

// CAPSULE needs `(array, copy) -> None or (DLPack capsule, stream)`. The capsule owns the memory, and JAX refuses to
// donate that while the capsule lives, so a read for later takes a copy.
static int find_capsule(const source_memo *memo, PyObject *array, source *out) {
  PyObject *export = PyTuple_GetItem(memo->recipe, 2);
  out->owner = PyObject_CallFunctionObjArgs(export, array, memo->later ? Py_True : Py_False, NULL);
  if (!out->owner || out->owner == Py_None) return out->owner ? 0 : -1;
  PyObject *capsule;
  unsigned long long stream;
  if (!PyArg_ParseTuple(out->owner, "OK", &capsule, &stream)) return -1;
  out->stream = (void *)stream;
  // A DLManagedTensor starts with its DLTensor.
  return PyCapsule_IsValid(capsule, "dltensor") && take(PyCapsule_GetPointer(capsule, "dltensor"), out);
}

// DESCRIBED needs `array -> None or a Place`, which fvm/_frameworks.py defines.
static int find_described(PyObject *recipe, PyObject *array, source *out) {
  PyObject *place = call(PyTuple_GetItem(recipe, 2), array), *dtype;
  if (!place) return -1;
  fvm_tensor_info tensor = {.device.type = FVM_DEVICE_CUDA};
  unsigned long long address, stream;
  int found = place == Py_None ? 0 : -1;
  if (found && PyArg_ParseTuple(place, "KiKS", &address, &tensor.device.id, &stream, &dtype)) {
    tensor.data = (void *)address;
    memcpy(&tensor.dtype, PyBytes_AsString(dtype), sizeof tensor.dtype);
    *out = (source){.stream = (void *)stream, .owner = Py_NewRef(array)};
    found = take(&tensor, out);
  }
  Py_DECREF(place);
  return found;
}

// A borrowed reference, which lasts as long as the type.
static PyObject *recipe_for(PyObject *type) {
  PyObject *id = PyLong_FromVoidPtr(type), *recipe = id ? PyDict_GetItemWithError(recipes, id) : NULL;
  Py_XDECREF(id);
  if (recipe || PyErr_Occurred()) return recipe;
  recipe = call(make_recipe, type);
  Py_XDECREF(recipe);
  return recipe;
}

static int find(PyObject *array, source_memo *memo, source *out) {
  switch (memo->kind) {
    case TORCH:
      return find_torch(memo, array, out);
    case CUPY:
      return find_cupy(memo->recipe, array, out);
    case CAPSULE:
      return find_capsule(memo, array, out);
    case DESCRIBED:
      return find_described(memo->recipe, array, out);
    default:
      return 0;
  }
}

static bool remember(PyTypeObject *type, source_memo *memo) {
  PyObject *recipe = recipe_for((PyObject *)type);
  if (!recipe) return false;
  *memo = (source_memo){.later = memo->later, .type = type, .recipe = recipe};
  memo->kind = PyLong_AsLong(PyTuple_GetItem(recipe, 0));
  PyObject *torch = PyTuple_GetItem(recipe, 1);
  if (torch == Py_None) return true;
  memo->is_negative = PyTuple_GetItem(torch, 0);
  memo->is_conjugate = PyTuple_GetItem(torch, 1);
  return true;
}

static int give_up(source *from) {
  Py_XDECREF(from->owner);
  *from = (source){0};
  return PyErr_Occurred() ? -1 : 0;
}

// Returns false if fvm cannot give this view's value, or with an exception.
static bool find_signs(PyObject *array, const source_memo *memo, source *out) {
  if (!memo->is_negative) return true;
  const uint8_t code = out->dtype.code;
  if (!ask(memo->is_negative, array, &out->negative)) return false;
  if (code == FVM_DTYPE_COMPLEX) return ask(memo->is_conjugate, array, &out->conjugate);
  // Negating any other type is more than a change of sign: an integer wraps.
  return !out->negative || code == FVM_DTYPE_FLOAT || code == FVM_DTYPE_BFLOAT;
}

int source_find(PyObject *array, source_memo *memo, source *out) {
  *out = (source){0};
  if (Py_TYPE(array) != memo->type && !remember(Py_TYPE(array), memo)) return -1;
  return find(array, memo, out) > 0 && find_signs(array, memo, out) ? 1 : give_up(out);
}

PyObject *source_decode(const source *from, const void *bytes) {
  // The commonest type needs no call.
  if (from->dtype.code == FVM_DTYPE_FLOAT && from->dtype.bits == 32) {
    float single;
    memcpy(&single, bytes, sizeof single);
    return PyFloat_FromDouble(from->negative ? -single : single);
  }
  union {
    bool truth;
    int64_t integer;
    uint64_t natural;
    struct {
      double real, imaginary;
    };
  } value;
  // This cannot fail: `take` has tried the types, and every value fits.
  fvm_convert(from->dtype, bytes, widest(from->dtype), &value);
  switch (from->dtype.code) {
    case FVM_DTYPE_BOOL:
      return PyBool_FromLong(value.truth);
    case FVM_DTYPE_INT:
      return PyLong_FromLongLong(value.integer);
    case FVM_DTYPE_UINT:
      return PyLong_FromUnsignedLongLong(value.natural);
    case FVM_DTYPE_COMPLEX:
      return PyComplex_FromDoubles(from->negative ? -value.real : value.real,
                                   from->negative != from->conjugate ? -value.imaginary : value.imaginary);
    default:
      return PyFloat_FromDouble(from->negative ? -value.real : value.real);
  }
}
