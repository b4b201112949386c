// Threads and exits. A sync that was put off must not keep a process from giving up on a kernel.
#include <signal.h>

#include <atomic>
#include <future>
#include <thread>

#include "../blas_thread.hpp"
#include "lazy.hpp"

namespace {

GIVING_UP(an_exit_that_fails_anyway_does_not_wait, 124, _exit(124))
GIVING_UP(neither_does_one_with_handlers, 124, exit(124))
TEST_WITH(ON_STANDIN | UNOPENED, a_librarys_watchdog_reads_its_clock_and_ends_the_process) {
  BlasThread::skip_if_hidden();
  BlasThread::load();
  check_that_it_ends(0, [] { BlasThread([] { _exit(time(nullptr) == 0); }); });
}

LAZY_TEST(a_thread_starts_only_after_the_kernel_even_if_signals_are_blocked_for_it) {
  Program program;
  signal(SIGUSR1, [](int) {});
  check_that_it_waits(program, "the start of a thread", [] {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, nullptr);
    join(spawn([](void *) {}, nullptr));
  });
}

LAZY_TEST(another_threads_timer_includes_the_kernel) {
  Program program;
  program.produce_lazily();
  std::promise<void> synced;
  std::thread timer([&] {
    synced.get_future().wait();
    CHECK(program.may_have_ended());
  });
  program.settle();
  program.produce(program.result);
  synced.set_value();
  timer.join();
}

TEST_WITH(ON_STANDIN | ISOLATED, a_synced_kernel_may_wait_for_another_thread) {
  Program program;
  MUST(store(program.first, program.other, 0));
  program.settle();
  const uint64_t waits = program.driver_waits();
  std::atomic<bool> has_synced = false;
  std::thread opener([&] {
    AWAIT(has_synced || program.driver_waits() > waits);
    MUST(store(program.second, program.other, 1));
    MUST(cudaStreamSynchronize(program.second));
  });
  MUST(launch(KERNEL(gate), 1, program.first, program.other));
  program.sync(Sync::stream);
  has_synced = true;
  opener.join();
}

// Such a library may use the driver's private tables, so it need not import anything.
TEST_WITH(ON_STANDIN | ISOLATED, a_library_such_as_the_video_encoder_ends_lazy_syncs) {
  Program program;
  program.produce_lazily();
  load_mock("libnvidia-encode.so");
  program.store_slowly(program.first, program.result);
  CHECK(!program.is_put_off(Sync::stream));
}

}  // namespace
