// Host twins of the kernels in support/kernels.cu, and of fvm's own.
#include <algorithm>
#include <atomic>
#include <chrono>

#include "model.hpp"

namespace twins {

template <typename T>
const T &argument(const standin_launch *launch, int index) {
  return *static_cast<const T *>(launch->arguments[index]);
}

uint32_t *words(const standin_launch *launch, int index, size_t count = 1) {
  return static_cast<uint32_t *>(launch->memory(argument<void *>(launch, index), count * sizeof(uint32_t)));
}

void store_word(const standin_launch *launch) {
  sleep_ns(argument<uint64_t>(launch, 2));
  // Atomic, since it may write a slot that is being polled.
  if (uint32_t *target = words(launch, 0)) __atomic_store_n(target, argument<uint32_t>(launch, 1), __ATOMIC_RELEASE);
}

void add_words(const standin_launch *launch) {
  const uint32_t count = argument<uint32_t>(launch, 4);
  if (count == 0) return;
  std::vector<uint32_t> sums(count, argument<uint32_t>(launch, 3));
  for (const int operand : {1, 2}) {
    if (!argument<void *>(launch, operand)) continue;
    const uint32_t *terms = words(launch, operand, count);
    if (!terms) return;
    for (uint32_t i = 0; i < count; ++i) sums[i] += terms[i];
  }
  uint32_t *target = words(launch, 0, count);
  // Atomic, since the benchmark polls a word that this writes. Relaxed, so that it hides no race.
  for (uint32_t i = 0; target && i < count; ++i) __atomic_store_n(&target[i], sums[i], __ATOMIC_RELAXED);
}

void count_up(const standin_launch *launch) {
  uint32_t *counter = words(launch, 0);
  for (uint32_t step = 0; counter && step < argument<uint32_t>(launch, 1); ++step) {
    __atomic_fetch_add(counter, 1, __ATOMIC_RELEASE);
    sleep_ns(argument<uint64_t>(launch, 2));
  }
}

void gate(const standin_launch *launch) {
  const uint32_t *open = words(launch, 0);
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(20);
  while (open && !__atomic_load_n(open, __ATOMIC_ACQUIRE)) {
    if (std::chrono::steady_clock::now() > deadline) return fault(CUDA_ERROR_LAUNCH_FAILED);
    sleep_ns(200'000);
  }
}

void trap(const standin_launch *) { fault(CUDA_ERROR_LAUNCH_FAILED); }

void gather(const standin_launch *launch) {
  struct Batch {
    const void *source[64];
    uint16_t offset[65];
  };
  if (launch->blocks != 1 || launch->threads > 64) misuse("fvm_gather takes one block of at most 64 threads");
  const Batch &batch = argument<Batch>(launch, 0);
  std::vector<char> bytes;
  for (unsigned i = 0; i < launch->threads; ++i) {
    const size_t size = batch.offset[i + 1] - batch.offset[i];
    if (size == 0) continue;
    const auto *source = static_cast<const char *>(launch->memory(batch.source[i], size));
    if (!source) return;
    bytes.insert(bytes.end(), source, source + size);
  }
  const auto store = [&](size_t offset) {
    void *slot = launch->memory(argument<char *>(launch, 1) + batch.offset[0] + offset, bytes.size());
    if (slot) deliver(static_cast<char *>(slot), bytes);
  };
  store(0);
  if (const uint32_t mirror = argument<uint32_t>(launch, 2)) {
    for (char &byte : bytes) byte = ~byte;
    store(mirror);
  }
}

std::atomic<bool> idle_kernels_held;

void idle(const standin_launch *launch) {
  using Clock = std::chrono::steady_clock;
  const auto end = Clock::now() + std::chrono::nanoseconds(argument<int64_t>(launch, 0));
  const auto word = [&](int index) {
    return static_cast<int64_t *>(launch->memory(argument<void *>(launch, index), 8));
  };
  const auto rest = [&] { return std::max<int64_t>(0, std::chrono::nanoseconds(end - Clock::now()).count()); };
  int64_t *stop = word(1), *left = word(2);
  while ((rest() > 0 || idle_kernels_held) && !__atomic_load_n(stop, __ATOMIC_ACQUIRE)) {
    if (Clock::now() > end + std::chrono::seconds(60)) misuse("nothing stops an idle kernel that the test holds");
    sleep_ns(1);
  }
  __atomic_store_n(left, rest(), __ATOMIC_RELEASE);
}

}  // namespace twins

// While set, the report's idle kernel ends only when the host tells it to stop.
EXPORT void standin_hold_idle_kernels(bool hold) { twins::idle_kernels_held = hold; }

std::map<std::string, standin_kernel> built_in_twins() {
  return {{"store_word", twins::store_word},
          {"add_words", twins::add_words},
          {"count_up", twins::count_up},
          {"gate", twins::gate},
          {"fault", twins::trap},
          {"fvm_gather", twins::gather},
          {"fvm_idle", twins::idle}};
}
