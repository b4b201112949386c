// The swap as a guest in a process: kernels' output, cancellation, the exit, and the loader's last error.
#include <dlfcn.h>
#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <cstring>

#include "swapped.hpp"

namespace {

#ifndef __CUDACC__
TEST_WITH(ISOLATED, what_a_kernel_has_printed_is_out_when_a_read_returns) {
  const uint32_t *source = new_words(7);
  CHECK(IS_A_READ(cudaMemcpy(pageable, source, 4, kDown)));
  fflush(stdout);
  const int file = memfd_create("output", 0), terminal = dup(STDOUT_FILENO);
  dup2(file, STDOUT_FILENO);
  // Each kernel fills the stand-in's ring.
  for (int kernels = 1; kernels <= 40; ++kernels) {
    for (int line = 0; line < 100; ++line) mock_kernel_printf();
    CHECK(IS_A_READ(cudaMemcpy(pageable, source, 4, kDown)));
    fflush(stdout);
    CHECK_EQ(lseek(file, 0, SEEK_END), kernels * 100 * strlen("printed\n"));
  }
  dup2(terminal, STDOUT_FILENO);
}
#endif

TEST_WITH(ON_STANDIN | UNOPENED, under_compute_sanitizer_the_swap_makes_no_call_that_could_be_refused) {
  open_device_with("NV_SANITIZER_INJECTION_PORT_BASE", "49152");
  const uint32_t *source = new_words(7);
  CHECK(IS_A_READ(cudaMemcpy(pageable, source, 4, kDown)));
  CHECK_EQ(standin()->calls("cuCtxSetLimit"), 0);
  CHECK_EQ(standin()->calls("cuEventSynchronize"), 1);
}

TEST_WITH(UNOPENED, a_pending_dlerror_outlasts_the_first_swapped_call) {
  int devices = 0;
  if (cudaGetDeviceCount(&devices) != cudaSuccess) test_skip("there is no GPU");
  // A real driver loads libraries as it makes a context, which clears the error under stock too.
  if (test_backend == ON_GPU) new_words(7);
  CHECK(!dlopen("libno_such_library.so", RTLD_NOW));
  const uint32_t *source = new_words(7);
  CHECK(IS_A_READ(cudaMemcpy(pageable, source, 4, kDown)));
  const char *error = dlerror();
  CHECK(error && strstr(error, "libno_such_library.so"));
}

// Starts a thread that reads behind a closed gate, and returns once that thread has slept in fvm's waiter.
pthread_t start_a_long_read(void *(*run)(void *source), uint32_t *source) {
  pthread_t thread;
  CHECK_EQ(pthread_create(&thread, nullptr, run, source), 0);
  for (const uint64_t before = counters().sleeps; counters().sleeps == before;) usleep(1000);
  return thread;
}

std::atomic<bool> has_returned;

void *read_and_pause(void *source) {
  uint32_t word;
  MUST(cudaSetDevice(0));
  cudaMemcpy(&word, source, 4, kDown);
  has_returned = true;
  for (;;) pause();
}

TEST_WITH(ISOLATED, a_thread_that_is_cancelled_in_a_wait_ends_at_its_next_cancellation_point) {
  uint32_t *source = new_words(7);
  const Gate closed(nullptr);
  const pthread_t thread = start_a_long_read(read_and_pause, source);
  CHECK_EQ(pthread_cancel(thread), 0);
  usleep(20'000);
  closed.open();
  void *result = nullptr;
  CHECK_EQ(pthread_join(thread, &result), 0);
  CHECK(result == PTHREAD_CANCELED && has_returned);
  CHECK(IS_A_READ(cudaMemcpy(pageable, source, 4, kDown)));
}

TEST_WITH(ISOLATED, at_exit_another_threads_read_is_handed_to_the_driver_before_cuda_shuts_down) {
  static const Gate *closed;
  // It is registered before the swap's own handler, and so runs after that.
  atexit([] {
    CHECK_EQ(counters().reads_abandoned, 1);
    closed->open();
    while (!has_returned) usleep(1000);
  });
  uint32_t *source = new_words(7);
  closed = new Gate(nullptr);
  pthread_detach(start_a_long_read(read_and_pause, source));
}

TEST_WITH(ON_STANDIN | ISOLATED, a_destroyed_context_is_never_passed_to_the_driver) {
  static uint64_t calls;
  atexit([] { CHECK_EQ(standin()->calls(nullptr), calls); });
  CUcontext context;
  void *source;
  GPU_CHECK(cu.CtxCreate(&context, 0, 0));
  GPU_CHECK(cu.MemAlloc(&source, 4));
  CHECK(is_a_read([&] { GPU_CHECK(cu.MemcpyDtoH(pageable, source, 4)); }));
  GPU_CHECK(cu.CtxDestroy(context));
  source = new_words(7);
  CHECK(IS_A_READ(cudaMemcpy(pageable, source, 4, kDown)));
  calls = standin()->calls(nullptr);
}

}  // namespace
