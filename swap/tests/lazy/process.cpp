// Threads, signals and exits. A sync that was put off must not keep a process from giving up on a kernel.
#include <setjmp.h>
#include <signal.h>
#include <sys/wait.h>

#include <atomic>
#include <future>
#include <thread>

#include "../blas_thread.hpp"
#include "lazy.hpp"

namespace {

// A kernel that never ends has had its sync put off, and then `give_up` ends the process with `status`.
void check_that_it_ends(int status, void (*give_up)()) {
  if (!Program::expects_lazy_syncs()) test_skip("without lazy syncs, the sync itself would never return");
  const pid_t child = fork();
  if (child == 0) {
    test_open_device();
    Program program;
    MUST(store(program.first, program.other, 0));
    program.settle();
    MUST(launch(KERNEL(gate), 1, program.first, program.other));
    program.sync_lazily();
    give_up();
    abort();
  }
  int actual = -1;
  CHECK_EQ(waitpid(child, &actual, 0), child);
  CHECK(WIFEXITED(actual));
  CHECK_EQ(WEXITSTATUS(actual), status);
}

// If the swap waited, the gate would fault after 20 seconds, and the status would be 1.
#define GIVING_UP(name, status, ...)                 \
  TEST_WITH(ON_STANDIN | UNOPENED, name) {           \
    check_that_it_ends(status, [] { __VA_ARGS__; }); \
  }

GIVING_UP(an_exit_that_fails_anyway_does_not_wait, 124, _exit(124))
GIVING_UP(neither_does_one_with_handlers, 124, exit(124))
TEST_WITH(ON_STANDIN | UNOPENED, a_librarys_watchdog_reads_its_clock_and_ends_the_process) {
  BlasThread::skip_if_hidden();
  BlasThread::load();
  check_that_it_ends(0, [] { BlasThread([] { _exit(time(nullptr) == 0); }); });
}
GIVING_UP(a_signal_handler_reads_a_clock_and_ends_the_process, 0, {
  signal(SIGTERM, [](int) { _exit(time(nullptr) == 0); });
  raise(SIGTERM);
})
GIVING_UP(so_does_one_that_has_restored_the_default_action, 0, {
  signal(SIGTERM, [](int number) { signal(number, SIG_DFL), _exit(time(nullptr) == 0); });
  raise(SIGTERM);
})
GIVING_UP(so_does_one_that_first_blocks_another_signal, 0, {
  signal(SIGTERM, [](int) { block_a_handled_signal(), _exit(time(nullptr) == 0); });
  raise(SIGTERM);
})

LAZY_TEST(a_clock_waits_on_a_thread_that_has_blocked_a_signal_without_a_handler) {
  Program program;
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGUSR1);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  check_that_it_waits(program, "a clock", [] { time(nullptr); });
}

LAZY_TEST(a_clock_waits_on_a_thread_that_has_blocked_a_signal_with_a_handler) {
  Program program;
  block_a_handled_signal();
  check_that_it_waits(program, "a clock", [] { time(nullptr); });
}

LAZY_TEST(a_clock_waits_after_a_jump_has_blocked_a_signal_again) {
  static sigjmp_buf back;
  Program program;
  sigset_t before;
  pthread_sigmask(SIG_BLOCK, nullptr, &before);
  block_a_handled_signal();
  if (!sigsetjmp(back, 1)) {
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
    program.produce_lazily();
    siglongjmp(back, 1);
  }
  time(nullptr);
  CHECK(program.may_have_ended());
}

LAZY_TEST(releasing_a_held_signal_waits) {
  // glibc has deprecated the declaration.
  const auto release = reinterpret_cast<int (*)(int)>(dlsym(RTLD_DEFAULT, "sigrelse"));
  Program program;
  block_a_handled_signal();
  check_that_it_waits(program, "sigrelse", [&] { release(SIGUSR1); });
}

void handle_without_blocking(int number) {
  struct sigaction action = {};
  action.sa_handler = [](int) {};
  action.sa_flags = SA_NODEFER;
  CHECK_EQ(sigaction(number, &action, nullptr), 0);
}

void check_that_it_ends_lazy_syncs(void (*install)()) {
  Program program;
  check_that_it_waits(program, "installing a handler", install);
  program.store_slowly(program.first, program.result);
  CHECK(!program.is_put_off(Sync::stream));
}

LAZY_TEST(a_handler_that_does_not_block_its_signal_ends_lazy_syncs) {
  check_that_it_ends_lazy_syncs([] { handle_without_blocking(SIGUSR1); });
}

// In strict ISO C, `signal` stands for this function.
LAZY_TEST(so_does_a_handler_from_strict_c) {
  check_that_it_ends_lazy_syncs([] { __sysv_signal(SIGUSR1, [](int) {}); });
}

LAZY_TEST(with_such_a_handler_lazy_syncs_do_not_start) {
  handle_without_blocking(SIGUSR1);
  Program program;
  program.store_slowly(program.first, program.result);
  CHECK(!program.is_put_off(Sync::stream));
}

LAZY_TEST(a_crash_handler_does_not_end_them) {
  Program program;
  handle_without_blocking(SIGSEGV);
  program.produce_lazily();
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
