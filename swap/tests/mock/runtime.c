// A mock CUDA runtime on the stand-in driver. Like the real one it starts at its first call, keeps a last error for
// each thread, and refuses every call once its exit handler has run. The driver's codes are the runtime's too.
// Preloaded, it lets real PyTorch make tensors, copy them and read them. PyTorch's own kernels cannot run.
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

#include "cuda_runtime.h"
#include "gpu.h"
#include "kernels_ptx.h"

#define TRY(call)                    \
  do {                               \
    const cudaError_t code = (call); \
    if (code) return remember(code); \
  } while (0)
// The body of a function that needs a context.
#define RUN(call) \
  TRY(enter());   \
  TRY(call);      \
  return cudaSuccess

static __thread cudaError_t last_error;
static __thread int device;
static bool has_driver, unloading;

// What is loaded into device 0's context.
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static CUmodule module;
static struct {
  const void *name;
  size_t bytes;
  void *address;
} variable;

static cudaError_t remember(cudaError_t code) { return code == cudaErrorNotReady ? code : (last_error = code); }

static void unload(void) { unloading = true; }

static void load(void) {
  has_driver = !driver_load() && !cu.Init(0);
  atexit(unload);
}

static cudaError_t start(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, load);
  return unloading ? cudaErrorCudartUnloading : has_driver ? cudaSuccess : cudaErrorNoDevice;
}

cudaError_t cudaSetDevice(int ordinal) {
  CUcontext context;
  TRY(start());
  TRY(cu.DevicePrimaryCtxRetain(&context, ordinal));
  device = ordinal;
  return cu.CtxSetCurrent(context);
}

static cudaError_t enter(void) {
  CUdevice current;
  TRY(start());
  return cu.CtxGetDevice(&current) ? cudaSetDevice(device) : cudaSuccess;
}

static cudaError_t load_module(void) {
  pthread_mutex_lock(&mutex);
  cudaError_t code = module ? cudaSuccess : cu.ModuleLoadData(&module, kernels_ptx);
  if (!code && variable.name && !variable.address) code = cu.MemAlloc(&variable.address, variable.bytes + 256);
  pthread_mutex_unlock(&mutex);
  return code;
}

void mock_register_symbol(const void *symbol, size_t bytes) { variable.name = symbol, variable.bytes = bytes; }

// Like a kernel's printf: the line goes to a ring, which only a synchronise empties.
enum { RING_LINES = 100 };
static int unprinted;

void mock_kernel_printf(void) { unprinted += unprinted < RING_LINES; }

static cudaError_t print_ring(cudaError_t code) {
  for (; unprinted > 0; unprinted--) puts("printed");
  return code;
}

cudaError_t cudaPeekAtLastError(void) { return last_error; }

cudaError_t cudaGetLastError(void) {
  const cudaError_t code = last_error;
  last_error = cudaSuccess;
  return code;
}

cudaError_t cudaGetDeviceCount(int *count) {
  TRY(start());
  return cu.DeviceGetCount(count);
}

cudaError_t cudaDeviceReset(void) {
  module = NULL, variable.address = NULL;
  RUN(cu.DevicePrimaryCtxReset(device));
}

cudaError_t cudaSetDeviceFlags(unsigned flags) { RUN(cu.DevicePrimaryCtxSetFlags(device, flags)); }
cudaError_t cudaDeviceSynchronize(void) { RUN(print_ring(cu.CtxSynchronize())); }
cudaError_t cudaMalloc(void **pointer, size_t bytes) { RUN(cu.MemAlloc(pointer, bytes)); }
cudaError_t cudaMallocHost(void **pointer, size_t bytes) { RUN(cu.MemHostAlloc(pointer, bytes, 0)); }
cudaError_t cudaMallocManaged(void **pointer, size_t bytes, unsigned how) {
  RUN(cu.MemAllocManaged(pointer, bytes, how));
}
cudaError_t cudaFree(void *pointer) { RUN(pointer ? cu.MemFree(pointer) : cudaSuccess); }
cudaError_t cudaStreamCreateWithFlags(cudaStream_t *stream, unsigned flags) { RUN(cu.StreamCreate(stream, flags)); }
cudaError_t cudaStreamDestroy(cudaStream_t stream) { RUN(cu.StreamDestroy(stream)); }
cudaError_t cudaEventCreate(cudaEvent_t *event) { RUN(cu.EventCreate(event, 0)); }
cudaError_t cudaEventSynchronize(cudaEvent_t event) { RUN(cu.EventSynchronize(event)); }

// What only PyTorch calls. Last parameters that are not used are left out.
cudaError_t cudaGetDevice(int *ordinal) { return *ordinal = device, cudaSuccess; }
cudaError_t cudaDeviceGetStreamPriorityRange(int *least, int *greatest) { return *least = *greatest = 0; }
cudaError_t cudaHostAlloc(void **pointer, size_t bytes, unsigned flags) { RUN(cu.MemHostAlloc(pointer, bytes, flags)); }
cudaError_t cudaStreamCreateWithPriority(CUstream *stream, unsigned flags) { RUN(cu.StreamCreate(stream, flags)); }
cudaError_t cudaStreamIsCapturing(CUstream stream, int *status) { RUN(cu.StreamIsCapturing(stream, status)); }
cudaError_t cudaStreamGetCaptureInfo(CUstream stream, int *status) { RUN(cu.StreamIsCapturing(stream, status)); }
cudaError_t cudaThreadExchangeStreamCaptureMode(int *mode) { RUN(cu.ThreadExchangeStreamCaptureMode(mode)); }
cudaError_t cudaEventCreateWithFlags(CUevent *event, unsigned flags) { RUN(cu.EventCreate(event, flags)); }
cudaError_t cudaEventRecordWithFlags(CUevent event, CUstream stream) { RUN(cu.EventRecord(event, stream)); }
cudaError_t cudaEventQuery(CUevent event) { RUN(cu.EventQuery(event)); }
cudaError_t cudaEventDestroy(CUevent event) { RUN(cu.EventDestroy(event)); }
cudaError_t cudaStreamWaitEvent(CUstream stream, CUevent event) { RUN(cu.StreamWaitEvent(stream, event, 0)); }

// The first step of a launch with <<< >>>, which is skipped if this fails.
cudaError_t __cudaPushCallConfiguration(void) { return remember(CUDA_ERROR_NOT_SUPPORTED); }

// The start of cudaDeviceProp, which runtimes 12 and 13 share.
typedef struct {
  char name[256], skipped[104];
  int major, minor;
} properties;

cudaError_t cudaGetDeviceProperties(properties *out) { return *out = (properties){"stand-in", "", 9, 0}, cudaSuccess; }
cudaError_t cudaGetDeviceProperties_v2(properties *out) { return cudaGetDeviceProperties(out); }

static cudaError_t find_symbol(const void *symbol) {
  return symbol == variable.name ? load_module() : cudaErrorInvalidSymbol;
}

cudaError_t cudaGetSymbolAddress(void **pointer, const void *symbol) {
  TRY(enter());
  TRY(find_symbol(symbol));
  *pointer = variable.address;
  return cudaSuccess;
}

cudaError_t cudaGetSymbolSize(size_t *bytes, const void *symbol) {
  *bytes = variable.bytes;
  RUN(find_symbol(symbol));
}

static cudaError_t copy(void *dst, const void *src, size_t bytes, cudaMemcpyKind kind, CUstream stream, bool blocks) {
  if (kind > cudaMemcpyDefault) return cudaErrorInvalidMemcpyDirection;
  TRY((kind == cudaMemcpyDeviceToHost ? cu.MemcpyDtoHAsync : cu.MemcpyAsync)(dst, src, bytes, stream));
  return blocks && bytes ? cu.StreamSynchronize(stream) : cudaSuccess;
}

static cudaError_t copy_symbol(void *dst, const void *symbol, size_t bytes, size_t offset, cudaMemcpyKind kind,
                               CUstream stream, bool blocks) {
  TRY(find_symbol(symbol));
  if (offset + bytes > variable.bytes) return cudaErrorInvalidValue;
  return copy(dst, (char *)variable.address + offset, bytes, kind, stream, blocks);
}

static cudaError_t launch(const char *name, dim3 grid, dim3 block, void **arguments, CUstream stream) {
  TRY(load_module());
  return gpu_launch(gpu_kernel(module, name), grid.x, block.x, stream, arguments);
}

// The functions that depend on what the null stream means, with the suffixes of their names.
#define ON_STREAMS(ptds, ptsz, null)                                                                                  \
  cudaError_t cudaMemcpy##ptds(void *dst, const void *src, size_t bytes, cudaMemcpyKind kind) {                       \
    RUN(copy(dst, src, bytes, kind, null, true));                                                                     \
  }                                                                                                                   \
  cudaError_t cudaMemcpyAsync##ptsz(void *dst, const void *src, size_t bytes, cudaMemcpyKind kind, CUstream stream) { \
    RUN(copy(dst, src, bytes, kind, stream ? stream : null, false));                                                  \
  }                                                                                                                   \
  cudaError_t cudaMemcpyFromSymbol##ptds(void *dst, const void *symbol, size_t bytes, size_t offset, int kind) {      \
    RUN(copy_symbol(dst, symbol, bytes, offset, kind, null, true));                                                   \
  }                                                                                                                   \
  cudaError_t cudaMemcpyFromSymbolAsync##ptsz(void *dst, const void *symbol, size_t bytes, size_t offset, int kind,   \
                                              CUstream stream) {                                                      \
    RUN(copy_symbol(dst, symbol, bytes, offset, kind, stream ? stream : null, false));                                \
  }                                                                                                                   \
  cudaError_t cudaStreamSynchronize##ptsz(CUstream stream) {                                                          \
    RUN(print_ring(cu.StreamSynchronize(stream ? stream : null)));                                                    \
  }                                                                                                                   \
  cudaError_t cudaStreamQuery##ptsz(CUstream stream) { RUN(cu.StreamQuery(stream ? stream : null)); }                 \
  cudaError_t cudaStreamBeginCapture##ptsz(CUstream stream, int mode) {                                               \
    RUN(cu.StreamBeginCapture(stream ? stream : null, mode));                                                         \
  }                                                                                                                   \
  cudaError_t cudaStreamEndCapture##ptsz(CUstream stream, CUgraph *graph) {                                           \
    RUN(cu.StreamEndCapture(stream ? stream : null, graph));                                                          \
  }                                                                                                                   \
  cudaError_t cudaEventRecord##ptsz(CUevent event, CUstream stream) {                                                 \
    RUN(cu.EventRecord(event, stream ? stream : null));                                                               \
  }                                                                                                                   \
  cudaError_t cudaLaunchKernel##ptsz(const void *kernel, dim3 grid, dim3 block, void **arguments, size_t shared,      \
                                     CUstream stream) {                                                               \
    RUN(shared ? cudaErrorInvalidValue : launch(kernel, grid, block, arguments, stream ? stream : null));             \
  }

ON_STREAMS(, , CU_STREAM_LEGACY)
ON_STREAMS(_ptds, _ptsz, CU_STREAM_PER_THREAD)
