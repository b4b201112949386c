// cuGetProcAddress, and the forms of the calls that only it gives: those for per-thread default streams, and revisions.
#include <dlfcn.h>

#include "model.hpp"

namespace {

constexpr uint64_t kPerThreadDefaultStream = 2;

// The CUDA version from which a name means the function with a suffix.
int version_of(const std::string &symbol) {
  static const std::map<std::string, int> &later =
      *new std::map<std::string, int>{{"cuGetProcAddress_v2", 12000},
                                      {"cuStreamGetCtx_v2", 12050},
                                      {"cuCtxSynchronize_v2", 13000},
                                      {"cuStreamBeginRecaptureToGraph", 13010},
                                      {"cuMemcpyDtoH_v3", 99000}};
  const auto found = later.find(symbol);
  return found == later.end() ? 0 : found->second;
}

// Any function that the stand-in exports can be found.
void *find_function(const std::string &name, int version, uint64_t flags) {
  static void *const library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
  void *function = nullptr;
  for (const char *revision : {"_v3", "_v2", ""}) {
    if (version < version_of(name + revision)) continue;
    for (const std::string streams : {"_ptsz", "_ptds", ""}) {
      if (function || (!streams.empty() && flags != kPerThreadDefaultStream)) continue;
      function = dlsym(library, (name + revision + streams).c_str());
    }
  }
  dlerror();
  return function;
}

CUstream per_thread(CUstream stream) { return stream ? stream : CU_STREAM_PER_THREAD; }

}  // namespace

EXPORT CUresult cuGetProcAddress_v2(const char *name, void **function, int version, uint64_t flags, int *status) {
  *function = find_function(name, version, flags);
  if (status) *status = !*function;
  return CUDA_SUCCESS;
}

EXPORT CUresult cuGetProcAddress(const char *name, void **function, int version, uint64_t flags) {
  *function = find_function(name, version, flags);
  return *function ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}

EXPORT CUresult cuCtxSynchronize_v2(CUcontext context) {
  if (!context) return cuCtxSynchronize();
  TRY(cuCtxPushCurrent_v2(context));
  const CUresult result = cuCtxSynchronize();
  cuCtxPopCurrent_v2(nullptr);
  return result;
}

EXPORT CUresult cuStreamBeginRecaptureToGraph(CUstream stream, int mode) {
  return cuStreamBeginCapture_v2(stream, mode);
}

EXPORT CUresult cuDevicePrimaryCtxRelease_v2(CUdevice) { return CUDA_SUCCESS; }  // As if it were still retained.

// Every variable is a new __managed__ word.
EXPORT CUresult cuModuleGetGlobal_v2(CUdeviceptr *address, size_t *, CUmodule, const char *) {
  return cuMemAllocManaged(address, 4, CU_MEM_ATTACH_GLOBAL);
}

// No real driver has this. It stands for a future revision, whose arguments mean something else.
EXPORT CUresult cuMemcpyDtoH_v3(void *target, const void *source, size_t words) {
  return cuMemcpyDtoH_v2(target, source, words * 4);
}

#define PER_THREAD(name, parameters, ...) \
  EXPORT CUresult name##_ptsz parameters { return name(__VA_ARGS__); }

// clang-format off
PER_THREAD(cuStreamQuery, (CUstream stream), per_thread(stream))
PER_THREAD(cuStreamSynchronize, (CUstream stream), per_thread(stream))
PER_THREAD(cuStreamWaitEvent, (CUstream stream, CUevent event, unsigned flags), per_thread(stream), event, flags)
PER_THREAD(cuStreamBeginCapture_v2, (CUstream stream, int mode), per_thread(stream), mode)
PER_THREAD(cuStreamEndCapture, (CUstream stream, CUgraph *graph), per_thread(stream), graph)
PER_THREAD(cuEventRecord, (CUevent event, CUstream stream), event, per_thread(stream))
PER_THREAD(cuMemcpyAsync, (void *target, const void *source, size_t bytes, CUstream stream),
           target, source, bytes, per_thread(stream))
PER_THREAD(cuMemcpyDtoHAsync_v2, (void *target, const void *source, size_t bytes, CUstream stream),
           target, source, bytes, per_thread(stream))
PER_THREAD(cuMemcpyHtoDAsync_v2, (void *target, const void *source, size_t bytes, CUstream stream),
           target, source, bytes, per_thread(stream))
PER_THREAD(cuLaunchKernel, (CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned x,
                            unsigned y, unsigned z, unsigned shared, CUstream stream, void **arguments, void **extra),
           function, grid_x, grid_y, grid_z, x, y, z, shared, per_thread(stream), arguments, extra)
// clang-format on
