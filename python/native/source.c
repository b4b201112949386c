// Asks each framework, by its cheapest route, for an array's address, type and stream.
#include "source.h"

#include <string.h>

// The first element of a recipe from fvm/_frameworks.py.
enum { OWN_ITEM, TORCH, CUPY, JAX };

// DLPack 1.x's DLPackExchangeAPI. fvm_tensor_info is laid out as its DLTensor.
typedef struct dlpack_exchange {
  uint32_t major, minor;
  void *previous, *allocate, *export_managed, *import_managed;
  int (*describe)(PyObject *array, fvm_tensor_info *out);
  int (*current_stream)(int32_t device_type, int32_t device_id, void **out);
} dlpack_exchange;

static void *const LEGACY_STREAM = (void *)1;

static PyObject *make_recipe, *recipes;

static struct {
  PyObject *item, *size, *dtype, *data, *ptr, *device_id;
} names;

int source_init(void) {
  PyObject *frameworks = PyImport_ImportModule("fvm._frameworks");
  if (!frameworks) return -1;
  make_recipe = PyObject_GetAttrString(frameworks, "recipe");
  Py_DECREF(frameworks);
#define INTERN(name) (names.name = PyUnicode_InternFromString(#name))
  const bool made = make_recipe && (recipes = PyDict_New()) && INTERN(item) && INTERN(size) && INTERN(dtype) &&
                    INTERN(data) && INTERN(ptr) && INTERN(device_id);
#undef INTERN
  return made ? 0 : -1;
}

PyObject *own_item(PyObject *array) { return PyObject_CallMethodObjArgs(array, names.item, NULL); }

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

// The recipe is (TORCH, exchange capsule, Tensor.is_neg, Tensor.is_conj). Unlike __dlpack__, the exchange table runs
// no Python code and accepts a tensor that requires grad.
static int find_torch(source_memo *memo, PyObject *array, source *out) {
  PyObject *recipe = memo->recipe;
  if (!memo->exchange) memo->exchange = PyCapsule_GetPointer(PyTuple_GetItem(recipe, 1), "dlpack_exchange_api");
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

  const bool is_complex = out->dtype.code == FVM_DTYPE_COMPLEX;
  if (!ask(PyTuple_GetItem(recipe, 2), array, &out->negative)) return -1;
  if (is_complex && !ask(PyTuple_GetItem(recipe, 3), array, &out->conjugate)) return -1;
  // Negating any other type is more than a change of sign: an integer wraps.
  if (out->negative && !is_complex && out->dtype.code != FVM_DTYPE_FLOAT && out->dtype.code != FVM_DTYPE_BFLOAT) {
    return 0;
  }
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

// The recipe is (CUPY, dtype -> DLDataType's bytes, cupy.cuda.get_current_stream). These attributes are all fields of
// C structs, which makes them several times cheaper than __dlpack__ or __cuda_array_interface__.
static int find_cupy(PyObject *recipe, PyObject *array, source *out) {
  PyObject *data = NULL, *device = NULL, *stream = NULL;
  Py_ssize_t size, address, ordinal, handle;
  fvm_dtype dtype;
  int found = -1;
  if (get_integer(array, names.size, &size) && get_dtype(PyTuple_GetItem(recipe, 1), array, &dtype) &&
      get_integer(data = PyObject_GetAttr(array, names.data), names.ptr, &address) &&
      get_integer(data, names.device_id, &ordinal) &&
      get_integer(stream = call(PyTuple_GetItem(recipe, 2), device = PyLong_FromSsize_t(ordinal)), names.ptr,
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

// The recipe is (JAX, (array, copy) -> DLPack capsule or None). The capsule owns the memory, and JAX refuses to donate
// that while the capsule lives, so a read for later takes a copy.
static int find_jax(PyObject *recipe, PyObject *array, bool later, source *out) {
  PyObject *capsule = PyObject_CallFunctionObjArgs(PyTuple_GetItem(recipe, 1), array, later ? Py_True : Py_False, NULL);
  if (!capsule) return -1;
  // A DLManagedTensor starts with its DLTensor.
  if (!PyCapsule_IsValid(capsule, "dltensor") || !take(PyCapsule_GetPointer(capsule, "dltensor"), out)) {
    Py_DECREF(capsule);
    return 0;
  }
  out->stream = LEGACY_STREAM;
  out->owner = capsule;
  return 1;
}

// A borrowed reference.
static PyObject *recipe_for(PyObject *type) {
  PyObject *recipe = PyDict_GetItemWithError(recipes, type);
  if (recipe || PyErr_Occurred()) return recipe;
  PyObject *made = call(make_recipe, type);
  // Another thread may have got here first, and be using its recipe: never replace one.
  recipe = made ? PyObject_CallMethod(recipes, "setdefault", "OO", type, made) : NULL;
  Py_XDECREF(made);
  Py_XDECREF(recipe);
  return recipe;
}

static int find(PyObject *array, source_memo *memo, bool later, source *out) {
  *out = (source){0};
  if (Py_TYPE(array) != memo->type) {
    PyObject *recipe = recipe_for((PyObject *)Py_TYPE(array));
    if (!recipe) return -1;
    *memo = (source_memo){.type = Py_TYPE(array), .recipe = recipe};
    memo->framework = PyLong_AsLong(PyTuple_GetItem(recipe, 0));
  }
  switch (memo->framework) {
    case TORCH:
      return find_torch(memo, array, out);
    case CUPY:
      return find_cupy(memo->recipe, array, out);
    case JAX:
      return find_jax(memo->recipe, array, later, out);
    default:
      return 0;
  }
}

int source_find(PyObject *array, source_memo *memo, source *out) { return find(array, memo, false, out); }

int source_find_for_later(PyObject *array, source *out) { return find(array, &(source_memo){0}, true, out); }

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
