// What OneFlow's source calls to wait and to read through fvm. README.md, beside this file in fvm's source, shows the
// three places. Copy this file and fvm_loader.h into OneFlow. They are C++14, and need no library at build time.
//
// Each function returns true if fvm did the job. After false, OneFlow's own code must run, so leave that code in place
// behind the call. Neither function ever times out, since the OneFlow code that it stands in front of does not.
//
// SPDX-License-Identifier: Apache-2.0
#ifndef FVM_ONEFLOW_H
#define FVM_ONEFLOW_H

#include <atomic>
#include <cstdio>

#include "fvm_loader.h"

namespace fvm_oneflow {
// The loader's functions belong to one translation unit, and so these must too.
namespace {

// fvm's gain is on values that fit one of its slots. Larger copies stay OneFlow's.
constexpr size_t kLargestRead = 512;

inline fvm_read_options without_timeout() {
  fvm_read_options options = {};
  options.struct_size = sizeof options;
  options.timeout_ns = FVM_DURATION_FOREVER;
  return options;
}

// If an installed fvm declines a job, as under a CUDA 11 driver, this says why, once. The only other failure of a call
// without a timeout is the device's. fvm has then written nothing, and OneFlow's own copy reports the fault as usual.
inline bool served(fvm_status status, const char *job) {
  static std::atomic<bool> told{false};
  if (status == FVM_OK) return true;
  if (fvm_loader_can_fall_back(status) && fvm_loader_available() && !told.exchange(true)) {
    std::fprintf(stderr, "fvm: leaving the %s to OneFlow: %s\n", job, fvm_loader_last_error());
  }
  return false;
}

// Does a copy and the stream's sync, if it is a small copy from a CUDA device to the host. `dst` need not be pinned.
// `stream` is an ep::Stream of any device, and CudaStream is ep::CudaStream.
template <class CudaStream, class Stream>
bool try_copy(Stream *stream, void *dst, bool dst_is_host, const void *src, bool src_is_host, size_t bytes) {
  using DeviceType = decltype(stream->device_type());
  if (!dst_is_host || src_is_host || bytes > kLargestRead || stream->device_type() != DeviceType::kCUDA) return false;
  const fvm_device device = {FVM_DEVICE_CUDA, FVM_DEVICE_ID_CURRENT};
  const fvm_read_options options = without_timeout();
  void *cuda_stream = static_cast<CudaStream *>(stream)->cuda_stream();
  return served(fvm_loader_read_with(device, cuda_stream, src, bytes, &options, dst), "read");
}

// Waits until a worker has brought `count` down to zero. Release the GIL first, since the worker may need it.
// After false the caller must go on waiting in its own loop: the worker's instruction points into the caller's stack.
inline bool try_wait_for_zero(const std::atomic<int64_t> &count) {
  const auto is_zero = [](void *counter) { return *static_cast<const std::atomic<int64_t> *>(counter) <= 0; };
  const fvm_read_options options = without_timeout();
  return served(fvm_loader_wait_until(is_zero, const_cast<std::atomic<int64_t> *>(&count), &options), "wait");
}

}  // namespace
}  // namespace fvm_oneflow

#endif
