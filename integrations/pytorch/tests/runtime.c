// As much of the CUDA runtime as PyTorch needs to make tensors, copy them and read them on the stand-in driver.
// It is preloaded. PyTorch's own kernels cannot run: launching one is an error.
#include <pthread.h>
#include <stdio.h>

#include "driver.h"

// For these calls the runtime's codes are the driver's.
typedef CUresult cudaError_t;

static __thread int current_device;
static __thread cudaError_t last_error;

// Like a kernel's printf: the line goes to a ring, which only a synchronise empties.
enum { RING_LINES = 100 };
static int unprinted;

void mock_kernel_printf(void) { unprinted += unprinted < RING_LINES; }

static CUresult print_ring(CUresult result) {
  for (; unprinted > 0; unprinted--) puts("printed");
  return result;
}

static void load(void) { driver_load(); }

static CUresult enter(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, load);
  CUcontext context;
  CUresult result = cu.Init(0);
  if (!result) result = cu.DevicePrimaryCtxRetain(&context, current_device);
  return result ? result : cu.CtxSetCurrent(context);
}

#define UNUSED __attribute__((unused))
#define FORWARD(name, parameters, call) \
  cudaError_t name parameters {         \
    const CUresult result = enter();    \
    return result ? result : (call);    \
  }

// clang-format off
FORWARD(cudaGetDeviceCount, (int *count), cu.DeviceGetCount(count))
FORWARD(cudaDeviceSynchronize, (void), print_ring(cu.CtxSynchronize()))
FORWARD(cudaMalloc, (void **pointer, size_t bytes), cu.MemAlloc(pointer, bytes))
FORWARD(cudaFree, (void *pointer), pointer ? cu.MemFree(pointer) : CUDA_SUCCESS)
FORWARD(cudaHostAlloc, (void **pointer, size_t bytes, unsigned flags), cu.MemHostAlloc(pointer, bytes, flags))
FORWARD(cudaMemcpyAsync, (void *target, const void *source, size_t bytes, UNUSED int kind, CUstream stream),
        cu.MemcpyAsync(target, source, bytes, stream))
FORWARD(cudaStreamCreateWithPriority, (CUstream *stream, unsigned flags, UNUSED int priority),
        cu.StreamCreate(stream, flags))
FORWARD(cudaStreamIsCapturing, (CUstream stream, int *status), cu.StreamIsCapturing(stream, status))
FORWARD(cudaStreamGetCaptureInfo, (CUstream stream, int *status), cu.StreamIsCapturing(stream, status))
FORWARD(cudaStreamQuery, (CUstream stream), cu.StreamQuery(stream))
FORWARD(cudaStreamSynchronize, (CUstream stream), print_ring(cu.StreamSynchronize(stream)))
FORWARD(cudaThreadExchangeStreamCaptureMode, (int *mode), cu.ThreadExchangeStreamCaptureMode(mode))
// clang-format on

cudaError_t cudaGetDevice(int *device) { return *device = current_device, CUDA_SUCCESS; }

cudaError_t cudaSetDevice(int device) { return current_device = device, enter(); }

// The first step of a launch with <<< >>>, which is skipped if this fails.
cudaError_t __cudaPushCallConfiguration(void) { return last_error = CUDA_ERROR_NOT_SUPPORTED; }

cudaError_t cudaGetLastError(void) {
  const cudaError_t error = last_error;
  last_error = CUDA_SUCCESS;
  return error;
}

cudaError_t cudaDeviceGetStreamPriorityRange(int *least, int *greatest) { return *least = *greatest = 0; }

// The start of cudaDeviceProp, which runtimes 12 and 13 share.
typedef struct {
  char name[256], skipped[104];
  int major, minor;
} properties;

cudaError_t cudaGetDeviceProperties(properties *out, UNUSED int device) {
  *out = (properties){.name = "stand-in", .major = 9};
  return CUDA_SUCCESS;
}

cudaError_t cudaGetDeviceProperties_v2(properties *out, int device) { return cudaGetDeviceProperties(out, device); }
