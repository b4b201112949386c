// A mock CUDA runtime on the stand-in driver. Like the real one it starts at its first call, finds the driver's
// functions by cuGetProcAddress, keeps a last error for each thread, and refuses every call once its exit handler has
// run. It asks for them as the CUDA version in MOCK_RUNTIME_VERSION would (12000). The driver's codes are its own too.
// Preloaded, it lets real PyTorch make tensors, copy them and read them. PyTorch's own kernels cannot run.
#include <pthread.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "cuda_runtime.h"
#include "driver.h"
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

// The second is for code that was compiled for per-thread default streams.
static driver_table legacy, per_thread;
static int version;

static bool find_functions(driver_table *table, uint64_t flags) {
  // The older signature ignores the last argument.
  CUresult (*find)(const char *name, void *function, int version, uint64_t flags, int *status);
  void *symbol = driver_symbol(version >= 12000 ? "cuGetProcAddress_v2" : "cuGetProcAddress");
  memcpy(&find, &symbol, sizeof find);
  if (!find || find("cuGetProcAddress", &find, version, 0, NULL)) return false;
#define FIND(name, suffix, parameters) \
  if (find("cu" #name, &table->name, version, flags, NULL)) return false;
  DRIVER_FUNCTIONS(FIND)
  return true;
}

static void load(void) {
  const char *setting = getenv("MOCK_RUNTIME_VERSION");
  version = setting ? atoi(setting) : 12000;
  has_driver = !driver_load() && find_functions(&legacy, 0) && find_functions(&per_thread, 2) && !legacy.Init(0);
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
  TRY(legacy.DevicePrimaryCtxRetain(&context, ordinal));
  device = ordinal;
  return legacy.CtxSetCurrent(context);
}

static cudaError_t enter(void) {
  CUdevice current;
  TRY(start());
  return legacy.CtxGetDevice(&current) ? cudaSetDevice(device) : cudaSuccess;
}

static cudaError_t load_module(void) {
  pthread_mutex_lock(&mutex);
  cudaError_t code = module ? cudaSuccess : legacy.ModuleLoadData(&module, kernels_ptx);
  if (!code && variable.name && !variable.address) code = legacy.MemAlloc(&variable.address, variable.bytes + 256);
  pthread_mutex_unlock(&mutex);
  return code;
}

void mock_register_symbol(const void *symbol, size_t bytes) { variable.name = symbol, variable.bytes = bytes; }

void mock_kernel_printf(void) {
  void (*print)(void);
  void *symbol = start() ? NULL : driver_symbol("standin_kernel_printf");
  memcpy(&print, &symbol, sizeof print);
  if (print) print();
}

// From CUDA 13 on, the driver's function takes the context.
static cudaError_t synchronize_device(void) {
  CUcontext context;
  if (version < 13000) return legacy.CtxSynchronize();
  TRY(legacy.CtxGetCurrent(&context));
  return ((CUresult (*)(CUcontext))(void (*)(void))legacy.CtxSynchronize)(context);
}

cudaError_t cudaPeekAtLastError(void) { return last_error; }

cudaError_t cudaGetLastError(void) {
  const cudaError_t code = last_error;
  last_error = cudaSuccess;
  return code;
}

cudaError_t cudaGetDeviceCount(int *count) {
  TRY(start());
  return legacy.DeviceGetCount(count);
}

cudaError_t cudaDeviceReset(void) {
  module = NULL, variable.address = NULL;
  RUN(legacy.DevicePrimaryCtxReset(device));
}

cudaError_t cudaSetDeviceFlags(unsigned flags) { RUN(legacy.DevicePrimaryCtxSetFlags(device, flags)); }
cudaError_t cudaDeviceSynchronize(void) { RUN(synchronize_device()); }
cudaError_t cudaMalloc(void **pointer, size_t bytes) { RUN(legacy.MemAlloc(pointer, bytes)); }
cudaError_t cudaMallocHost(void **pointer, size_t bytes) { RUN(legacy.MemHostAlloc(pointer, bytes, 0)); }
cudaError_t cudaMallocManaged(void **pointer, size_t bytes, unsigned how) {
  RUN(legacy.MemAllocManaged(pointer, bytes, how));
}
cudaError_t cudaFree(void *pointer) { RUN(pointer ? legacy.MemFree(pointer) : cudaSuccess); }
cudaError_t cudaMallocAsync(void **pointer, size_t bytes, CUstream stream) {
  RUN(legacy.MemAllocAsync(pointer, bytes, stream));
}
cudaError_t cudaFreeAsync(void *pointer, CUstream stream) { RUN(legacy.MemFreeAsync(pointer, stream)); }
cudaError_t cudaStreamCreateWithFlags(cudaStream_t *stream, unsigned flags) { RUN(legacy.StreamCreate(stream, flags)); }
cudaError_t cudaStreamDestroy(cudaStream_t stream) { RUN(legacy.StreamDestroy(stream)); }
cudaError_t cudaEventCreate(cudaEvent_t *event) { RUN(legacy.EventCreate(event, 0)); }
cudaError_t cudaEventSynchronize(cudaEvent_t event) { RUN(legacy.EventSynchronize(event)); }
cudaError_t cudaEventElapsedTime(float *time, CUevent from, CUevent to) {
  RUN(legacy.EventElapsedTime(time, from, to));
}
cudaError_t cudaStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) {
  RUN(legacy.StreamWaitEvent(stream, event, flags));
}
cudaError_t cudaHostRegister(void *pointer, size_t bytes, unsigned flags) {
  RUN(legacy.MemHostRegister(pointer, bytes, flags));
}
cudaError_t cudaMemGetInfo(size_t *free, size_t *total) { RUN(legacy.MemGetInfo(free, total)); }
cudaError_t cudaIpcGetMemHandle(cudaIpcMemHandle_t *handle, void *pointer) {
  RUN(legacy.IpcGetMemHandle(handle, pointer));
}
cudaError_t cudaMemsetAsync(void *pointer, int value, size_t bytes, CUstream stream) {
  RUN(legacy.MemsetD2D8Async(pointer, bytes, value, bytes, 1, stream));
}
cudaError_t cudaLaunchHostFunc(CUstream stream, void (*function)(void *), void *argument) {
  RUN(legacy.LaunchHostFunc(stream, function, argument));
}
cudaError_t cudaGraphInstantiateWithFlags(CUgraphExec *executable, CUgraph graph, unsigned long long flags) {
  RUN(legacy.GraphInstantiateWithFlags(executable, graph, flags));
}
cudaError_t cudaGraphLaunch(CUgraphExec executable, CUstream stream) { RUN(legacy.GraphLaunch(executable, stream)); }
cudaError_t cudaGraphDestroy(CUgraph graph) { RUN(legacy.GraphDestroy(graph)); }
cudaError_t cudaGraphExecDestroy(CUgraphExec executable) { RUN(legacy.GraphExecDestroy(executable)); }

// What only PyTorch calls. Last parameters that are not used are left out.
cudaError_t cudaGetDevice(int *ordinal) { return *ordinal = device, cudaSuccess; }
cudaError_t cudaDeviceGetStreamPriorityRange(int *least, int *greatest) { return *least = *greatest = 0; }
cudaError_t cudaHostAlloc(void **pointer, size_t bytes, unsigned flags) {
  RUN(legacy.MemHostAlloc(pointer, bytes, flags));
}
cudaError_t cudaStreamCreateWithPriority(CUstream *stream, unsigned flags) { RUN(legacy.StreamCreate(stream, flags)); }
cudaError_t cudaStreamIsCapturing(CUstream stream, int *status) { RUN(legacy.StreamIsCapturing(stream, status)); }
cudaError_t cudaStreamGetCaptureInfo(CUstream stream, int *status) { RUN(legacy.StreamIsCapturing(stream, status)); }
cudaError_t cudaThreadExchangeStreamCaptureMode(int *mode) { RUN(legacy.ThreadExchangeStreamCaptureMode(mode)); }
cudaError_t cudaEventCreateWithFlags(CUevent *event, unsigned flags) { RUN(legacy.EventCreate(event, flags)); }
cudaError_t cudaEventRecordWithFlags(CUevent event, CUstream stream) { RUN(legacy.EventRecord(event, stream)); }
cudaError_t cudaEventQuery(CUevent event) { RUN(legacy.EventQuery(event)); }
cudaError_t cudaEventDestroy(CUevent event) { RUN(legacy.EventDestroy(event)); }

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

// `stream` is null for a copy that blocks.
static cudaError_t copy(const driver_table *table, void *dst, const void *src, size_t bytes, cudaMemcpyKind kind,
                        const CUstream *stream) {
  switch (kind) {
    case cudaMemcpyDeviceToHost:
      return stream ? table->MemcpyDtoHAsync(dst, src, bytes, *stream) : table->MemcpyDtoH(dst, src, bytes);
    case cudaMemcpyHostToDevice:
      return stream ? table->MemcpyHtoDAsync(dst, src, bytes, *stream) : table->MemcpyHtoD(dst, src, bytes);
    default:
      if (kind > cudaMemcpyDefault) return cudaErrorInvalidMemcpyDirection;
      return stream ? table->MemcpyAsync(dst, src, bytes, *stream) : table->Memcpy(dst, src, bytes);
  }
}

static cudaError_t copy_symbol(const driver_table *table, void *dst, const void *symbol, size_t bytes, size_t offset,
                               cudaMemcpyKind kind, const CUstream *stream) {
  TRY(find_symbol(symbol));
  if (offset + bytes > variable.bytes) return cudaErrorInvalidValue;
  return copy(table, dst, (char *)variable.address + offset, bytes, kind, stream);
}

static cudaError_t launch(const driver_table *table, const char *name, dim3 grid, dim3 block, void **arguments,
                          CUstream stream) {
  CUfunction kernel;
  TRY(load_module());
  TRY(legacy.ModuleGetFunction(&kernel, module, name));
  return table->LaunchKernel(kernel, grid.x, 1, 1, block.x, 1, 1, 0, stream, arguments, NULL);
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t *config, const void *name, void **arguments) {
  CUfunction kernel;
  CUlaunchConfig same;
  memcpy(&same, config, sizeof same);
  TRY(enter());
  TRY(load_module());
  TRY(legacy.ModuleGetFunction(&kernel, module, name));
  RUN(legacy.LaunchKernelEx(&same, kernel, arguments, NULL));
}

// The functions that depend on what the null stream means, with the suffixes of their names.
#define ON_STREAMS(ptds, ptsz, table)                                                                                  \
  cudaError_t cudaMemcpy##ptds(void *dst, const void *src, size_t bytes, cudaMemcpyKind kind) {                        \
    RUN(copy(&table, dst, src, bytes, kind, NULL));                                                                    \
  }                                                                                                                    \
  cudaError_t cudaMemcpyAsync##ptsz(void *dst, const void *src, size_t bytes, cudaMemcpyKind kind, CUstream stream) {  \
    RUN(copy(&table, dst, src, bytes, kind, &stream));                                                                 \
  }                                                                                                                    \
  cudaError_t cudaMemcpyFromSymbol##ptds(void *dst, const void *symbol, size_t bytes, size_t offset, int kind) {       \
    RUN(copy_symbol(&table, dst, symbol, bytes, offset, kind, NULL));                                                  \
  }                                                                                                                    \
  cudaError_t cudaMemcpyFromSymbolAsync##ptsz(void *dst, const void *symbol, size_t bytes, size_t offset, int kind,    \
                                              CUstream stream) {                                                       \
    RUN(copy_symbol(&table, dst, symbol, bytes, offset, kind, &stream));                                               \
  }                                                                                                                    \
  cudaError_t cudaStreamSynchronize##ptsz(CUstream stream) { RUN(table.StreamSynchronize(stream)); }                   \
  cudaError_t cudaStreamQuery##ptsz(CUstream stream) { RUN(table.StreamQuery(stream)); }                               \
  cudaError_t cudaStreamBeginCapture##ptsz(CUstream stream, int mode) { RUN(table.StreamBeginCapture(stream, mode)); } \
  cudaError_t cudaStreamEndCapture##ptsz(CUstream stream, CUgraph *graph) {                                            \
    RUN(table.StreamEndCapture(stream, graph));                                                                        \
  }                                                                                                                    \
  cudaError_t cudaEventRecord##ptsz(CUevent event, CUstream stream) { RUN(table.EventRecord(event, stream)); }         \
  cudaError_t cudaLaunchKernel##ptsz(const void *kernel, dim3 grid, dim3 block, void **arguments, size_t shared,       \
                                     CUstream stream) {                                                                \
    RUN(shared ? cudaErrorInvalidValue : launch(&table, kernel, grid, block, arguments, stream));                      \
  }

ON_STREAMS(, , legacy)
ON_STREAMS(_ptds, _ptsz, per_thread)
