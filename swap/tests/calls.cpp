// Which of a program's calls become fvm's, and which stay the driver's. The program preloads the swap, or links it.
#include <dlfcn.h>
#include <sys/wait.h>
#include <unistd.h>

#include "blas_thread.hpp"
#include "swapped.hpp"

extern "C" cudaError_t cudaMemcpy_ptds(void *dst, const void *src, size_t bytes, cudaMemcpyKind kind);

namespace {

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

TEST(other_copies_are_the_drivers) {
  uint32_t *device = new_words(1), *pinned = new_words(2, Memory::pinned), *managed = new_words(3, Memory::managed);
  CHECK(!IS_A_READ(cudaMemcpy(pageable, device, 513, kDown)));
  CHECK(!IS_A_READ(cudaMemcpy(pageable, device, 0, kDown)));
  CHECK(!IS_A_READ(cudaMemcpy(pageable, managed, 4, kDown)));
  CHECK(!IS_A_READ(cudaMemcpy(managed, device, 4, cudaMemcpyDefault)));
  CHECK(!IS_A_READ(cudaMemcpy(pageable, pinned, 4, cudaMemcpyDefault)));
  CHECK(!IS_A_READ(cudaMemcpy(device, pageable, 4, cudaMemcpyDefault)));
  CHECK(!IS_A_READ(cudaMemcpy(device + 1, device, 4, cudaMemcpyDefault)));
}

TEST_WITH(ON_STANDIN, another_devices_memory_is_the_drivers) {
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

TEST_WITH(ON_STANDIN | ISOLATED, the_same_for_a_newer_kind_of_capture_and_a_release_that_destroys_nothing) {
  const uint32_t *source = new_words(7);
  const cudaStream_t stream = new_stream(cudaStreamNonBlocking);
  using Find = CUresult (*)(const char *, void *, int, uint64_t, int *);
  CUresult (*recapture)(cudaStream_t, int) = nullptr;
  GPU_CHECK(reinterpret_cast<Find>(driver_symbol("cuGetProcAddress_v2"))("cuStreamBeginRecaptureToGraph", &recapture,
                                                                         13010, 0, nullptr));
  GPU_CHECK(recapture(stream, CU_STREAM_CAPTURE_MODE_RELAXED));
  CHECK(!IS_A_READ(cudaMemcpy(pageable, source, 4, kDown)));
  GPU_CHECK(reinterpret_cast<CUresult (*)(int)>(driver_symbol("cuDevicePrimaryCtxRelease_v2"))(0));
  CHECK(!IS_A_READ(cudaMemcpy(pageable, source, 4, kDown)));
  cudaGraph_t graph;
  MUST(cudaStreamEndCapture(stream, &graph));
  CHECK(IS_A_READ(cudaMemcpy(pageable, source, 4, kDown)));
}

TEST_WITH(ON_STANDIN | UNOPENED, an_async_copy_is_the_drivers_on_a_device_that_uses_the_hosts_page_tables) {
  open_device_with("STANDIN_HOST_PAGE_TABLES", "1");
  const uint32_t *source = new_words(7);
  CHECK(!IS_A_READ(cudaMemcpyAsync(pageable, source, 4, kDown, nullptr)));
  CHECK(IS_A_READ(cudaMemcpy(pageable, source, 4, kDown)));
}

TEST_WITH(ISOLATED, reads_leave_their_stream_idle_if_unseen_code_can_query_it) {
  const uint32_t *source = new_words(7);
  dlsym(RTLD_NEXT, "cuStreamQuery");
  CHECK(IS_A_READ(cudaMemcpy(pageable, source, 4, kDown)));
  CHECK_EQ(counters().reads_polled, 0);
}

TEST(the_copy_after_a_free_to_a_pool_is_the_drivers) {
  const uint32_t *source = new_words(7);
  const cudaStream_t freeing = new_stream(cudaStreamNonBlocking);
  void *pooled;
  MUST(cudaMallocAsync(&pooled, 4, freeing));
  MUST(cudaFreeAsync(pooled, freeing));
  CHECK(!IS_A_READ(cudaMemcpyAsync(pageable, source, 4, kDown, freeing)));
  CHECK(IS_A_READ(cudaMemcpyAsync(pageable, source, 4, kDown, freeing)));
}

TEST_WITH(ON_STANDIN, every_sync_reaches_the_driver) {
  uint32_t *source = new_words(7);
  const auto syncs = [] { return standin()->calls("cuStreamSynchronize") + standin()->calls("cuCtxSynchronize"); };
  const uint64_t before = syncs();
  for (int i = 0; i < 100; ++i) {
    MUST(cudaMemcpyAsync(pageable, source, 4, kDown, nullptr));
    MUST(cudaStreamSynchronize(nullptr));
    MUST(cudaDeviceSynchronize());
  }
  CHECK_EQ(syncs() - before, 200);
}

// How often fvm's waiter sleeps in steady long waits, each of which is `wait` behind a kernel on `stream`.
uint64_t sleeps_in(cudaStream_t stream, const std::function<cudaError_t()> &wait) {
  uint32_t *done = new_words(0, Memory::pinned);
  const uint64_t before = counters().sleeps;
  for (uint32_t i = 1; i <= 6; ++i) {
    MUST(store(stream, done, i, 8 * kLongNs));
    MUST(wait());
    CHECK_EQ(*done, i);
  }
  return counters().sleeps - before;
}

cudaError_t wait_for_an_event(cudaStream_t stream, unsigned flags) {
  cudaEvent_t event;
  MUST(cudaEventCreateWithFlags(&event, flags));
  MUST(cudaEventRecord(event, stream));
  return cudaEventSynchronize(event);
}

// On a busy machine a kernel may be over before its wait begins. The harness ends a case in which no sleep comes.
void await_a_sleep(cudaStream_t stream, const std::function<cudaError_t()> &wait) {
  while (sleeps_in(stream, wait) == 0) {
  }
}

TEST(every_kind_of_steady_long_wait_sleeps) {
  uint32_t *device = new_words(0), *pinned = new_words(0, Memory::pinned);
  const cudaStream_t stream = new_stream(cudaStreamNonBlocking);
  await_a_sleep(stream, [&] { return cudaStreamSynchronize(stream); });
  await_a_sleep(stream, [&] { return cudaDeviceSynchronize(); });
  await_a_sleep(stream, [&] { return wait_for_an_event(stream, cudaEventDisableTiming); });
  await_a_sleep(stream, [&] { return cudaMemcpyAsync(pageable, device, 8, kDown, stream); });
  await_a_sleep(nullptr, [&] { return cudaMemcpy(pageable, device, sizeof pageable, kDown); });
  await_a_sleep(nullptr, [&] { return cudaMemcpy(device, pinned + 1, 4, cudaMemcpyHostToDevice); });
}

// PyTorch follows such a copy with a sync, which would cost more behind a read than the read saves.
TEST_WITH(UNOPENED, under_pytorch_an_async_copy_is_the_drivers_unless_its_waits_are_long) {
  load_mock("libc10_mock.so");
  test_open_device();
  uint32_t *source = new_words(7);
  const auto copy = [&] { return cudaMemcpyAsync(pageable, source, 4, kDown, nullptr); };
  on_a_new_thread([&] {
    CHECK(!IS_A_READ(copy()));
    CHECK_EQ(pageable[0], 7);
  });
  CHECK(IS_A_READ(cudaMemcpy(pageable, source, 4, kDown)));
  await_a_sleep(nullptr, copy);
  await_a_sleep(nullptr, cudaDeviceSynchronize);
}

TEST(a_wait_that_the_driver_sleeps_in_is_left_alone) {
  uint32_t *word = new_words(0);
  const uint64_t before = waiter_uses();
  for (int i = 0; i < 4; ++i) {
    MUST(store(nullptr, word, 1, kLongNs));
    MUST(wait_for_an_event(nullptr, cudaEventBlockingSync));
  }
  CHECK_EQ(waiter_uses(), before);
}

TEST_WITH(UNOPENED, the_spin_policy_keeps_the_cpu_time_of_stock) {
  open_device_with("FVM_WAIT", "spin");
  const uint32_t *source = new_words(0);
  CHECK_EQ(sleeps_in(nullptr, cudaDeviceSynchronize), 0);
  CHECK_EQ(sleeps_in(nullptr, [&] { return cudaMemcpy(pageable, source, 4, kDown); }), 0);
}

TEST_WITH(UNOPENED, with_the_swap_off_every_call_is_the_drivers) {
  open_device_with("FVM_SWAP", " Off");
  const uint32_t *source = new_words(7);
  CHECK(!IS_A_READ(cudaMemcpy(pageable, source, 4, kDown)));
  CHECK_EQ(sleeps_in(nullptr, cudaDeviceSynchronize), 0);
  CHECK_EQ(counters().pinned_bytes, 0);
}

TEST_WITH(ISOLATED, a_programs_own_scheduling_flag_holds) {
  uint32_t *source = new_words(7);
  const uint64_t before = counters().sleeps;
  MUST(cudaSetDeviceFlags(cudaDeviceScheduleBlockingSync));
  CHECK_EQ(sleeps_in(nullptr, cudaDeviceSynchronize), 0);
  CHECK(!IS_A_READ(cudaMemcpy(pageable, source, 4, kDown)));

  MUST(cudaSetDeviceFlags(cudaDeviceScheduleSpin));
  CHECK_EQ(sleeps_in(nullptr, cudaDeviceSynchronize), 0);
  MUST(store(nullptr, source, 8, 20 * kLongNs));
  CHECK(IS_A_READ(cudaMemcpy(pageable, source, 4, kDown)));
  CHECK_EQ(counters().sleeps, before);
}

TEST_WITH(ISOLATED, a_stream_is_idle_after_a_blocking_copy) {
  uint32_t *source = new_words(0);
  // A stream that really is busy stays so, and the query shows that the program asks. Later reads then do not poll.
  if (standin()) {
    const cudaStream_t stream = new_stream(cudaStreamNonBlocking);
    const Gate closed(stream);
    for (int i = 0; i < 20; ++i) {
      MUST(cudaMemcpy(pageable, source, 4, kDown));
      CHECK_EQ(cudaStreamQuery(stream), cudaErrorNotReady);
    }
    closed.open();
  }
  const uint64_t polled = counters().reads_polled;
  for (uint32_t i = 0; i < 200; ++i) {
    MUST(store(nullptr, source, i, 20'000));
    MUST(cudaMemcpy(pageable, source, 4, kDown));
    MUST(cudaStreamQuery(nullptr));
  }
  if (standin()) CHECK_EQ(counters().reads_polled, polled);
}

// As when other processes take their time slices between a read's value and its event.
TEST_WITH(ON_STANDIN | ISOLATED, a_stream_is_idle_after_a_blocking_copy_whose_event_comes_late) {
  BlasThread::skip_if_hidden();
  const standin_api *controls = standin();
  const uint32_t *source = new_words(7);
  const cudaStream_t stream = new_stream(cudaStreamNonBlocking);
  MUST(cudaDeviceSynchronize());
  controls->hold_events(true);
  CHECK(IS_A_READ(cudaMemcpyAsync(pageable, source, 4, kDown, stream)));
  const BlasThread releaser([&] {
    usleep(50'000);
    controls->hold_events(false);
  });
  CHECK_EQ(cudaStreamQuery(stream), cudaSuccess);
}

// Makes a read whose event never comes, calls `change`, and queries the stream once the short grace is over.
void check_that_a_query_is_passed_on_once(const std::function<void(cudaStream_t)> &change) {
  uint32_t *source = new_words(7);
  const cudaStream_t stream = new_stream(cudaStreamNonBlocking);
  MUST(cudaDeviceSynchronize());
  standin()->hold_events(true);
  CHECK(IS_A_READ(cudaMemcpyAsync(pageable, source, 4, kDown, stream)));
  change(stream);
  usleep(6000);
  const uint64_t before = standin()->calls("cuStreamQuery");
  CHECK_EQ(cudaStreamQuery(stream), cudaErrorNotReady);
  CHECK_EQ(standin()->calls("cuStreamQuery") - before, 1);
  standin()->hold_events(false);
}

TEST_WITH(ON_STANDIN | ISOLATED, a_query_does_not_wait_for_the_programs_own_kernel) {
  check_that_a_query_is_passed_on_once(
      [](cudaStream_t stream) { MUST(store(stream, allocate(Memory::device, 1), 1)); });
}

TEST_WITH(ON_STANDIN | ISOLATED, nor_for_what_a_second_thread_may_have_launched) {
  check_that_a_query_is_passed_on_once([](cudaStream_t) { std::thread([] {}).join(); });
}

TEST_WITH(ON_STANDIN | ISOLATED, nor_for_what_a_library_may_have_launched_unseen) {
  check_that_a_query_is_passed_on_once([](cudaStream_t) { CHECK(dlopen(getenv("DIRECT_PLUGIN"), RTLD_LAZY)); });
}

TEST_WITH(UNOPENED, a_read_never_times_out) {
  open_device_with("FVM_TIMEOUT_SECONDS", "0.001");
  uint32_t *source = new_words(0);
  MUST(store(nullptr, source, 9, 10 * kLongNs));
  CHECK(IS_A_READ(cudaMemcpy(pageable, source, 4, kDown)));
  CHECK_EQ(pageable[0], 9);
  CHECK_EQ(counters().reads_abandoned, 0);
}

TEST_WITH(ON_STANDIN | ISOLATED, a_read_that_fails_is_made_by_the_driver) {
  const uint32_t *source = new_words(7);
  standin()->fail("cuMemcpyDtoHAsync", 1, CUDA_ERROR_UNKNOWN);
  MUST(cudaMemcpy(pageable, source, 4, kDown));
  CHECK(standin()->failed());
  CHECK_EQ(pageable[0], 7);
  MUST(cudaGetLastError());
}

TEST_WITH(ISOLATED, a_forked_child_gets_the_drivers_answer_and_exits) {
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

}  // namespace
