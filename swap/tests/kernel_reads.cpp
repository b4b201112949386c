// A read uses a kernel only where that cannot deadlock. Each case asks for kernels, so only a safeguard holds one back.
#include <dlfcn.h>
#include <signal.h>
#include <threads.h>
#include <unistd.h>

#include "blas_thread.hpp"
#include "kernels.h"
#include "swapped.hpp"

namespace {

// Short waits use up what a thread's long ones have earned it, and until then its reads are copies.
bool reads_by_kernel(cudaStream_t stream, const uint32_t *source) {
  const uint64_t before = counters().reads_by_kernel;
  for (int i = 0; i < 300 && counters().reads_by_kernel == before; ++i) {
    CHECK(IS_A_READ(cudaMemcpyAsync(pageable, source, 4, kDown, stream)));
  }
  return counters().reads_by_kernel > before;
}

// On a busy machine most waits are long, so this may take many reads. The harness ends a case in which none comes.
void await_a_read_by_kernel(cudaStream_t stream, const uint32_t *source) {
  while (!reads_by_kernel(stream, source)) {
  }
}

struct Polling {
  const int opened = (open_device_with("FVM_TRANSPORT", "kernel"), 0);
  const cudaStream_t resident = new_stream(cudaStreamNonBlocking), polled = new_stream(cudaStreamNonBlocking);
  uint32_t *const word = new_words(7);
  Gate gate;

  Polling() { await_a_read_by_kernel(polled, word); }

  void fill_the_device() { gate.close(resident, blocks_to_fill_device(), 1024); }

  // The host uploads a word and polls one, and only then lets the resident kernel end.
  void poll_and_open() {
    const uint32_t value = 8;
    MUST(cudaMemcpyAsync(word, &value, 4, cudaMemcpyHostToDevice, polled));
    CHECK(!reads_by_kernel(polled, word));
    CHECK_EQ(pageable[0], 8);
    gate.open();
    MUST(cudaDeviceSynchronize());
  }
};

TEST_WITH(UNOPENED, reads_copy_while_another_streams_kernel_fills_the_device) {
  Polling program;
  program.fill_the_device();
  program.poll_and_open();
  await_a_read_by_kernel(program.polled, program.word);
}

TEST_WITH(UNOPENED, the_same_if_that_stream_has_been_destroyed) {
  Polling program;
  program.fill_the_device();
  MUST(cudaStreamDestroy(program.resident));
  program.poll_and_open();
}

TEST_WITH(UNOPENED, the_same_if_another_thread_has_launched_it) {
  Polling program;
  on_a_new_thread([&] { program.fill_the_device(); });
  program.poll_and_open();
  CHECK(!reads_by_kernel(program.polled, program.word));
}

// That thread could make its first launch, and fill the device, while a read's kernel is queued.
TEST_WITH(UNOPENED, reads_copy_once_the_program_has_started_a_thread) {
  Polling program;
  std::thread([] {}).join();
  CHECK(!reads_by_kernel(program.polled, program.word));
}

TEST_WITH(UNOPENED, the_same_for_a_thread_of_c11) {
  if (test_is_sanitized()) test_skip("ThreadSanitizer does not know thrd_create");
  Polling program;
  thrd_t thread;
  CHECK_EQ(thrd_create(&thread, [](void *) { return 0; }, nullptr), thrd_success);
  thrd_join(thread, nullptr);
  CHECK(!reads_by_kernel(program.polled, program.word));
}

TEST_WITH(UNOPENED, the_same_for_a_host_function) {
  Polling program;
  MUST(cudaLaunchHostFunc(program.polled, [](void *) {}, nullptr));
  CHECK(!reads_by_kernel(program.polled, program.word));
}

// Its launches go straight to the driver, so the swap does not know what is on the device.
TEST_WITH(UNOPENED, reads_copy_under_pytorch) {
  load_mock("libc10_mock.so");
  open_device_with("FVM_TRANSPORT", "kernel");
  const uint32_t *word = new_words(7);
  for (int i = 0; i < 300; ++i) CHECK(IS_A_READ(cudaMemcpy(pageable, word, 4, kDown)));
  CHECK_EQ(counters().reads_by_kernel, 0);
}

// The read is behind a kernel that waits for the other thread, whose first launch then fills the device.
TEST_WITH(ON_STANDIN | UNOPENED, a_threads_first_launch_does_not_wait_for_a_read) {
  Polling program;
  Gate gate;
  const fvm_counters before = counters();
  std::thread other([&] {
    while (counters().sleeps == before.sleeps) usleep(1000);
    CHECK_EQ(counters().reads_by_kernel, before.reads_by_kernel);
    program.fill_the_device();
    gate.open();
  });
  gate.close(program.polled);
  MUST(cudaMemcpyAsync(pageable, program.word, 4, kDown, program.polled));
  CHECK_EQ(pageable[0], 7);
  other.join();
  program.gate.open();
  MUST(cudaDeviceSynchronize());
}

TEST_WITH(ON_STANDIN | UNOPENED, a_launch_by_a_librarys_own_thread_waits_for_a_read_by_kernel) {
  Polling program;
  // After a wait that a busy machine has made long, the next read is a copy, and the case tries again.
  for (bool is_by_kernel = false; !is_by_kernel;) {
    Gate gate;
    await_a_read_by_kernel(program.polled, program.word);
    const fvm_counters before = counters();
    const BlasThread launcher([&] {
      while (counters().sleeps == before.sleeps) usleep(1000);
      is_by_kernel = counters().reads_by_kernel > before.reads_by_kernel;
      if (!is_by_kernel) return gate.open();
      // A third thread would be the program's, so a signal opens the gate.
      static const Gate *closed;
      closed = &gate;
      signal(SIGUSR1, [](int) { closed->open(); });
      sigevent event = {};
      event.sigev_notify = SIGEV_SIGNAL, event.sigev_signo = SIGUSR1;
      timer_t timer;
      const itimerspec soon = {{}, {0, 50'000'000}};
      CHECK(timer_create(CLOCK_MONOTONIC, &event, &timer) == 0 && timer_settime(timer, 0, &soon, nullptr) == 0);
      MUST(store(program.resident, program.word + 1, 1));
      CHECK(gate.is_open());
    });
    gate.close(program.polled);
    MUST(cudaMemcpyAsync(pageable, program.word, 4, kDown, program.polled));
  }
}

// Another thread's first launch would not wait for such a read.
TEST_WITH(UNOPENED, reads_copy_until_their_thread_has_launched) {
  open_device_with("FVM_TRANSPORT", "kernel");
  uint32_t *word = allocate(Memory::device, 1);
  MUST(cudaMemcpy(word, pageable, 4, cudaMemcpyHostToDevice));
  CHECK(!reads_by_kernel(nullptr, word));
}

TEST_WITH(UNOPENED, a_librarys_own_thread_and_its_copies_do_not_end_reads_by_kernel) {
  Polling program;
  BlasThread([&] { MUST(cudaMemcpy(program.word, pageable, 4, cudaMemcpyHostToDevice)); });
  await_a_read_by_kernel(program.polled, program.word);
}

TEST_WITH(UNOPENED, a_stream_that_is_never_synced_does_not_end_them_either) {
  Polling program;
  MUST(store(program.resident, program.word + 1, 1));
  await_a_read_by_kernel(program.polled, program.word);
}

TEST_WITH(UNOPENED, reads_copy_once_a_library_can_launch_unseen) {
  Polling program;
  CHECK(dlopen(getenv("DIRECT_PLUGIN"), RTLD_LAZY));
  CHECK(!reads_by_kernel(program.polled, program.word));
}

TEST_WITH(UNOPENED, reads_copy_once_the_program_uses_libfvm_itself) {
  Polling program;
  CHECK(dlsym(RTLD_DEFAULT, "fvm_submit"));
  CHECK(!reads_by_kernel(program.polled, program.word));
}

TEST_WITH(ISOLATED, a_capture_that_is_ended_unseen_does_not_stop_reads) {
  const uint32_t *source = new_words(7);
  const cudaStream_t stream = new_stream(cudaStreamNonBlocking);
  void *plugin = dlopen(getenv("DIRECT_PLUGIN"), RTLD_LAZY);
  MUST(cudaStreamBeginCapture(stream, static_cast<cudaStreamCaptureMode>(2)));
  CHECK(!IS_A_READ(cudaMemcpy(pageable, source, 4, kDown)));
  CHECK_EQ(reinterpret_cast<int (*)(void *)>(dlsym(plugin, "end_capture"))(stream), 0);
  CHECK(IS_A_READ(cudaMemcpy(pageable, source, 4, kDown)));
}

TEST_WITH(UNOPENED, an_earlier_event_is_done_after_a_read_by_kernel) {
  Polling program;
  cudaEvent_t event;
  MUST(cudaEventCreate(&event));
  if (standin()) standin()->make_events_late(true);
  for (uint32_t i = 0; i < 200; ++i) {
    MUST(store(program.polled, program.word, i));
    MUST(cudaEventRecord(event, program.polled));
    MUST(cudaMemcpyAsync(pageable, program.word, 4, kDown, program.polled));
    MUST(cudaEventQuery(event));
  }
}

// On a busy machine this too may take many reads.
TEST_WITH(ISOLATED, by_default_reads_behind_running_work_come_by_kernel) {
  uint32_t *source = new_words(0);
  for (uint32_t i = 0; counters().reads_by_kernel == 0; ++i) {
    MUST(store(nullptr, source, i, 50'000));
    MUST(cudaMemcpy(pageable, source, 4, kDown));
    CHECK_EQ(pageable[0], i);
  }
}

TEST_WITH(UNOPENED, a_kernel_can_read_a_symbol) {
  Polling program;
  MUST(store(program.polled, table_address() + 1, 9));
  await_a_read_by_kernel(program.polled, table_address() + 1);
  CHECK_EQ(pageable[0], 9);
}

TEST_WITH(ISOLATED, a_first_allocation_beside_a_resident_kernel_does_not_wait) {
  // The gate's word is the program's own, so that nothing is allocated before the launch.
  alignas(4096) static uint32_t open[1024];
  GPU_CHECK(cu.MemHostRegister(open, sizeof open, CU_MEMHOSTALLOC_DEVICEMAP));
  const cudaStream_t stream = new_stream(cudaStreamNonBlocking);
  MUST(launch(KERNEL(gate), 1, stream, +open));
  CHECK(IS_A_READ(cudaMemcpy(pageable, allocate(Memory::device, 1), 4, kDown)));
  __atomic_store_n(&open[0], 1, __ATOMIC_RELEASE);
  MUST(cudaDeviceSynchronize());
}

TEST_WITH(ON_STANDIN | ISOLATED, the_kernel_is_loaded_for_each_context_but_never_while_work_may_be_running) {
  const auto loads_in = [](int device) {
    const uint64_t before = standin()->calls("cuModuleLoadData");
    MUST(cudaSetDevice(device));
    allocate(Memory::device, 1);
    return standin()->calls("cuModuleLoadData") - before;
  };
  CHECK_EQ(loads_in(0), 1);
  CHECK_EQ(loads_in(0), 0);
  MUST(store(nullptr, allocate(Memory::device, 1), 1));
  MUST(cudaDeviceReset());
  CHECK_EQ(loads_in(0), 1);
  const Gate closed(nullptr);
  CHECK_EQ(loads_in(1), 0);
  closed.open();
}

TEST_WITH(ON_STANDIN | UNOPENED, the_copy_transport_loads_no_kernel) {
  open_device_with("FVM_TRANSPORT", " Copy ");
  const uint32_t *source = allocate(Memory::device, 1);
  CHECK(IS_A_READ(cudaMemcpy(pageable, source, 4, kDown)));
  CHECK_EQ(standin()->calls("cuModuleLoadData"), 0);
}

}  // namespace
