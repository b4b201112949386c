// The part of the CUDA driver API that the tests, the demo and the benchmark use, so that they need no toolkit.
// Call it through the table `cu`: cuMemAlloc is cu.MemAlloc. Do not include cuda.h beside this file.
#ifndef FVM_SUPPORT_DRIVER_H
#define FVM_SUPPORT_DRIVER_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef int CUresult;
typedef int CUdevice;
typedef void *CUdeviceptr;  // An integer in cuda.h. A pointer is passed the same way, and saves the casts.
typedef struct CUctx_st *CUcontext;
typedef struct CUstream_st *CUstream;
typedef struct CUevent_st *CUevent;
typedef struct CUmod_st *CUmodule;
typedef struct CUfunc_st *CUfunction;
typedef struct CUgraph_st *CUgraph;
typedef struct CUgraphExec_st *CUgraphExec;
typedef struct CUgreenCtx_st *CUgreenCtx;
typedef struct CUdevResourceDesc_st *CUdevResourceDesc;
typedef unsigned long long CUmemGenericAllocationHandle;

#define CU_STREAM_LEGACY ((CUstream)1)
#define CU_STREAM_PER_THREAD ((CUstream)2)

#define DRIVER_RESULTS(X)                       \
  X(CUDA_SUCCESS, 0)                            \
  X(CUDA_ERROR_INVALID_VALUE, 1)                \
  X(CUDA_ERROR_OUT_OF_MEMORY, 2)                \
  X(CUDA_ERROR_NOT_INITIALIZED, 3)              \
  X(CUDA_ERROR_DEINITIALIZED, 4)                \
  X(CUDA_ERROR_NO_DEVICE, 100)                  \
  X(CUDA_ERROR_INVALID_DEVICE, 101)             \
  X(CUDA_ERROR_INVALID_CONTEXT, 201)            \
  X(CUDA_ERROR_UNSUPPORTED_PTX_VERSION, 222)    \
  X(CUDA_ERROR_JIT_COMPILATION_DISABLED, 223)   \
  X(CUDA_ERROR_INVALID_HANDLE, 400)             \
  X(CUDA_ERROR_ILLEGAL_STATE, 401)              \
  X(CUDA_ERROR_NOT_FOUND, 500)                  \
  X(CUDA_ERROR_NOT_READY, 600)                  \
  X(CUDA_ERROR_ILLEGAL_ADDRESS, 700)            \
  X(CUDA_ERROR_CONTEXT_IS_DESTROYED, 709)       \
  X(CUDA_ERROR_LAUNCH_FAILED, 719)              \
  X(CUDA_ERROR_NOT_SUPPORTED, 801)              \
  X(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, 900) \
  X(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, 901) \
  X(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT, 906)    \
  X(CUDA_ERROR_CAPTURED_EVENT, 907)             \
  X(CUDA_ERROR_UNKNOWN, 999)

#define DRIVER_RESULT(name, code) name = code,
enum { DRIVER_RESULTS(DRIVER_RESULT) };
#undef DRIVER_RESULT

enum { CU_STREAM_DEFAULT = 0, CU_STREAM_NON_BLOCKING = 1 };
enum { CU_EVENT_DEFAULT = 0, CU_EVENT_BLOCKING_SYNC = 1, CU_EVENT_DISABLE_TIMING = 2 };
enum { CU_MEMHOSTALLOC_PORTABLE = 1, CU_MEMHOSTALLOC_DEVICEMAP = 2, CU_MEM_ATTACH_GLOBAL = 1 };
enum { CU_MEMORYTYPE_HOST = 1, CU_MEMORYTYPE_DEVICE = 2, CU_MEMORYTYPE_UNIFIED = 4 };
enum { CU_MEM_ALLOCATION_TYPE_PINNED = 1, CU_MEM_LOCATION_TYPE_DEVICE = 1, CU_MEM_ACCESS_FLAGS_PROT_READWRITE = 3 };
enum { CU_STREAM_CAPTURE_MODE_GLOBAL, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL, CU_STREAM_CAPTURE_MODE_RELAXED };
enum { CU_STREAM_CAPTURE_STATUS_NONE, CU_STREAM_CAPTURE_STATUS_ACTIVE, CU_STREAM_CAPTURE_STATUS_INVALIDATED };
enum {
  CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT = 16,
  CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR = 39,
  CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR = 75,
  CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS = 89,
  CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES = 100,
  CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED = 115
};
enum { CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION = 6 };
enum { CU_DEV_RESOURCE_TYPE_SM = 1, CU_GREEN_CTX_DEFAULT_STREAM = 1 };
enum {
  CU_POINTER_ATTRIBUTE_CONTEXT = 1,
  CU_POINTER_ATTRIBUTE_MEMORY_TYPE = 2,
  CU_POINTER_ATTRIBUTE_DEVICE_POINTER = 3,
  CU_POINTER_ATTRIBUTE_HOST_POINTER = 4,
  CU_POINTER_ATTRIBUTE_BUFFER_ID = 7,
  CU_POINTER_ATTRIBUTE_IS_MANAGED = 8,
  CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL = 9,
  CU_POINTER_ATTRIBUTE_RANGE_START_ADDR = 11,
  CU_POINTER_ATTRIBUTE_RANGE_SIZE = 12,
  CU_POINTER_ATTRIBUTE_MAPPED = 13,
  CU_POINTER_ATTRIBUTE_ACCESS_FLAGS = 16
};

typedef struct {
  int type, id;
} CUmemLocation;

typedef struct {
  int type, requestedHandleTypes;
  CUmemLocation location;
  void *win32HandleMetaData;
  unsigned char allocFlags[8];
} CUmemAllocationProp;

typedef struct {
  CUmemLocation location;
  int flags;
} CUmemAccessDesc;

// CUDA_MEMCPY2D lists these fields twice, for the source and then for the destination.
typedef struct {
  size_t x_in_bytes, y;
  int memory_type;
  void *host;
  CUdeviceptr device;
  void *array;
  size_t pitch;
} CUmemcpy2DSide;

typedef struct {
  CUmemcpy2DSide src, dst;
  size_t width_in_bytes, height;
} CUDA_MEMCPY2D;

typedef struct {
  int id, padding;
  union {
    uint64_t room[8];
    int allowed;
  } value;
} CUlaunchAttribute;

typedef struct {
  unsigned grid_x, grid_y, grid_z, block_x, block_y, block_z, shared_bytes;
  CUstream stream;
  CUlaunchAttribute *attributes;
  unsigned attribute_count;
} CUlaunchConfig;

typedef struct {
  uint64_t opaque[18];
} CUdevResource;

// X(name without "cu", the symbol's version suffix, parameters). Each returns a CUresult.
// clang-format off
#define DRIVER_FUNCTIONS(X) \
  X(Init, , (unsigned flags)) \
  X(DriverGetVersion, , (int *version)) \
  X(GetErrorName, , (CUresult result, const char **name)) \
  X(DeviceGetCount, , (int *count)) \
  X(DeviceGet, , (CUdevice *device, int ordinal)) \
  X(DeviceGetName, , (char *name, int capacity, CUdevice device)) \
  X(DeviceGetAttribute, , (int *value, int attribute, CUdevice device)) \
  X(DevicePrimaryCtxRetain, , (CUcontext *context, CUdevice device)) \
  X(DevicePrimaryCtxGetState, , (CUdevice device, unsigned *flags, int *active)) \
  X(DevicePrimaryCtxReset, _v2, (CUdevice device)) \
  X(CtxCreate, _v2, (CUcontext *context, unsigned flags, CUdevice device)) \
  X(CtxDestroy, _v2, (CUcontext context)) \
  X(CtxGetCurrent, , (CUcontext *context)) \
  X(CtxSetCurrent, , (CUcontext context)) \
  X(CtxPushCurrent, _v2, (CUcontext context)) \
  X(CtxPopCurrent, _v2, (CUcontext *context)) \
  X(CtxGetDevice, , (CUdevice *device)) \
  X(DevicePrimaryCtxSetFlags, _v2, (CUdevice device, unsigned flags)) \
  X(CtxGetFlags, , (unsigned *flags)) \
  X(CtxGetId, , (CUcontext context, unsigned long long *id)) \
  X(CtxSynchronize, , (void)) \
  X(StreamCreate, , (CUstream *stream, unsigned flags)) \
  X(StreamDestroy, _v2, (CUstream stream)) \
  X(StreamGetCtx, , (CUstream stream, CUcontext *context)) \
  X(StreamGetId, , (CUstream stream, unsigned long long *id)) \
  X(StreamQuery, , (CUstream stream)) \
  X(StreamSynchronize, , (CUstream stream)) \
  X(StreamWaitEvent, , (CUstream stream, CUevent event, unsigned flags)) \
  X(StreamBeginCapture, _v2, (CUstream stream, int mode)) \
  X(StreamEndCapture, , (CUstream stream, CUgraph *graph)) \
  X(StreamIsCapturing, , (CUstream stream, int *status)) \
  X(ThreadExchangeStreamCaptureMode, , (int *mode)) \
  X(GraphDestroy, , (CUgraph graph)) \
  X(GraphInstantiateWithFlags, , (CUgraphExec *executable, CUgraph graph, unsigned long long flags)) \
  X(GraphLaunch, , (CUgraphExec executable, CUstream stream)) \
  X(GraphExecDestroy, , (CUgraphExec executable)) \
  X(EventCreate, , (CUevent *event, unsigned flags)) \
  X(EventDestroy, _v2, (CUevent event)) \
  X(EventRecord, , (CUevent event, CUstream stream)) \
  X(EventQuery, , (CUevent event)) \
  X(EventSynchronize, , (CUevent event)) \
  X(EventElapsedTime, , (float *milliseconds, CUevent start, CUevent end)) \
  X(MemGetInfo, _v2, (size_t *free, size_t *total)) \
  X(IpcGetMemHandle, , (void *handle, CUdeviceptr pointer)) \
  X(MemAlloc, _v2, (CUdeviceptr *pointer, size_t bytes)) \
  X(MemAllocManaged, , (CUdeviceptr *pointer, size_t bytes, unsigned flags)) \
  X(MemFree, _v2, (CUdeviceptr pointer)) \
  X(MemAllocAsync, , (CUdeviceptr *pointer, size_t bytes, CUstream stream)) \
  X(MemFreeAsync, , (CUdeviceptr pointer, CUstream stream)) \
  X(MemHostAlloc, , (void **pointer, size_t bytes, unsigned flags)) \
  X(MemFreeHost, , (void *pointer)) \
  X(MemHostRegister, _v2, (void *pointer, size_t bytes, unsigned flags)) \
  X(MemUnmap, , (CUdeviceptr pointer, size_t bytes)) \
  X(MemGetAllocationGranularity, , (size_t *granularity, const CUmemAllocationProp *properties, int option)) \
  X(MemAddressReserve, , (CUdeviceptr *pointer, size_t bytes, size_t alignment, CUdeviceptr hint, \
                          unsigned long long flags)) \
  X(MemCreate, , (CUmemGenericAllocationHandle *handle, size_t bytes, const CUmemAllocationProp *properties, \
                  unsigned long long flags)) \
  X(MemMap, , (CUdeviceptr pointer, size_t bytes, size_t offset, CUmemGenericAllocationHandle handle, \
               unsigned long long flags)) \
  X(MemSetAccess, , (CUdeviceptr pointer, size_t bytes, const CUmemAccessDesc *access, size_t count)) \
  X(PointerGetAttribute, , (void *value, int attribute, const void *pointer)) \
  X(PointerGetAttributes, , (unsigned count, int *attributes, void **values, const void *pointer)) \
  X(Memcpy, , (CUdeviceptr target, const void *source, size_t bytes)) \
  X(MemcpyDtoH, _v2, (void *target, const void *source, size_t bytes)) \
  X(MemcpyHtoD, _v2, (CUdeviceptr target, const void *source, size_t bytes)) \
  X(MemcpyAsync, , (CUdeviceptr target, const void *source, size_t bytes, CUstream stream)) \
  X(MemcpyDtoHAsync, _v2, (void *target, const void *source, size_t bytes, CUstream stream)) \
  X(MemcpyHtoDAsync, _v2, (CUdeviceptr target, const void *source, size_t bytes, CUstream stream)) \
  X(MemcpyPeerAsync, , (CUdeviceptr target, CUcontext target_context, const void *source, CUcontext source_context, \
                        size_t bytes, CUstream stream)) \
  X(Memcpy2DAsync, _v2, (const CUDA_MEMCPY2D *copy, CUstream stream)) \
  X(MemsetD32Async, , (CUdeviceptr target, unsigned value, size_t count, CUstream stream)) \
  X(MemsetD2D8Async, , (CUdeviceptr target, size_t pitch, unsigned char value, size_t width, size_t height, \
                        CUstream stream)) \
  X(MemsetD2D16Async, , (CUdeviceptr target, size_t pitch, unsigned short value, size_t width, size_t height, \
                         CUstream stream)) \
  X(MemsetD2D32Async, , (CUdeviceptr target, size_t pitch, unsigned value, size_t width, size_t height, \
                         CUstream stream)) \
  X(ModuleLoadData, , (CUmodule *module, const void *image)) \
  X(ModuleGetFunction, , (CUfunction *function, CUmodule module, const char *name)) \
  X(LaunchKernel, , (CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x, \
                     unsigned block_y, unsigned block_z, unsigned shared_bytes, CUstream stream, void **arguments, \
                     void **extra)) \
  X(LaunchHostFunc, , (CUstream stream, void (*function)(void *), void *argument)) \
  X(LaunchKernelEx, , (const CUlaunchConfig *config, CUfunction function, void **arguments, void **extra))

// These are null in `cu` on a driver before 12.4.
#define DRIVER_GREEN_FUNCTIONS(X) \
  X(DeviceGetDevResource, , (CUdevice device, CUdevResource *resource, int type)) \
  X(DevSmResourceSplitByCount, , (CUdevResource *groups, unsigned *count, const CUdevResource *whole, \
                                  CUdevResource *rest, unsigned flags, unsigned least)) \
  X(DevResourceGenerateDesc, , (CUdevResourceDesc *description, CUdevResource *resources, unsigned count)) \
  X(GreenCtxCreate, , (CUgreenCtx *green, CUdevResourceDesc description, CUdevice device, unsigned flags)) \
  X(GreenCtxDestroy, , (CUgreenCtx green)) \
  X(CtxFromGreenCtx, , (CUcontext *context, CUgreenCtx green))
// clang-format on

typedef struct {
#define DRIVER_FIELD(name, suffix, parameters) CUresult(*name) parameters;
  DRIVER_FUNCTIONS(DRIVER_FIELD)
  DRIVER_GREEN_FUNCTIONS(DRIVER_FIELD)
#undef DRIVER_FIELD
} driver_table;

extern driver_table cu;

// Fills `cu` from libcuda.so.1. Returns NULL, or why it could not.
const char *driver_load(void);

// The address of one of the loaded driver's symbols, or NULL.
void *driver_symbol(const char *name);

#ifdef __cplusplus
}
#endif
#endif
