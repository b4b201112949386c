// The report's table of functions in libfvm_cudart.so. swap/src/report/python.rs defines and describes all of this.
#ifndef FVM_PYTHON_SWAP_H
#define FVM_PYTHON_SWAP_H

#include <stdbool.h>
#include <stdint.h>
#include "../../../swap/include/fvm_cudart.h"
#include "../cpython.h"
#include "kinds.h"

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
