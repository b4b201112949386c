// What the tests share that load libraries as Python does: the program itself links no runtime.
#pragma once

#include <dlfcn.h>

#include "framework.hpp"
#include "gpu.h"
#include "harness.h"
#include "kernels.h"
#include "standin.h"

// Of mock/framework.cpp: `lazy` binds at the first call, `sealed` has read-only slots and no stubs, and `marked` has
// stubs that start with endbr64. They use runtime 12, and `newer` uses 13.
#define LIBRARY(build) "libtorch_" build ".so"
// The same code as `lazy`, in a library that is not named as one of PyTorch's own.
#define EXTENSION "libextension.so"

inline const Framework &load(const char *library, int scope = RTLD_LOCAL) {
  void *handle = dlopen(library, RTLD_LAZY | scope);
  if (!handle) FAIL("%s", dlerror());
  return *static_cast<const Framework *>(dlsym(handle, "framework"));
}

inline uint32_t *device_words(uint32_t value) {
  void *words;
  GPU_CHECK(cu.MemAlloc(&words, 1 << 20));
  GPU_CHECK(cu.MemsetD32Async(words, value, 1 << 18, nullptr));
  GPU_CHECK(cu.CtxSynchronize());
  return static_cast<uint32_t *>(words);
}

inline Transfer download(void *dst, const void *src, size_t bytes = 4, cudaStream_t stream = nullptr) {
  return {dst, src, bytes, cudaMemcpyDeviceToHost, stream};
}

inline uint64_t reads() { return counters().reads_polled + counters().reads_synced; }
inline uint64_t syncs() { return standin()->calls("cuStreamSynchronize"); }
