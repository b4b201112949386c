// A batch has an entry for each array, and a group for each stream. A group is one call of fvm.
#include "batch.h"

#include "report/observer.h"
#include "source.h"
#include "wait.h"

// A copy for each value beats one kernel of the framework's and one copy, up to about this many.
enum { FEWEST_TO_STACK = 8 };

typedef struct {
  // If fvm does not read the array, `from.memory` is empty and `from.owner` becomes the value.
  source from;
  bool stacked;
  // Where the value lands. Null until the entry is in a group.
  char *bytes;
} entry;

typedef struct {
  fvm_device device;
  void *stream;
  // Its part of the batch's `sources` and `outs`.
  size_t first, count;
  fvm_pending *pending;
} group;

struct batch {
  bool later;
  Py_ssize_t count, group_count;
  entry *entries;
  group *groups;
  fvm_source *sources;
  void **outs;
  char *bytes;
};

// A bit for each device.
static uint64_t prepared;

static uint64_t bit_of(int32_t ordinal) { return ordinal >= 0 && ordinal < 64 ? UINT64_C(1) << ordinal : 0; }

void batch_note_prepared(int32_t ordinal) { prepared |= bit_of(ordinal); }

static bool same_stream(const source *a, const source *b) {
  return a->device.id == b->device.id && a->stream == b->stream;
}

// Stacking would convert a mix of types, and refuses a mix of shapes.
static bool stack_together(const source *a, const source *b) {
  return a->stack == b->stack && same_stream(a, b) && a->ndim == b->ndim && a->dtype.code == b->dtype.code &&
         a->dtype.bits == b->dtype.bits;
}

// Has the framework stack the arrays that are like `first`'s, and points their entries at the result.
static bool stack(entry *first, const entry *end) {
  const source like = first->from;
  PyObject *arrays = PyList_New(0);
  for (entry *e = first; arrays && e < end; e++) {
    if (stack_together(&like, &e->from) && PyList_Append(arrays, e->from.owner) != 0) Py_CLEAR(arrays);
  }
  if (!arrays) return false;
  // None, or a tuple that starts with the address and keeps all the memory allocated.
  PyObject *result = PyList_Size(arrays) < FEWEST_TO_STACK ? Py_NewRef(Py_None)
                                                           : PyObject_CallFunctionObjArgs(like.stack, arrays, NULL);
  Py_DECREF(arrays);
  if (!result) return false;
  const char *address = result == Py_None ? NULL : PyLong_AsVoidPtr(PyTuple_GetItem(result, 0));
  for (entry *e = first; e < end; e++) {
    if (!stack_together(&like, &e->from)) continue;
    e->from.stack = NULL;
    if (!address) continue;
    Py_DECREF(e->from.owner);
    e->from.owner = Py_NewRef(result);
    e->from.memory.data = address;
    e->stacked = true;
    address += like.memory.bytes;
  }
  Py_DECREF(result);
  return true;
}

static void make_groups(batch *self) {
  char *bytes = self->bytes;
  size_t sources = 0;
  for (entry *first = self->entries, *end = first + self->count; first < end; first++) {
    if (!first->from.memory.bytes || first->bytes) continue;
    const size_t start = sources;
    size_t room = FVM_MAX_BATCH;
    for (entry *e = first, *previous = NULL; e < end && room > 0; e++) {
      if (!e->from.memory.bytes || !same_stream(&first->from, &e->from)) continue;
      if (e->stacked && previous && previous->from.owner == e->from.owner) {
        self->sources[sources - 1].bytes += e->from.memory.bytes;
      } else {
        self->sources[sources] = e->from.memory;
        self->outs[sources++] = bytes;
      }
      e->bytes = bytes;
      bytes += e->from.memory.bytes;
      previous = e;
      room--;
    }
    self->groups[self->group_count++] = (group){first->from.device, first->from.stream, start, sources - start, NULL};
  }
}

static bool plan(batch *self, PyObject *arrays, Py_ssize_t count) {
  source_memo memo = {.later = self->later};
  for (; self->count < count; self->count++) {
    entry *e = &self->entries[self->count];
    *e = (entry){0};
    if (source_find(PyList_GetItem(arrays, self->count), &memo, &e->from) < 0) return false;
  }
  for (entry *e = self->entries, *end = e + count; e < end; e++) {
    const bool may_stack = end - e >= FEWEST_TO_STACK && e->from.stack && !(prepared & bit_of(e->from.device.id));
    if (may_stack && !stack(e, end)) return false;
    if (!e->stacked && source_find_signs(&e->from) < 0) return false;
  }
  make_groups(self);
  return true;
}

batch *batch_new(PyObject *arrays, bool later) {
  const Py_ssize_t count = PyList_Size(arrays);
  if (count < 0) return NULL;
  // One allocation holds the batch and its tables.
  const size_t each = sizeof(entry) + sizeof(group) + sizeof(fvm_source) + sizeof(void *) + VALUE_BYTES;
  batch *self = PyMem_Malloc(sizeof(batch) + count * each);
  if (!self) return (batch *)PyErr_NoMemory();
  *self = (batch){.later = later, .entries = (entry *)(self + 1)};
  self->groups = (group *)(self->entries + count);
  self->sources = (fvm_source *)(self->groups + count);
  self->outs = (void **)(self->sources + count);
  self->bytes = (char *)(self->outs + count);
  if (plan(self, arrays, count)) return self;
  batch_free(self);
  return NULL;
}

static bool read_group(batch *self, group *g) {
  const fvm_source *sources = self->sources + g->first;
  if (self->later) {
    const fvm_status status = fvm_read_start(g->device, g->stream, sources, g->count, &wait_options, &g->pending);
    // Pinned host memory cannot be read for later.
    const bool must_wait = status == FVM_ERR_UNSUPPORTED;
    if (!finish(must_wait ? FVM_OK : status)) return false;
    if (!must_wait) return true;
  }
  observer_tell(WAIT_ITEM, g->device.id, g->stream, false);
  if (!finish(fvm_read_many(g->device, g->stream, sources, g->count, &wait_options, self->outs + g->first)))
    return false;
  observer_tell(WAIT_ITEM, g->device.id, g->stream, true);
  return true;
}

bool batch_read(batch *self, PyObject *arrays) {
  for (Py_ssize_t i = 0; i < self->group_count; i++) {
    if (!read_group(self, &self->groups[i])) return false;
  }
  for (Py_ssize_t i = 0; i < self->count; i++) {
    entry *e = &self->entries[i];
    if (!e->bytes && !(e->from.owner = own_item(PyList_GetItem(arrays, i)))) return false;
  }
  return true;
}

bool batch_in_the_air(const batch *self) {
  for (const group *g = self->groups; g < self->groups + self->group_count; g++) {
    bool ready;
    if (g->pending && fvm_pending_test(g->pending, &ready) == FVM_OK && !ready) return true;
  }
  return false;
}

PyObject *batch_values(batch *self) {
  for (const group *g = self->groups; g < self->groups + self->group_count; g++) {
    if (!g->pending) continue;
    observer_tell(WAIT_RESULT, g->device.id, g->stream, false);
    if (!finish(fvm_pending_wait(g->pending, &wait_options, self->outs + g->first))) return NULL;
    observer_tell(WAIT_RESULT, g->device.id, g->stream, true);
  }
  PyObject *values = PyList_New(self->count);
  for (Py_ssize_t i = 0; values && i < self->count; i++) {
    entry *e = &self->entries[i];
    if (e->bytes) Py_CLEAR(e->from.owner);
    PyObject *value = e->bytes ? source_decode(&e->from, e->bytes) : Py_NewRef(e->from.owner);
    if (!value || PyList_SetItem(values, i, value) != 0) Py_CLEAR(values);
  }
  return values;
}

void batch_free(batch *self) {
  for (Py_ssize_t i = 0; i < self->group_count; i++) fvm_pending_release(self->groups[i].pending);
  for (Py_ssize_t i = 0; i < self->count; i++) Py_XDECREF(self->entries[i].from.owner);
  PyMem_Free(self);
}
