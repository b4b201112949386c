// The default memory pool, as far as a program can ask about it. It has no threshold, and holds only what is in use.
#include "model.hpp"

EXPORT CUresult cuDeviceGetDefaultMemPool(void **pool, CUdevice) {
  ENTER();
  TRY(check_unsafe_call());
  if (!driver.memory_pools) return CUDA_ERROR_NOT_SUPPORTED;
  *pool = &driver;
  return CUDA_SUCCESS;
}

EXPORT CUresult cuMemPoolGetAttribute(void *, int attribute, uint64_t *value) {
  ENTER();
  TRY(check_unsafe_call());
  constexpr int kReleaseThreshold = 4, kReservedNow = 5;
  if (attribute != kReleaseThreshold && attribute != kReservedNow) misuse("the stand-in lacks that pool attribute");
  *value = 0;
  for (const auto &[address, allocation] : driver.allocations) {
    if (attribute == kReservedNow && allocation.pooled && !allocation.released) *value += allocation.size;
  }
  return CUDA_SUCCESS;
}
