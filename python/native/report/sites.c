#include "sites.h"

enum { MOST_CACHED = 4096 };

// Finding a line's number takes long in a long function. So `cache` leads from the code objects' addresses to a tuple
// that starts with the site and keeps them alive. `sites` and `lines` go by file names and line numbers, since a loop
// may compile the same line again and again. A bytearray is the memory of each site and line.
static PyObject *cache, *sites, *lines;
static PyObject *marks, *library_files;

static struct {
  PyObject *f_back, *f_lasti, *co_filename, *co_name;
} names;

typedef struct {
  PyObject *frame, *code, *file;
  long offset;
} position;

int sites_open(PyObject *library_marks) {
#define INTERN(name) (names.name || (names.name = PyUnicode_InternFromString(#name)))
  const bool made = INTERN(f_back) && INTERN(f_lasti) && INTERN(co_filename) && INTERN(co_name) &&
                    (cache = PyDict_New()) && (sites = PyDict_New()) && (lines = PyDict_New()) &&
                    (library_files = PyDict_New());
#undef INTERN
  marks = Py_NewRef(library_marks);
  return made ? 0 : -1;
}

// A borrowed attribute. The running frames keep these alive.
static PyObject *peek(PyObject *object, PyObject *name) {
  PyObject *value = PyObject_GetAttr(object, name);
  Py_XDECREF(value);
  return value;
}

static PyObject *code_of(PyObject *frame) {
  PyObject *code = (PyObject *)PyFrame_GetCode((PyFrameObject *)frame);
  Py_DECREF(code);
  return code;
}

static bool locate(PyObject *frame, position *out) {
  PyObject *code = code_of(frame), *offset = PyObject_GetAttr(frame, names.f_lasti);
  *out = (position){frame, code, peek(code, names.co_filename), offset ? PyLong_AsLong(offset) : 0};
  Py_XDECREF(offset);
  return offset && out->file;
}

static bool is_library(PyObject *file) {
  PyObject *known = PyDict_GetItem(library_files, file);
  if (known) return known == Py_True;
  bool found = false;
  for (Py_ssize_t i = PyTuple_Size(marks); i-- > 0;) found |= PyUnicode_Contains(file, PyTuple_GetItem(marks, i)) > 0;
  if (PyDict_SetItem(library_files, file, found ? Py_True : Py_False) != 0) PyErr_Clear();
  return found;
}

// The innermost frame that is no library's, or else the innermost of all.
static bool find_user(const position *inner, position *out) {
  *out = *inner;
  while (is_library(out->file)) {
    PyObject *caller = peek(out->frame, names.f_back);
    if (caller == Py_None) return *out = *inner, true;
    if (!caller || !locate(caller, out)) return false;
  }
  return true;
}

// The entry at `key`, which is a tuple of `bytes` zeroed bytes and `extra` if it is new. Takes both references.
static PyObject *entry(PyObject *table, PyObject *key, size_t bytes, PyObject *extra) {
  PyObject *found = key && extra ? PyDict_GetItem(table, key) : NULL;
  if (key && extra && !found) {
    PyObject *memory = PyObject_CallFunction((PyObject *)&PyByteArray_Type, "n", (Py_ssize_t)bytes);
    PyObject *made = Py_BuildValue("NO", memory, extra);
    if (made && PyDict_SetItem(table, key, made) == 0) found = made;
    Py_XDECREF(made);
  }
  Py_XDECREF(key);
  Py_XDECREF(extra);
  return found;
}

static void *memory_of(PyObject *entry) { return PyByteArray_AsString(PyTuple_GetItem(entry, 0)); }

// A borrowed entry of `sites`.
static PyObject *find_site(const position *user, const position *inner) {
  const int above = PyFrame_GetLineNumber((PyFrameObject *)user->frame);
  const int number = PyFrame_GetLineNumber((PyFrameObject *)inner->frame);
  PyObject *on =
      entry(lines, Py_BuildValue("OiOi", user->file, above, inner->file, number), sizeof(line), Py_NewRef(Py_None));
  if (!on) return NULL;
  PyObject *at =
      entry(sites, Py_BuildValue("Nll", PyLong_FromVoidPtr(on), user->offset, inner->offset), sizeof(site),
            Py_BuildValue("(Oli)(Oli)", user->code, user->offset, above, inner->code, inner->offset, number));
  if (at) ((site *)memory_of(at))->line = memory_of(on);
  return at;
}

site *sites_here(void) {
  PyObject *frame = (PyObject *)PyEval_GetFrame();
  position inner, user;
  if (!frame || !locate(frame, &inner) || !find_user(&inner, &user)) return NULL;
  const intptr_t words[] = {(intptr_t)user.code, user.offset, (intptr_t)inner.code, inner.offset};
  PyObject *key = PyBytes_FromStringAndSize((const char *)words, sizeof words);
  PyObject *found = key ? PyDict_GetItem(cache, key) : NULL;
  if (key && !found && (found = find_site(&user, &inner))) {
    PyObject *kept = PyTuple_Pack(3, PyTuple_GetItem(found, 0), user.code, inner.code);
    if (!kept || PyDict_SetItem(cache, key, kept) != 0) PyErr_Clear();
    Py_XDECREF(kept);
  }
  Py_XDECREF(key);
  return found ? memory_of(found) : NULL;
}

bool sites_in_function(const char *name) {
  PyObject *frame = (PyObject *)PyEval_GetFrame(), *own = frame ? peek(code_of(frame), names.co_name) : NULL;
  return own && PyUnicode_CompareWithASCIIString(own, name) == 0;
}

void sites_tidy(void) {
  if (PyDict_Size(cache) > MOST_CACHED) PyDict_Clear(cache);
}

PyObject *sites_export(const line *it) {
  PyObject *pairs = PyBytes_FromStringAndSize((const char *)it->trial.pairs, it->trial.pair_count * sizeof(pair));
  return Py_BuildValue("NzKK", pairs, it->obstacle, (unsigned long long)it->steps, (unsigned long long)it->calls);
}

PyObject *sites_list(void) {
  // A copy, since a collection may run code that waits at a new site.
  PyObject *list = PyDict_Values(sites);
  for (Py_ssize_t i = 0; list && i < PyList_Size(list); i++) {
    site *at = memory_of(PyList_GetItem(list, i));
    PyObject *place = PyTuple_GetItem(PyList_GetItem(list, i), 1);
    PyObject *row = Py_BuildValue("NOON", PyLong_FromVoidPtr(at), PyTuple_GetItem(place, 0), PyTuple_GetItem(place, 1),
                                  sites_export(at->line));
    if (!row || PyList_SetItem(list, i, row) != 0) Py_CLEAR(list);
  }
  return list;
}

void sites_close(void) {
  Py_CLEAR(sites);
  Py_CLEAR(lines);
  Py_CLEAR(marks);
  Py_CLEAR(library_files);
  Py_CLEAR(cache);
}
