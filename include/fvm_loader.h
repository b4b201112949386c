// fvm's level 1 with no build dependency: copy this one file into your project. It is C99 and C++11.
//
// fvm_loader_X is fvm.h's fvm_X, found with dlopen at the first call, from any thread. When the library is absent or
// too old it gives FVM_ERR_UNSUPPORTED and enqueues nothing, so the old two lines stay as the fallback:
//
//   fvm_device device = {FVM_DEVICE_CUDA, FVM_DEVICE_ID_CURRENT};
//   fvm_status status = fvm_loader_read(device, stream, src, sizeof value, &value);
//   if (status == FVM_ERR_UNSUPPORTED) {
//     cudaMemcpyAsync(&value, src, sizeof value, cudaMemcpyDeviceToHost, stream);
//     cudaStreamSynchronize(stream);
//   } else if (status != FVM_OK) {
//     fail(fvm_loader_last_error());
//   }
//
// Before glibc 2.34, link with -ldl -pthread. SPDX-License-Identifier: Apache-2.0
#ifndef FVM_LOADER_H
#define FVM_LOADER_H

// What dlopen is given. Define it to a path, or to any expression that gives one, to ship the library yourself.
#ifndef FVM_LOADER_LIBRARY
#define FVM_LOADER_LIBRARY "libfvm.so.1"
#endif

// The types and constants come from fvm.h where there is one, so that the two files can be included in either order.
#if !defined(FVM_H) && defined(__has_include)
#if __has_include("fvm.h")
#include "fvm.h"
#endif
#endif

#ifndef FVM_H
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define FVM_OK 0
#define FVM_ERR_INVALID_ARGUMENT 1
#define FVM_ERR_UNSUPPORTED 4
#define FVM_ERR_OUT_OF_MEMORY 5
#define FVM_ERR_NO_DEVICE 6
#define FVM_ERR_DEVICE 7
#define FVM_ERR_CAPTURING 8
#define FVM_ERR_OP_FAILED 9
#define FVM_ERR_TIMEOUT 10
#define FVM_ERR_CANCELLED 11
#define FVM_ERR_FORKED 14
#define FVM_ERR_INTERNAL 15

#define FVM_DEVICE_CPU 1
#define FVM_DEVICE_CUDA 2
#define FVM_DEVICE_ID_CURRENT -1
#define FVM_ROUTE_POLL 1
#define FVM_ROUTE_SYNC 2
#define FVM_TRANSPORT_AUTO 1
#define FVM_TRANSPORT_COPY 2
#define FVM_TRANSPORT_KERNEL 3
#define FVM_PREPARE_KERNEL_READS 1
#define FVM_RECEIVE_WRITTEN_ONCE 1
#define FVM_MAX_RECEIVE_BYTES 512
#define FVM_WAIT_ADAPTIVE 1
#define FVM_WAIT_SPIN 2
#define FVM_WAIT_BLOCK 3
#define FVM_DURATION_ZERO -1
#define FVM_DURATION_FOREVER INT64_MAX

typedef int32_t fvm_status;
typedef struct fvm_pending fvm_pending;

typedef struct fvm_device {
  int32_t type;
  int32_t id;
} fvm_device;

typedef struct fvm_source {
  const void *data;
  size_t bytes;
} fvm_source;

// Zero it, then set struct_size to its sizeof. Zero is each field's default.
typedef struct fvm_read_options {
  size_t struct_size;
  uint32_t route;
  uint32_t policy;
  int64_t timeout_ns;
  bool (*cancelled)(void *context);
  void *(*release_lock)(void *context);
  void (*retake_lock)(void *context, void *token);
  void *context;
  uint64_t transport;
} fvm_read_options;
#endif

typedef struct fvm_loader_table {
  const char *problem;  // Null once every function has been found.
  uint32_t (*abi_version)(void);
  const char *(*last_error)(void);
  int32_t (*last_native_error)(void);
  fvm_status (*prepare)(fvm_device);
  fvm_status (*read_with)(fvm_device, void *, const void *, size_t, const fvm_read_options *, void *);
  fvm_status (*read_many)(fvm_device, void *, const fvm_source *, size_t, const fvm_read_options *, void *const *);
  fvm_status (*read_start)(fvm_device, void *, const fvm_source *, size_t, const fvm_read_options *, fvm_pending **);
  fvm_status (*pending_test)(fvm_pending *, bool *);
  fvm_status (*pending_wait)(fvm_pending *, const fvm_read_options *, void *const *);
  void (*pending_release)(fvm_pending *);
  // These are null with a library of ABI version 1, which still serves the others.
  fvm_status (*prepare_with)(fvm_device, uint64_t);
  fvm_status (*receive)(fvm_device, void *, size_t, uint64_t, int32_t (*)(void *, void *, void *), void *,
                        const fvm_read_options *, void *);
} fvm_loader_table;

// Each translation unit has its own, and they all find the same library.
static fvm_loader_table fvm_loader_state;

#ifdef __linux__
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

static inline bool fvm_loader_find(void *library, const char *name, void *function) {
  void *symbol = dlsym(library, name);
  memcpy(function, &symbol, sizeof symbol);  // ISO C has no cast from data to a function.
  return symbol != NULL;
}

static inline void fvm_loader_open(void) {
  static char problem[512];
  const char *path = FVM_LOADER_LIBRARY;
  void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
#define FVM_LOADER_FIND(name) fvm_loader_find(library, "fvm_" #name, &fvm_loader_state.name)
  if (!library) {
    snprintf(problem, sizeof problem, "fvm is not available: %s", dlerror());
  } else if (FVM_LOADER_FIND(abi_version) && fvm_loader_state.abi_version() >= 1 && FVM_LOADER_FIND(last_error) &&
             FVM_LOADER_FIND(last_native_error) && FVM_LOADER_FIND(prepare) && FVM_LOADER_FIND(read_with) &&
             FVM_LOADER_FIND(read_many) && FVM_LOADER_FIND(read_start) && FVM_LOADER_FIND(pending_test) &&
             FVM_LOADER_FIND(pending_wait) && FVM_LOADER_FIND(pending_release)) {
    FVM_LOADER_FIND(prepare_with);
    FVM_LOADER_FIND(receive);
    return;
  } else {
    snprintf(problem, sizeof problem, "fvm is not available: %s is older than ABI version 1", path);
    dlclose(library);
  }
#undef FVM_LOADER_FIND
  fvm_loader_state.problem = problem;
}

// Loads the library if no call has tried yet, and says whether that worked.
static inline bool fvm_loader_available(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, fvm_loader_open);
  return !fvm_loader_state.problem;
}

// The library's last error on this thread, or why there is no library.
static inline const char *fvm_loader_last_error(void) {
  return fvm_loader_available() ? fvm_loader_state.last_error() : fvm_loader_state.problem;
}
#else
static inline bool fvm_loader_available(void) { return false; }
static inline const char *fvm_loader_last_error(void) { return "fvm is not available: it needs Linux"; }
#endif

#define FVM_LOADER_HAS(name) (fvm_loader_available() && fvm_loader_state.name)
#define FVM_LOADER_CALL(call) (fvm_loader_available() ? fvm_loader_state.call : FVM_ERR_UNSUPPORTED)

static inline fvm_status fvm_loader_read(fvm_device device, void *native_stream, const void *src, size_t bytes,
                                         void *out) {
  return FVM_LOADER_CALL(read_with(device, native_stream, src, bytes, NULL, out));
}

static inline fvm_status fvm_loader_read_with(fvm_device device, void *native_stream, const void *src, size_t bytes,
                                              const fvm_read_options *options, void *out) {
  return FVM_LOADER_CALL(read_with(device, native_stream, src, bytes, options, out));
}

static inline fvm_status fvm_loader_read_many(fvm_device device, void *native_stream, const fvm_source *sources,
                                              size_t count, const fvm_read_options *options, void *const *outs) {
  return FVM_LOADER_CALL(read_many(device, native_stream, sources, count, options, outs));
}

static inline fvm_status fvm_loader_read_start(fvm_device device, void *native_stream, const fvm_source *sources,
                                               size_t count, const fvm_read_options *options, fvm_pending **out) {
  return FVM_LOADER_CALL(read_start(device, native_stream, sources, count, options, out));
}

static inline fvm_status fvm_loader_prepare(fvm_device device) { return FVM_LOADER_CALL(prepare(device)); }

static inline fvm_status fvm_loader_prepare_with(fvm_device device, uint64_t flags) {
  return FVM_LOADER_HAS(prepare_with) ? fvm_loader_state.prepare_with(device, flags) : FVM_ERR_UNSUPPORTED;
}

static inline fvm_status fvm_loader_receive(fvm_device device, void *native_stream, size_t bytes, uint64_t flags,
                                            int32_t (*produce)(void *dst, void *native_stream, void *context),
                                            void *context, const fvm_read_options *options, void *out) {
  if (!FVM_LOADER_HAS(receive)) return FVM_ERR_UNSUPPORTED;
  return fvm_loader_state.receive(device, native_stream, bytes, flags, produce, context, options, out);
}

static inline fvm_status fvm_loader_pending_test(fvm_pending *pending, bool *ready) {
  return FVM_LOADER_CALL(pending_test(pending, ready));
}

static inline fvm_status fvm_loader_pending_wait(fvm_pending *pending, const fvm_read_options *options,
                                                 void *const *outs) {
  return FVM_LOADER_CALL(pending_wait(pending, options, outs));
}

#undef FVM_LOADER_CALL
#undef FVM_LOADER_HAS

static inline void fvm_loader_pending_release(fvm_pending *pending) {
  if (fvm_loader_available()) fvm_loader_state.pending_release(pending);
}

static inline int32_t fvm_loader_last_native_error(void) {
  return fvm_loader_available() ? fvm_loader_state.last_native_error() : 0;
}

#endif
