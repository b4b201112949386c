// The few names and layouts that the shim shares with the OneFlow 0.9.0 wheel, whose own headers do not compile.
// They are declared so that the compiler mangles and calls them as the wheel does.
#ifndef FVM_ONEFLOW_ABI_H
#define FVM_ONEFLOW_ABI_H

#include <atomic>
#include <cstddef>
#include <cstdint>

namespace oneflow {

// OneFlow's Maybe<void>, which starts as a success. It cannot be copied, so an error passes through untouched.
struct MaybeVoid {
  MaybeVoid() = default;
  MaybeVoid(const MaybeVoid &) = delete;
  ~MaybeVoid() {}  // Not trivial, so that it is returned through a hidden pointer.

  bool ok = true;
  void *error[2] = {};
};

// A caller waits on this while a worker runs its instruction.
struct SpinCounter {
  [[gnu::visibility("default")]] MaybeVoid WaitUntilCntEqualZero() const;

  std::atomic<int64_t> count;
};

enum DeviceType { kCPU = 1, kCUDA = 2 };

namespace ep {
struct Stream {
  virtual ~Stream() = default;
  virtual DeviceType device_type() const = 0;
};
}  // namespace ep

struct MemoryCase;

// Copies, then synchronises the stream.
[[gnu::visibility("default")]] void SyncAutoMemcpy(ep::Stream *stream, void *dst, const void *src, size_t bytes,
                                                   const MemoryCase &dst_case, const MemoryCase &src_case);

// The wheel is loaded after the shim and outside the global scope, so its functions are found by name at run time.
namespace symbol {
inline constexpr char kGitVersion[] = "_ZN7oneflow20GetOneFlowGitVersionEv";
inline constexpr char kWait[] = "_ZNK7oneflow11SpinCounter21WaitUntilCntEqualZeroEv";
inline constexpr char kCopy[] = "_ZN7oneflow14SyncAutoMemcpyEPNS_2ep6StreamEPvPKvmRKNS_10MemoryCaseES8_";
inline constexpr char kIsHostMem[] = "_ZN7oneflow6memory9IsHostMemERKNS_10MemoryCaseE";
inline constexpr char kCudaStream[] = "_ZNK7oneflow2ep10CudaStream11cuda_streamEv";
}  // namespace symbol

// The 0.9.0 wheel knows itself only by its commit.
inline constexpr char kWheelVersion[] = "381b12c";

}  // namespace oneflow
#endif
