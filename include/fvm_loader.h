// fvm gets a value from a GPU to the host faster than a copy and a synchronise. This file lets a project use fvm
// without depending on it at build time: copy the file into your project. It compiles as C99 and as C++11.
//
// It has fvm's direct reads, and not the VM. Each function fvm_loader_X calls the function fvm_X, which fvm.h describes
// in full. The first call, from any thread, loads the library with dlopen. If the library is absent or older than 1.2,
// every call gives FVM_ERR_UNSUPPORTED.
//
// Keep your own copy and synchronise as the fallback. They then run when the library is missing, and also when it is
// there but cannot do the read, as under a CUDA 11 driver:
//
//   fvm_device device = {FVM_DEVICE_CUDA, FVM_DEVICE_ID_CURRENT};
//   fvm_status status = fvm_loader_read(device, stream, src, sizeof value, &value);
//   if (fvm_loader_can_fall_back(status)) {
//     cudaMemcpyAsync(&value, src, sizeof value, cudaMemcpyDeviceToHost, stream);
//     cudaStreamSynchronize(stream);
//   } else if (status != FVM_OK) {
//     fail(fvm_loader_last_error());
//   }
//
// With a glibc older than 2.34, link with -ldl -pthread.
//
// SPDX-License-Identifier: Apache-2.0
#ifndef FVM_LOADER_H
#define FVM_LOADER_H

// This is the name that dlopen is given. If you ship the library yourself, define the macro before you include this
// file. It may be a path, or any expression that returns one.
#ifndef FVM_LOADER_LIBRARY
#define FVM_LOADER_LIBRARY "libfvm.so.1"
#endif

// If fvm.h can be found, the types and constants come from there, so that you can include the two files in either
// order. Otherwise this file defines those that it needs.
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
#define FVM_ERR_NOT_SCALAR 2
#define FVM_ERR_OUT_OF_RANGE 3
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
#define FVM_PREPARE_KERNEL_BATCHES 2
#define FVM_RECEIVE_WRITTEN_ONCE 1
#define FVM_MAX_RECEIVE_BYTES 512
#define FVM_WAIT_ADAPTIVE 1
#define FVM_WAIT_SPIN 2
#define FVM_WAIT_BLOCK 3
#define FVM_DURATION_ZERO -1
#define FVM_DURATION_FOREVER INT64_MAX

#define FVM_DTYPE_INT 0
#define FVM_DTYPE_UINT 1
#define FVM_DTYPE_FLOAT 2
#define FVM_DTYPE_BFLOAT 4
#define FVM_DTYPE_COMPLEX 5
#define FVM_DTYPE_BOOL 6
#define FVM_DTYPE_FLOAT8_E3M4 7
#define FVM_DTYPE_FLOAT8_E4M3 8
#define FVM_DTYPE_FLOAT8_E4M3B11FNUZ 9
#define FVM_DTYPE_FLOAT8_E4M3FN 10
#define FVM_DTYPE_FLOAT8_E4M3FNUZ 11
#define FVM_DTYPE_FLOAT8_E5M2 12
#define FVM_DTYPE_FLOAT8_E5M2FNUZ 13
#define FVM_DTYPE_FLOAT8_E8M0FNU 14

typedef int32_t fvm_status;
typedef struct fvm_pending fvm_pending;

typedef struct fvm_device {
  int32_t type;
  int32_t id;
} fvm_device;

// An element type, with the layout of DLPack's DLDataType. For example, float is {FVM_DTYPE_FLOAT, 32, 1}.
typedef struct fvm_dtype {
  uint8_t code;
  uint8_t bits;
  uint16_t lanes;
} fvm_dtype;

typedef struct fvm_source {
  const void *data;
  size_t bytes;
} fvm_source;

// Zero this struct, and then set struct_size to its sizeof. A field that is zero means the default, and a null pointer
// in place of the struct means all the defaults.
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

// The library's functions, as dlsym found them. Call them through the fvm_loader_ functions further down.
typedef struct fvm_loader_table {
  const char *problem;  // This says why the library cannot be used. It is null if every function was found.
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
  fvm_status (*prepare_with)(fvm_device, uint64_t);
  fvm_status (*receive)(fvm_device, void *, size_t, uint64_t, int32_t (*)(void *, void *, void *), void *,
                        const fvm_read_options *, void *);
  fvm_status (*read_scalar)(fvm_device, void *, const void *, fvm_dtype, fvm_dtype, const fvm_read_options *, void *);
  fvm_status (*read_scalar_dltensor)(const void *, void *, fvm_dtype, const fvm_read_options *, void *);
  fvm_status (*wait_until)(bool (*)(void *), void *, const fvm_read_options *);
  bool (*can_fall_back)(fvm_status);
} fvm_loader_table;

// Each translation unit has a table of its own, and all of them find the same library.
static fvm_loader_table fvm_loader_state;

#ifdef __linux__
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

static inline bool fvm_loader_find(void *library, const char *name, void *function) {
  void *symbol = dlsym(library, name);
  memcpy(function, &symbol, sizeof symbol);  // ISO C cannot cast a data pointer to a function pointer.
  return symbol != NULL;
}

static inline void fvm_loader_open(void) {
  static char problem[512];
  const char *path = FVM_LOADER_LIBRARY;
  void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
#define FVM_LOADER_FIND(name) fvm_loader_find(library, "fvm_" #name, &fvm_loader_state.name)
  if (!library) {
    snprintf(problem, sizeof problem, "fvm is not available: %s", dlerror());
  } else if (FVM_LOADER_FIND(abi_version) && fvm_loader_state.abi_version() >= 3 && FVM_LOADER_FIND(last_error) &&
             FVM_LOADER_FIND(last_native_error) && FVM_LOADER_FIND(prepare) && FVM_LOADER_FIND(read_with) &&
             FVM_LOADER_FIND(read_many) && FVM_LOADER_FIND(read_start) && FVM_LOADER_FIND(pending_test) &&
             FVM_LOADER_FIND(pending_wait) && FVM_LOADER_FIND(pending_release) && FVM_LOADER_FIND(prepare_with) &&
             FVM_LOADER_FIND(receive) && FVM_LOADER_FIND(read_scalar) && FVM_LOADER_FIND(read_scalar_dltensor) &&
             FVM_LOADER_FIND(wait_until) && FVM_LOADER_FIND(can_fall_back)) {
    return;
  } else {
    snprintf(problem, sizeof problem, "fvm is not available: %s is older than fvm 1.2", path);
    dlclose(library);
  }
#undef FVM_LOADER_FIND
  fvm_loader_state.problem = problem;
}

// Loads the library, unless an earlier call has already tried, and says whether it can be used.
static inline bool fvm_loader_available(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, fvm_loader_open);
  return !fvm_loader_state.problem;
}

// Returns the message of the last call that failed on this thread, or the reason why the library cannot be used.
static inline const char *fvm_loader_last_error(void) {
  return fvm_loader_available() ? fvm_loader_state.last_error() : fvm_loader_state.problem;
}
#else
static inline bool fvm_loader_available(void) { return false; }
static inline const char *fvm_loader_last_error(void) { return "fvm is not available: it needs Linux"; }
#endif

// If this is true, the call that gave `status` has enqueued nothing and written nothing, so you can run your own copy
// or your own waiting loop.
static inline bool fvm_loader_can_fall_back(fvm_status status) {
  return fvm_loader_available() ? fvm_loader_state.can_fall_back(status) : status == FVM_ERR_UNSUPPORTED;
}

#define FVM_LOADER_CALL(call) (fvm_loader_available() ? fvm_loader_state.call : FVM_ERR_UNSUPPORTED)

// Copies `bytes` from device memory at `src` to `out`, after all the work that is already on `native_stream`, and waits
// for the result. `native_stream` is a cudaStream_t or a CUstream. Null means the legacy default stream.
static inline fvm_status fvm_loader_read(fvm_device device, void *native_stream, const void *src, size_t bytes,
                                         void *out) {
  return FVM_LOADER_CALL(read_with(device, native_stream, src, bytes, NULL, out));
}

// Does the same, with options such as a timeout.
static inline fvm_status fvm_loader_read_with(fvm_device device, void *native_stream, const void *src, size_t bytes,
                                              const fvm_read_options *options, void *out) {
  return FVM_LOADER_CALL(read_with(device, native_stream, src, bytes, options, out));
}

// Reads one value of type `from`, and converts it to type `to`, as a framework's item() does.
static inline fvm_status fvm_loader_read_scalar(fvm_device device, void *native_stream, const void *src, fvm_dtype from,
                                                fvm_dtype to, const fvm_read_options *options, void *out) {
  return FVM_LOADER_CALL(read_scalar(device, native_stream, src, from, to, options, out));
}

// Does the same for a tensor with one element. `dl_tensor` points to a DLPack DLTensor.
static inline fvm_status fvm_loader_read_scalar_dltensor(const void *dl_tensor, void *native_stream, fvm_dtype to,
                                                         const fvm_read_options *options, void *out) {
  return FVM_LOADER_CALL(read_scalar_dltensor(dl_tensor, native_stream, to, options, out));
}

// Reads `count` values and waits only once. `sources[i]` is copied to `outs[i]`.
static inline fvm_status fvm_loader_read_many(fvm_device device, void *native_stream, const fvm_source *sources,
                                              size_t count, const fvm_read_options *options, void *const *outs) {
  return FVM_LOADER_CALL(read_many(device, native_stream, sources, count, options, outs));
}

// Starts that read without waiting. Get the values with fvm_loader_pending_wait, and then release `*out` with
// fvm_loader_pending_release.
static inline fvm_status fvm_loader_read_start(fvm_device device, void *native_stream, const fvm_source *sources,
                                               size_t count, const fvm_read_options *options, fvm_pending **out) {
  return FVM_LOADER_CALL(read_start(device, native_stream, sources, count, options, out));
}

// Does fvm's slow set-up now, so that the first read does not have to. It is optional, and safe in any program.
static inline fvm_status fvm_loader_prepare(fvm_device device) { return FVM_LOADER_CALL(prepare(device)); }

// Does the same, and with an FVM_PREPARE_ flag also lets reads use a kernel. Call it while the device is idle. Pass no
// flag if a kernel of yours may occupy the whole device until the host has read a value, because that would deadlock.
static inline fvm_status fvm_loader_prepare_with(fvm_device device, uint64_t flags) {
  return FVM_LOADER_CALL(prepare_with(device, flags));
}

// Calls `produce`, which enqueues work that writes `bytes` to the pinned memory at `dst` and returns 0. It then waits
// for that result, and copies it to `out`.
static inline fvm_status fvm_loader_receive(fvm_device device, void *native_stream, size_t bytes, uint64_t flags,
                                            int32_t (*produce)(void *dst, void *native_stream, void *context),
                                            void *context, const fvm_read_options *options, void *out) {
  return FVM_LOADER_CALL(receive(device, native_stream, bytes, flags, produce, context, options, out));
}

// Sets `*ready` to whether the values of a pending read have arrived, and never waits.
static inline fvm_status fvm_loader_pending_test(fvm_pending *pending, bool *ready) {
  return FVM_LOADER_CALL(pending_test(pending, ready));
}

// Waits for the values of a pending read, and copies value i to `outs[i]`.
static inline fvm_status fvm_loader_pending_wait(fvm_pending *pending, const fvm_read_options *options,
                                                 void *const *outs) {
  return FVM_LOADER_CALL(pending_wait(pending, options, outs));
}

// Waits until `condition(context)` returns true. It replaces a spin loop, and sleeps where that costs no time.
static inline fvm_status fvm_loader_wait_until(bool (*condition)(void *context), void *context,
                                               const fvm_read_options *options) {
  return FVM_LOADER_CALL(wait_until(condition, context, options));
}

#undef FVM_LOADER_CALL

// Releases a pending read, whether or not its values have arrived.
static inline void fvm_loader_pending_release(fvm_pending *pending) {
  if (fvm_loader_available()) fvm_loader_state.pending_release(pending);
}

// Returns the driver's or the producer's own code for the last call that failed on this thread, or 0 if there is none.
static inline int32_t fvm_loader_last_native_error(void) {
  return fvm_loader_available() ? fvm_loader_state.last_native_error() : 0;
}

#endif
