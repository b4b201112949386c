// What the Python package needs of cuda.h. Written from common/src/driver by `UPDATE_HEADER=1 cargo test`.
#pragma once

#include <stddef.h>
#include <stdint.h>

enum {
  FVM_CUDA_SUCCESS = 0,
  FVM_CUDA_ERROR_INVALID_VALUE = 1,
  FVM_CU_EVENT_DISABLE_TIMING = 2,
  FVM_CU_LIMIT_PRINTF_FIFO_SIZE = 1,
  FVM_CU_MEMHOSTALLOC_DEVICEMAP = 2,
  FVM_CU_MEMHOSTALLOC_PORTABLE = 1,
  FVM_CU_MEMPOOL_ATTR_RELEASE_THRESHOLD = 4,
  FVM_CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT = 5,
  FVM_CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL = 9,
  FVM_CU_STREAM_CAPTURE_MODE_RELAXED = 2,
  FVM_CU_STREAM_NON_BLOCKING = 1,
};

// Each function's name and parameters. All return a CUresult, as an int.
#define FVM_DRIVER_CALLS(X) \
  X(cuCtxGetCurrent, void **) \
  X(cuCtxGetDevice, int *) \
  X(cuCtxGetLimit, size_t *, int) \
  X(cuCtxPopCurrent_v2, void **) \
  X(cuCtxPushCurrent_v2, void *) \
  X(cuCtxSetLimit, int, size_t) \
  X(cuDeviceGet, int *, int) \
  X(cuDeviceGetDefaultMemPool, void **, int) \
  X(cuDevicePrimaryCtxGetState, int, unsigned *, int *) \
  X(cuDevicePrimaryCtxRetain, void **, int) \
  X(cuEventCreate, void **, unsigned) \
  X(cuEventSynchronize, void *) \
  X(cuLaunchKernel, void *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, void *, void **, void **) \
  X(cuMemHostAlloc, void **, size_t, unsigned) \
  X(cuMemPoolGetAttribute, void *, int, uint64_t *) \
  X(cuModuleGetFunction, void **, void *, const char *) \
  X(cuModuleLoadData, void **, const void *) \
  X(cuStreamIsCapturing, void *, unsigned *) \
  X(cuStreamQuery, void *) \
  X(cuThreadExchangeStreamCaptureMode, unsigned *)
