// A batch has an entry for each array, and a group for each stream. A group is one call of fvm.
#include "batch.h"

#include "flight.h"
#include "report/observer.h"
#include "source.h"
#include "wait.h"

typedef struct {
  // First, so that a flight leads to its group. Its `pending` is null unless the values have yet to be fetched.
  flight flight;
  batch *batch;
  fvm_device device;
  void *stream;
  // Its part of the batch's `sources`, `outs` and `members`.
  size_t first, count;
  // The calls of fvm_pending_wait that are under way, on other threads or below a signal handler.
  int waiters;
  bool has_values;
} group;

typedef struct {
  // If fvm does not read the array, `from.memory` is empty and `from.owner` becomes the value.
  source from;
  // Where the value lands. Null until the entry is in a group.
  char *bytes;
} entry;

struct batch {
  // Its owner, and each of its groups that is among the flights.
  size_t holders;
  Py_ssize_t count, group_count;
  entry *entries;
  group *groups;
  fvm_source *sources;
  void **outs;
  entry **members;
};

static void make_groups(batch *self, char *bytes) {
  size_t placed = 0;
  for (entry *first = self->entries, *end = first + self->count; first < end; first++) {
    if (!first->from.memory.bytes || first->bytes) continue;
    group *g = &self->groups[self->group_count++];
    *g = (group){.batch = self, .device = first->from.device, .stream = first->from.stream, .first = placed};
    for (entry *e = first; e < end && g->count < FVM_MAX_BATCH; e++) {
      if (!e->from.memory.bytes || e->from.device.id != g->device.id || e->from.stream != g->stream) continue;
      self->sources[placed] = e->from.memory;
      self->outs[placed] = e->bytes = bytes + placed * VALUE_BYTES;
      self->members[placed++] = e;
      g->count++;
    }
  }
}

static bool read_group(group *g, bool later) {
  batch *self = g->batch;
  const fvm_source *sources = self->sources + g->first;
  if (later) {
    const fvm_status status =
        fvm_read_start(g->device, g->stream, sources, g->count, &wait_options, &g->flight.pending);
    // Pinned host memory cannot be read for later.
    const bool goes_on = finish(status == FVM_ERR_UNSUPPORTED ? FVM_OK : status);
    if (status == FVM_OK) {
      flights_add(&g->flight, g->device.id, g->stream);
      self->holders++;
    }
    if (status == FVM_OK || !goes_on) return goes_on;
  }
  observer_tell(WAIT_KIND_ITEM, g->device.id, g->stream, false);
  if (!finish(fvm_read_many(g->device, g->stream, sources, g->count, &wait_options, self->outs + g->first)))
    return false;
  observer_tell(WAIT_KIND_ITEM, g->device.id, g->stream, true);
  return true;
}

static bool read_all(batch *self, PyObject *arrays, Py_ssize_t count, bool later) {
  source_memo memo = {.later = later};
  for (; self->count < count; self->count++) {
    entry *e = &self->entries[self->count];
    e->bytes = NULL;
    if (source_find(PyList_GetItem(arrays, self->count), &memo, &e->from) < 0) return false;
  }
  make_groups(self, (char *)(self->members + count));
  for (Py_ssize_t i = 0; i < self->group_count; i++) {
    if (!read_group(&self->groups[i], later)) return false;
  }
  for (Py_ssize_t i = 0; i < count; i++) {
    entry *e = &self->entries[i];
    if (!e->bytes && !(e->from.owner = own_item(PyList_GetItem(arrays, i)))) return false;
  }
  return true;
}

batch *batch_read(PyObject *arrays, bool later) {
  const Py_ssize_t count = PyList_Size(arrays);
  if (count < 0) return NULL;
  // One allocation holds the batch and its tables.
  const size_t each = sizeof(entry) + sizeof(group) + sizeof(fvm_source) + 2 * sizeof(void *) + VALUE_BYTES;
  batch *self = PyMem_Malloc(sizeof(batch) + count * each);
  if (!self) return (batch *)PyErr_NoMemory();
  *self = (batch){.holders = 1, .entries = (entry *)(self + 1)};
  self->groups = (group *)(self->entries + count);
  self->sources = (fvm_source *)(self->groups + count);
  self->outs = (void **)(self->sources + count);
  self->members = (entry **)(self->outs + count);
  if (read_all(self, arrays, count, later)) return self;
  batch_drop(self);
  return NULL;
}

static bool has_landed(group *g) { return !g->flight.pending || flight_has_landed(&g->flight); }

bool batch_has_landed(batch *self) {
  for (Py_ssize_t i = 0; i < self->group_count; i++) {
    if (!has_landed(&self->groups[i])) return false;
  }
  return true;
}

// Waits for the values, and takes them out of pinned memory. The last thread to leave frees that.
static fvm_status fetch(group *g) {
  g->waiters++;
  const fvm_status status = fvm_pending_wait(g->flight.pending, &wait_options, g->batch->outs + g->first);
  retake_gil();
  if (status == FVM_OK) g->has_values = g->flight.landed = true;
  if (--g->waiters == 0 && g->has_values) {
    fvm_pending_release(g->flight.pending);
    g->flight.pending = NULL;
  }
  return status;
}

// Releasing an array can run any Python code, so the caller must be one of the batch's holders.
static void release_arrays(group *g) {
  for (size_t i = g->first; i < g->first + g->count; i++) Py_CLEAR(g->batch->members[i]->from.owner);
}

PyObject *batch_values(batch *self) {
  for (group *g = self->groups; g < self->groups + self->group_count; g++) {
    if (g->flight.pending && !g->has_values) {
      observer_tell(WAIT_KIND_PENDING, g->device.id, g->stream, false);
      if (!finish(fetch(g))) return NULL;
      observer_tell(WAIT_KIND_PENDING, g->device.id, g->stream, true);
    }
    release_arrays(g);
  }
  PyObject *values = PyList_New(self->count);
  for (Py_ssize_t i = 0; values && i < self->count; i++) {
    const entry *e = &self->entries[i];
    PyObject *value = e->bytes ? source_decode(&e->from, e->bytes) : Py_NewRef(e->from.owner);
    if (!value || PyList_SetItem(values, i, value) != 0) Py_CLEAR(values);
  }
  return values;
}

// The collector asks twice. A batch that lands in between only shows it more of what is reachable anyway.
int batch_traverse(batch *self, visitproc visit, void *arg) {
  if (!batch_has_landed(self)) return 0;
  for (Py_ssize_t i = 0; i < self->count; i++) Py_VISIT(self->entries[i].from.owner);
  return 0;
}

static void let_go(batch *self) {
  if (--self->holders > 0) return;
  for (Py_ssize_t i = 0; i < self->group_count; i++) fvm_pending_release(self->groups[i].flight.pending);
  for (Py_ssize_t i = 0; i < self->count; i++) Py_XDECREF(self->entries[i].from.owner);
  PyMem_Free(self);
}

void batch_drop(batch *self) {
  if (self->holders > 1) {
    for (group *g = self->groups; g < self->groups + self->group_count; g++) {
      if (has_landed(g)) release_arrays(g);
    }
  }
  let_go(self);
}

void batches_tidy(void) {
  for (flight *landed = flights_take_landed(); landed;) {
    group *g = (group *)landed;
    landed = landed->next;
    // A read that has failed keeps its handle, from which batch_values gets the error.
    if (g->flight.pending && g->waiters == 0) fetch(g);
    release_arrays(g);
    let_go(g->batch);
  }
}
