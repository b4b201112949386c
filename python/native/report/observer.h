// Hears of each wait while a report is open, and gives it to the report under the line of Python that made it.
#ifndef FVM_PYTHON_OBSERVER_H
#define FVM_PYTHON_OBSERVER_H

#include <stdatomic.h>
#include <stdbool.h>
#include "../cpython.h"

#include "swap.h"

// Adds the report's functions to the module.
int observer_init(PyObject *module);

extern atomic_bool observer_is_on;
bool observer_hear(uint32_t kind, int32_t device, void *stream, bool ended, uint32_t service);

// Call it before a wait, and again with `ended` after one that succeeded.
static inline void observer_tell(uint32_t kind, int32_t device, void *stream, bool ended) {
  if (atomic_load_explicit(&observer_is_on, memory_order_relaxed)) observer_hear(kind, device, stream, ended, 0);
}

#endif
