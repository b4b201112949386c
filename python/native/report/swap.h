// The report's table of functions in libfvm_cudart.so. swap/src/report/python.rs defines and describes all of this.
#ifndef FVM_PYTHON_SWAP_H
#define FVM_PYTHON_SWAP_H

#include <stdbool.h>
#include <stdint.h>
#include "../../../swap/include/fvm_cudart.h"
#include "../cpython.h"

// These kinds follow the FVM_CUDART_WAIT_ constants: fvm's own read, at once or of a pending result, a free, a copy in
// several dimensions, and a call in which JAX let go of the GIL.
enum { WAIT_ITEM = FVM_CUDART_WAIT_EVENT + 1, WAIT_PENDING, WAIT_FREE, WAIT_OTHER_COPY, WAIT_IN_JAX };

typedef struct {
  uint32_t kind, service;
  int64_t end, waited;
  bool follows_a_read, is_disturbed;
} fvm_report_waits;

typedef struct {
  PyThreadState *(*release_gil)(void);
  void (*retake_gil)(PyThreadState *);
} fvm_report_hooks;

typedef struct {
  void (*attach)(bool (*hear)(uint32_t kind, void *stream, bool ended, uint32_t service), fvm_report_hooks hooks);
  void (*add)(uint64_t site, const fvm_report_waits *waits);
  const char *(*ask)(const char *request);
} fvm_report_table;

#endif
