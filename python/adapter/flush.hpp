// Does now and then what only a real synchronise does: it prints kernels' output, which is overwritten if it waits too
// long, and lets memory pools shrink.
#ifndef FVM_PYTORCH_FLUSH_HPP
#define FVM_PYTORCH_FLUSH_HPP

#include <c10/core/Stream.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <c10/core/impl/GPUTrace.h>
#include <c10/util/ScopeExit.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <cstdlib>
#include <limits>

namespace fvm::pytorch {

// The state behind torch.cuda.set_sync_debug_mode, which is 0 when that is off. It is named by its symbol, since the
// header of c10::cuda::warning_state() needs a CUDA toolkit.
extern int sync_debug_mode __asm__("_ZZN3c104cuda13warning_stateEvE14warning_state_");

// Whether sync-debug mode or the CUDA sanitizer would report a synchronise.
inline bool syncs_are_watched() { return sync_debug_mode != 0 || c10::impl::GPUTrace::get_trace(); }

class Flush {
 public:
  // Call it when a read on the device's current stream has just ended. That stream is then idle, so a synchronise
  // costs a few microseconds.
  static void after_read(c10::Device device) {
    Debt &debt = debts_[device.index()];
    const auto now = Clock::now();
    // Threads may lose each other's counts, which only puts a flush off a little.
    const int reads = debt.reads.load(std::memory_order_relaxed) + 1;
    debt.reads.store(reads, std::memory_order_relaxed);
    if (reads < kMostReads && now < debt.due.load(std::memory_order_relaxed)) return;

    // Registered after CUDA has started, so it runs before CUDA shuts down.
    [[maybe_unused]] static const int registered = (reader_ = getpid(), std::atexit(at_exit));
    const c10::Stream stream = c10::impl::getDeviceGuardImpl(device.type())->getStream(device);
    // If the stream is busy, try at the next reads, and wait for it only once the ring may be about to overflow.
    if (!synchronize(stream, kSettling, reads >= kMostReads + kMostRetries)) return;
    debt.reads.store(0, std::memory_order_relaxed);
    debt.due.store(now + kLongest, std::memory_order_relaxed);
  }

  // Whether this thread's CUDA calls are a flush's, and not the program's.
  static bool is_under_way() { return under_way_; }

 private:
  using Clock = std::chrono::steady_clock;

  static constexpr int kMostReads = 64, kMostRetries = 16;
  static constexpr std::chrono::milliseconds kLongest{1};
  // A stream may call itself busy for a moment after the value has arrived.
  static constexpr std::chrono::microseconds kSettling{10};
  static constexpr std::chrono::seconds kPatienceAtExit{1};

  struct Debt {
    // Since the last flush.
    std::atomic<int> reads;
    std::atomic<Clock::time_point> due;
  };

  // Returns false if the stream stays busy. That is another thread's work, which the read had no cause to wait for.
  static bool synchronize(c10::Stream stream, Clock::duration patience, bool even_if_busy) try {
    under_way_ = true;
    const auto done = c10::make_scope_exit([] { under_way_ = false; });
    const auto deadline = Clock::now() + patience;
    while (!even_if_busy && !stream.query()) {
      if (Clock::now() > deadline) return false;
    }
    stream.synchronize();
    return true;
  } catch (const c10::Error &) {
    return true;  // The value is right, and a fault of later work is reported by the next call.
  }

  // Any stream will do, and only the default one is sure to exist still.
  static void at_exit() {
    if (getpid() != reader_ || syncs_are_watched()) return;
    for (int index = 0; index < kDevices; ++index) {
      if (debts_[index].reads.load(std::memory_order_relaxed) == 0) continue;
      const c10::Device device(c10::kCUDA, static_cast<c10::DeviceIndex>(index));
      synchronize(c10::Stream(c10::Stream::DEFAULT, device), kPatienceAtExit, false);
    }
  }

  static constexpr int kDevices = std::numeric_limits<c10::DeviceIndex>::max() + 1;
  static inline Debt debts_[kDevices];
  // A forked child inherits `at_exit`, but not CUDA.
  static inline pid_t reader_;
  static inline thread_local bool under_way_;
};

}  // namespace fvm::pytorch

#endif
