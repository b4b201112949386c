// What the cases share that run in a program which preloads the swap, or links it.
#pragma once

#include <functional>
#include <thread>

#include "device.hpp"
#include "gpu.h"
#include "harness.h"
#include "standin.h"

constexpr cudaMemcpyKind kDown = cudaMemcpyDeviceToHost;
constexpr uint64_t kLongNs = 5'000'000;
inline uint32_t pageable[1024];

inline uint64_t reads() { return counters().reads_polled + counters().reads_synced; }

// The reads and the other waits that fvm's waiter has served.
inline uint64_t waiter_uses() { return counters().spins + counters().sleeps; }

// A new thread has had no long waits.
inline void on_a_new_thread(const std::function<void()> &run) {
  std::thread([&] {
    MUST(cudaSetDevice(0));
    run();
  }).join();
}

inline bool is_a_read(const std::function<void()> &run) {
  const uint64_t before = reads();
  run();
  return reads() > before;
}
#define IS_A_READ(call) is_a_read([&] { MUST(call); })

inline uint32_t *new_words(uint32_t first, Memory memory = Memory::device) {
  uint32_t *words = allocate(memory, 1024);
  MUST(store(nullptr, words, first));
  MUST(cudaDeviceSynchronize());
  return words;
}

// For an UNOPENED case. The swap reads its settings when the program first looks for the driver.
inline void open_device_with(const char *variable, const char *value) {
  setenv(variable, value, 1);
  test_open_device();
}

// Holds a stream until it is opened. Make it while the device is idle.
class Gate {
 public:
  // A kernel's first launch loads it, which waits for the device.
  Gate() {
    close(nullptr);
    open();
    MUST(cudaDeviceSynchronize());
    *word_ = 0;
  }
  explicit Gate(cudaStream_t stream) : Gate() { close(stream); }

  void close(cudaStream_t stream, unsigned blocks = 1, unsigned threads = 1) {
    void *arguments[] = {&word_};
    MUST(cudaLaunchKernel(KERNEL(gate), dim3{blocks, 1, 1}, dim3{threads, 1, 1}, arguments, 0, stream));
  }
  void open() const { __atomic_store_n(word_, 1, __ATOMIC_RELEASE); }
  bool is_open() const { return __atomic_load_n(word_, __ATOMIC_ACQUIRE); }

 private:
  uint32_t *word_ = new_words(0, Memory::pinned);
};
