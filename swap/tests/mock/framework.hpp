// A library that calls the runtime as PyTorch does, and in ways that only look like it. A failed check throws its code.
#pragma once

#include <cuda_runtime.h>

struct Transfer {
  void *dst;
  const void *src;
  size_t bytes;
  cudaMemcpyKind kind;
  cudaStream_t stream;
};

// The library exports one, named `framework`.
struct Framework {
  void (*copy_and_sync)(Transfer);
  void (*copy_and_maybe_sync)(Transfer, bool sync);
  void (*copy_call_and_sync)(Transfer, void (*call)());
  void (*copy_launch_and_sync)(Transfer, void **store_arguments);
  void (*copy_and_sync_another)(Transfer, cudaStream_t another);
  int (*blocking_copy)(Transfer);
  void (*sync_stream)(cudaStream_t);
  void (*sync_device)();
  void (*sync_event)(cudaEvent_t);
  int (*last_error)();
};
