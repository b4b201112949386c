// Hears of each wait while a report is open, and books it at the line of Python that made it.
#ifndef FVM_PYTHON_OBSERVER_H
#define FVM_PYTHON_OBSERVER_H

#include <stdatomic.h>
#include <stdbool.h>
#include "../cpython.h"

// The FVM_CUDART_WAIT_ constants, and then fvm's own reads: at once, and of a pending result.
// fvm/torch/_kinds.py has the same list.
enum { WAIT_DOWNLOAD = 1, WAIT_UPLOAD, WAIT_STREAM, WAIT_DEVICE, WAIT_EVENT, WAIT_ITEM, WAIT_RESULT };

// Adds `observe`, `stop_observing` and `callbacks` to the module.
int observer_init(PyObject *module);

extern atomic_bool observer_is_on;
void observer_hear(int kind, int32_t device, void *stream, bool ended);

// Call it before a wait, and again with `ended` after one that succeeded.
static inline void observer_tell(int kind, int32_t device, void *stream, bool ended) {
  if (atomic_load_explicit(&observer_is_on, memory_order_relaxed)) observer_hear(kind, device, stream, ended);
}

#endif
