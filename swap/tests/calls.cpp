// Which of a program's calls become fvm's, and which stay the runtime's. The program preloads the swap, or links it.
#include <sys/wait.h>
#include <unistd.h>

#include <functional>
#include <thread>

#include "device.hpp"
#include "harness.h"
#include "standin.h"

extern "C" cudaError_t cudaMemcpy_ptds(void *dst, const void *src, size_t bytes, cudaMemcpyKind kind);

namespace {

constexpr cudaMemcpyKind kDown = cudaMemcpyDeviceToHost;
constexpr uint64_t kLongNs = 5'000'000;
uint32_t pageable[1024];

// A wait with fvm's waiter counts too.
uint64_t reads_in(const std::function<void()> &run) {
  const fvm_counters before = counters();
  // A new thread has had no long waits.
  std::thread([&] {
    MUST(cudaSetDevice(0));
    run();
  }).join();
  const fvm_counters after = counters();
  return after.reads_polled + after.reads_synced - before.reads_polled - before.reads_synced;
}

// Twice, since any one copy may be the runtime's turn.
#define IS_A_READ(call) (reads_in([&] { MUST(call); }) + reads_in([&] { MUST(call); }) > 0)

uint32_t *new_words(uint32_t first, Memory memory = Memory::device) {
  uint32_t *words = allocate(memory, 1024);
  MUST(store(nullptr, words, first));
  MUST(cudaDeviceSynchronize());
  return words;
}

// Holds a stream until it is opened. Make it while the device is idle.
struct Gate {
  uint32_t *const word = new_words(0, Memory::pinned);
  explicit Gate(cudaStream_t stream) { MUST(launch(KERNEL(gate), 1, stream, word)); }
  void open() const { __atomic_store_n(word, 1, __ATOMIC_RELEASE); }
};

uint64_t eased_long_syncs() {
  uint32_t *word = new_words(0);
  return reads_in([&] {
    for (int i = 0; i < 4; ++i) {
      MUST(store(nullptr, word, 1, kLongNs));
      MUST(cudaStreamSynchronize(nullptr));
    }
  });
}

TEST(small_copies_that_block_are_reads) {
  uint32_t *source = new_words(7), *pinned = new_words(0, Memory::pinned);
  const cudaStream_t stream = new_stream(cudaStreamNonBlocking);
  CHECK(IS_A_READ(cudaMemcpy(pageable, source, 512, kDown)));
  CHECK(IS_A_READ(cudaMemcpy(pinned, source, 4, cudaMemcpyDefault)));
  CHECK_EQ(pageable[0] + pinned[0], 14);
  CHECK(IS_A_READ(cudaMemcpyAsync(pageable, source, 1, kDown, stream)));
  CHECK(IS_A_READ(cudaMemcpyFromSymbol(pageable, kTable, 8, 4, kDown)));
  CHECK(IS_A_READ(cudaMemcpyFromSymbolAsync(pageable, kTable, 8, 4, kDown, stream)));
}

TEST(other_copies_are_the_runtimes) {
  uint32_t *device = new_words(1), *pinned = new_words(2, Memory::pinned), *managed = new_words(3, Memory::managed);
  CHECK(!IS_A_READ(cudaMemcpy(pageable, device, 513, kDown)));
  CHECK(!IS_A_READ(cudaMemcpy(pageable, device, 0, kDown)));
  CHECK(!IS_A_READ(cudaMemcpy(pageable, managed, 4, kDown)));
  CHECK(!IS_A_READ(cudaMemcpy(managed, device, 4, cudaMemcpyDefault)));
  CHECK(!IS_A_READ(cudaMemcpy(pageable, pinned, 4, cudaMemcpyDefault)));
  CHECK(!IS_A_READ(cudaMemcpy(device, pageable, 4, cudaMemcpyDefault)));
  CHECK(!IS_A_READ(cudaMemcpy(device + 1, device, 4, cudaMemcpyDefault)));
}

TEST_WITH(ON_STANDIN, another_devices_memory_is_the_runtimes) {
  MUST(cudaSetDevice(1));
  const uint32_t *remote = allocate(Memory::device, 1);
  MUST(cudaSetDevice(0));
  CHECK(!IS_A_READ(cudaMemcpy(pageable, remote, 4, kDown)));
}

TEST(a_call_that_does_not_block_never_starts_to) {
  uint32_t *source = new_words(7), *pinned = new_words(0, Memory::pinned);
  MUST(store(nullptr, source, 7, 4 * kLongNs));
  MUST(cudaStreamSynchronize(nullptr));
  const Gate closed(nullptr);
  MUST(cudaMemcpyAsync(pinned, source, 4, kDown, nullptr));
  MUST(cudaMemcpyAsync(source + 1, pageable, 4, cudaMemcpyHostToDevice, nullptr));
  CHECK_EQ(cudaMemcpy(pageable, nullptr, 4, kDown), cudaErrorInvalidValue);
  CHECK_EQ(cudaGetLastError(), cudaErrorInvalidValue);
  CHECK_EQ(pinned[0], 0);
  closed.open();
  MUST(cudaStreamSynchronize(nullptr));
  CHECK_EQ(pinned[0], 7);
}

TEST(a_per_thread_copy_waits_for_no_other_stream) {
  const uint32_t *source = new_words(7);
  const Gate closed(new_stream(cudaStreamDefault));
  CHECK(IS_A_READ(cudaMemcpy_ptds(pageable, source, 4, kDown)));
  closed.open();
  MUST(cudaDeviceSynchronize());
}

TEST(reads_stop_for_a_capture_and_go_on_after_it) {
  const uint32_t *source = new_words(7);
  const cudaStream_t stream = new_stream(cudaStreamNonBlocking);
  const auto relaxed = static_cast<cudaStreamCaptureMode>(2);
  MUST(cudaStreamBeginCapture(stream, relaxed));
  CHECK(cudaStreamBeginCapture(stream, relaxed) != cudaSuccess);
  CHECK(!IS_A_READ(cudaMemcpy(pageable, source, 4, kDown)));
  cudaGraph_t graph;
  cudaStreamEndCapture(stream, &graph);
  cudaGetLastError();
  CHECK(IS_A_READ(cudaMemcpy(pageable, source, 4, kDown)));
}

TEST_WITH(ON_STANDIN, the_runtime_gets_a_turn_now_and_then) {
  const uint32_t *source = new_words(7);
  const uint64_t before = standin()->calls("cuStreamSynchronize");
  for (int i = 0; i < 170; ++i) MUST(cudaMemcpy(pageable, source, 4, kDown));
  CHECK_GE(standin()->calls("cuStreamSynchronize") - before, 10);
  CHECK_LE(standin()->calls("cuStreamSynchronize") - before, 85);
}

TEST(syncs_after_long_ones_wait_with_fvm_first) {
  CHECK_GE(eased_long_syncs(), 1);
  CHECK(!IS_A_READ(cudaStreamSynchronize(nullptr)));
}

TEST(a_large_copy_after_a_long_wait_waits_with_fvm_first) {
  uint32_t *source = new_words(0);
  const auto copy_twice = [&] {
    for (uint32_t value : {1, 2}) {
      MUST(store(nullptr, source, value, 4 * kLongNs));
      MUST(cudaMemcpy(pageable, source, sizeof pageable, kDown));
      CHECK_EQ(pageable[0], value);
    }
  };
  CHECK_EQ(reads_in(copy_twice), 1);
}

TEST_WITH(ISOLATED, a_programs_own_scheduling_flag_holds) {
  uint32_t *source = new_words(7);
  MUST(cudaSetDeviceFlags(cudaDeviceScheduleBlockingSync));
  CHECK_EQ(eased_long_syncs(), 0);
  CHECK(!IS_A_READ(cudaMemcpy(pageable, source, 4, kDown)));

  MUST(cudaSetDeviceFlags(cudaDeviceScheduleSpin));
  CHECK_EQ(eased_long_syncs(), 0);
  MUST(store(nullptr, source, 8, 20 * kLongNs));
  CHECK(IS_A_READ(cudaMemcpy(pageable, source, 4, kDown)));
  CHECK_EQ(counters().sleeps, 0);
}

TEST_WITH(ISOLATED, a_stream_is_idle_after_a_blocking_copy) {
  uint32_t *source = new_words(0);
  MUST(cudaStreamQuery(nullptr));
  for (uint32_t i = 0; i < 200; ++i) {
    MUST(store(nullptr, source, i, 20'000));
    MUST(cudaMemcpy(pageable, source, 4, kDown));
    MUST(cudaStreamQuery(nullptr));
  }
  CHECK_GE(counters().reads_synced, 60);
}

TEST_WITH(ISOLATED, a_read_never_times_out) {
  setenv("FVM_TIMEOUT_SECONDS", "0.001", 1);
  uint32_t *source = new_words(0);
  MUST(store(nullptr, source, 9, 10 * kLongNs));
  CHECK(IS_A_READ(cudaMemcpy(pageable, source, 4, kDown)));
  CHECK_EQ(pageable[0], 9);
  CHECK_EQ(counters().reads_abandoned, 0);
}

TEST_WITH(ON_STANDIN | ISOLATED, each_context_is_prepared_at_its_first_allocation) {
  for (int contexts = 1; contexts <= 2; ++contexts) {
    allocate(contexts == 1 ? Memory::device : Memory::pinned, 1);
    CHECK_EQ(standin()->calls("cuModuleLoadData"), contexts);
    standin()->forbid_waits(true);
    allocate(Memory::device, 1);
    standin()->forbid_waits(false);
    MUST(cudaDeviceReset());
  }
}

TEST_WITH(ISOLATED, reads_behind_running_work_come_by_kernel) {
  uint32_t *source = new_words(0);
  for (uint32_t i = 0; i < 200 && counters().reads_by_kernel == 0; ++i) {
    MUST(store(nullptr, source, i, 500'000));
    MUST(cudaMemcpy(pageable, source, 4, kDown));
    CHECK_EQ(pageable[0], i);
  }
  CHECK_GE(counters().reads_by_kernel, 1);
}

TEST_WITH(ISOLATED, a_kernel_can_read_a_symbol) {
  setenv("FVM_TRANSPORT", "kernel", 1);
  new_words(0);
  MUST(store(nullptr, table_address() + 1, 9));
  CHECK(IS_A_READ(cudaMemcpyFromSymbol(pageable, kTable, 4, 4, kDown)));
  CHECK_EQ(pageable[0], 9);
  CHECK_GE(counters().reads_by_kernel, 1);
}

TEST_WITH(ON_STANDIN | ISOLATED, the_copy_transport_prepares_nothing) {
  setenv("FVM_TRANSPORT", " Copy ", 1);
  const uint32_t *source = allocate(Memory::device, 1);
  CHECK(IS_A_READ(cudaMemcpy(pageable, source, 4, kDown)));
  CHECK_EQ(standin()->calls("cuModuleLoadData"), 0);
}

TEST_WITH(ON_STANDIN | ISOLATED, a_read_that_fails_is_made_by_the_runtime) {
  const uint32_t *source = new_words(7);
  standin()->fail("cuMemcpyDtoHAsync", 1, CUDA_ERROR_UNKNOWN);
  MUST(cudaMemcpy(pageable, source, 4, kDown));
  CHECK(standin()->failed());
  CHECK_EQ(pageable[0], 7);
  MUST(cudaGetLastError());
}

TEST_WITH(ISOLATED, a_forked_child_gets_the_runtimes_answer_and_exits) {
  const uint32_t *source = new_words(7);
  CHECK(IS_A_READ(cudaMemcpy(pageable, source, 4, kDown)));
  const pid_t child = fork();
  // The large copy is one that the swap never touches.
  if (child == 0) exit(cudaMemcpy(pageable, source, 4, kDown) != cudaMemcpy(pageable, source, 4096, kDown));
  int status = -1;
  CHECK_EQ(waitpid(child, &status, 0), child);
  CHECK_EQ(status, 0);
  CHECK(IS_A_READ(cudaMemcpy(pageable, source, 4, kDown)));
}

TEST_WITH(ON_STANDIN | ISOLATED, the_exit_syncs_for_printf_without_waiting_for_the_programs_work) {
  static uint64_t syncs;
  atexit([] { CHECK_EQ(standin()->calls("cuStreamSynchronize"), syncs + 1); });
  const uint32_t *source = new_words(7);
  MUST(cudaMemcpy(pageable, source, 4, kDown));
  const Gate never_opened(nullptr);
  syncs = standin()->calls("cuStreamSynchronize");
  alarm(10);
}

}  // namespace
