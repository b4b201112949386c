// What a read leaves undone. Only the driver's own wait prints kernels' output and lets a memory pool shrink, so a read
// is followed by such a wait whenever there may be something to print or to give back.
#ifndef FVM_PYTORCH_FLUSH_HPP
#define FVM_PYTORCH_FLUSH_HPP

#include <c10/core/Stream.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <c10/util/ScopeExit.h>
#include <dlfcn.h>
#include <unistd.h>

#include <atomic>
#include <cstring>
#include <limits>
#include <mutex>

#include "driver.h"

namespace fvm::pytorch {

class Flush {
 public:
  // Call it when a read on the device's current stream has just ended. Returns false if the driver's wait failed.
  static bool after_read(c10::Device device) {
    under_way_ = true;
    const auto done = c10::make_scope_exit([] { under_way_ = false; });
    Primary &primary = primaries_[device.index()];
    std::call_once(primary.found, [&] { primary.find(device.index()); });
    if (!primary.is_current() || primary.pool_may_shrink()) return synchronize(device);
    if (!primary.prints.load(std::memory_order_relaxed)) {
      const int answer = set_ring_to_its_own_size();
      if (answer == FVM_CUDA_SUCCESS) return true;
      if (answer != FVM_CUDA_ERROR_INVALID_VALUE) return synchronize(device);
      primary.prints.store(true, std::memory_order_relaxed);
    }
    // Any wait of the driver's empties the ring. A wait for an event that was never recorded is the cheapest, and
    // does not wait for what other threads have enqueued since the read.
    return driver().cuEventSynchronize(primary.unrecorded) == FVM_CUDA_SUCCESS;
  }

  // Whether this thread's CUDA calls are a flush's, and not the program's.
  static bool is_under_way() { return under_way_; }

 private:
  // A read has succeeded, so the driver is loaded, and is new enough to have all of these.
  struct Driver {
    void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
#define FVM_DRIVER_CALL(name, ...) int (*name)(__VA_ARGS__) = reinterpret_cast<decltype(name)>(dlsym(library, #name));
    FVM_DRIVER_CALLS(FVM_DRIVER_CALL)
#undef FVM_DRIVER_CALL
  };

  static const Driver &driver() {
    static const Driver loaded;
    return loaded;
  }

  // A device's primary context, which PyTorch keeps for as long as the process lives. Any other context may be gone by
  // the next read, so nothing is remembered about one.
  struct Primary {
    std::once_flag found;
    // All null if the program does not use that context. The pool is null too on a device that has none.
    void *context, *unrecorded, *pool;
    std::atomic<bool> prints;

    void find(int ordinal) {
      const Driver &cuda = driver();
      int device, is_active;
      unsigned flags;
      void *retained;
      if (cuda.cuDeviceGet(&device, ordinal) || cuda.cuDevicePrimaryCtxGetState(device, &flags, &is_active) ||
          !is_active || cuda.cuDevicePrimaryCtxRetain(&retained, device) || cuda.cuCtxPushCurrent_v2(retained)) {
        return;
      }
      if (cuda.cuEventCreate(&unrecorded, FVM_CU_EVENT_DISABLE_TIMING) == FVM_CUDA_SUCCESS) context = retained;
      if (cuda.cuDeviceGetDefaultMemPool(&pool, device) != FVM_CUDA_SUCCESS) pool = nullptr;
      cuda.cuCtxPopCurrent_v2(&retained);
      // compute-sanitizer would report a refused limit as the program's error. So under it, any kernel may print.
      for (char **entry = environ; *entry; ++entry) {
        if (std::strstr(*entry, "NV_SANITIZER_INJECTION") == *entry) prints = true;
      }
    }

    bool is_current() const {
      void *current;
      return context && driver().cuCtxGetCurrent(&current) == FVM_CUDA_SUCCESS && current == context;
    }

    // The pool of cudaMallocAsync gives back what it holds beyond its threshold, at a sync of the stream that freed it.
    bool pool_may_shrink() const {
      uint64_t reserved = 0, threshold = 0;
      if (pool) driver().cuMemPoolGetAttribute(pool, FVM_CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT, &reserved);
      if (reserved) driver().cuMemPoolGetAttribute(pool, FVM_CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &threshold);
      return reserved > threshold;
    }
  };

  // As cuda.h says, the driver refuses this once a kernel that can print, or assert, has been launched.
  static int set_ring_to_its_own_size() {
    size_t bytes;
    const int answer = driver().cuCtxGetLimit(&bytes, FVM_CU_LIMIT_PRINTF_FIFO_SIZE);
    return answer == FVM_CUDA_SUCCESS ? driver().cuCtxSetLimit(FVM_CU_LIMIT_PRINTF_FIFO_SIZE, bytes) : answer;
  }

  // The sync that the stock kernel makes.
  static bool synchronize(c10::Device device) try {
    c10::impl::getDeviceGuardImpl(device.type())->getStream(device).synchronize();
    return true;
  } catch (const c10::Error &) {
    return false;
  }

  static inline Primary primaries_[std::numeric_limits<c10::DeviceIndex>::max() + 1];
  static inline thread_local bool under_way_;
};

}  // namespace fvm::pytorch

#endif
