// The calls of ../README.md, compiled as C++14 against types that have the shape of OneFlow's.
#include "../fvm_oneflow.h"

struct CUstream_st;

namespace oneflow {

enum DeviceType : int { kCPU = 1, kCUDA = 2 };

namespace ep {
struct Stream {
  virtual ~Stream() = default;
  virtual DeviceType device_type() const = 0;
};
struct CudaStream : Stream {
  CUstream_st *cuda_stream() const;
};
}  // namespace ep

bool copy(ep::Stream *stream, char *dst, const void *src, bool src_is_host, size_t bytes) {
  return fvm_oneflow::try_copy<ep::CudaStream>(stream, dst, true, src, src_is_host, bytes);
}

bool wait(const std::atomic<int64_t> &count) { return fvm_oneflow::try_wait_for_zero(count); }

}  // namespace oneflow
