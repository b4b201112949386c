// OneFlow's own functions, as they are without the shim, and Python's.
#ifndef FVM_ONEFLOW_STOCK_H
#define FVM_ONEFLOW_STOCK_H

#include "oneflow_abi.h"

struct Stock {
  const char *version;
  // Whether this is the build that oneflow_abi.h describes. If not, only `wait` and `copy` may be used.
  bool supported;
  oneflow::MaybeVoid (*wait)(const oneflow::SpinCounter *);
  decltype(oneflow::SyncAutoMemcpy) *copy;
  bool (*is_host_memory)(const oneflow::MemoryCase &);
  void *(*cuda_stream)(const oneflow::ep::Stream *);

  // These are null in a program without Python.
  int (*holds_gil)();
  void *(*release_gil)();
  void (*retake_gil)(void *thread);
};

// Looks them up among the libraries that are loaded.
Stock find_stock();

#endif
