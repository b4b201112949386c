// A library that exports the same symbols as OneFlow's, and counts the calls that reach it.
#include <cstdlib>
#include <memory>

#include "oneflow_abi.h"

extern "C" {
int mock_waits, mock_copies;
}

namespace oneflow {

const char *GetOneFlowGitVersion() {
  const char *version = std::getenv("MOCK_VERSION");
  return version ? version : kWheelVersion;
}

struct MemoryCase {
  DeviceType type;
};

namespace memory {
bool IsHostMem(const MemoryCase &memory) { return memory.type == kCPU; }
std::shared_ptr<MemoryCase> MakeMemCaseShared(DeviceType type, int64_t) {
  return std::make_shared<MemoryCase>(MemoryCase{type});
}
}  // namespace memory

namespace ep {
struct CpuStream : Stream {
  DeviceType device_type() const override;
};
DeviceType CpuStream::device_type() const { return kCPU; }

struct CudaStream : Stream {
  DeviceType device_type() const override;
  void *cuda_stream() const;
  void *handle;
};
DeviceType CudaStream::device_type() const { return kCUDA; }
void *CudaStream::cuda_stream() const { return handle; }
}  // namespace ep

MaybeVoid SpinCounter::WaitUntilCntEqualZero() const {
  mock_waits++;
  while (count > 0) continue;
  return {};
}

void SyncAutoMemcpy(ep::Stream *, void *, const void *, size_t, const MemoryCase &, const MemoryCase &) {
  mock_copies++;
}

}  // namespace oneflow
