// Signals. A handler never waits for a sync that was put off, and all other code does.
#include <dlfcn.h>
#include <setjmp.h>
#include <signal.h>

#include "../blas_thread.hpp"
#include "gpu.h"
#include "lazy.hpp"

namespace {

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
GIVING_UP(so_does_one_that_first_unblocks_its_own_signal, 0, {
  signal(SIGTERM, [](int) { block_only(0), _exit(time(nullptr) == 0); });
  raise(SIGTERM);
})
GIVING_UP(so_does_one_that_also_jumps_within_itself, 0, {
  signal(SIGTERM, [](int) {
    sigjmp_buf back;
    block_only(0);
    if (!sigsetjmp(back, 1)) siglongjmp(back, 1);
    _exit(time(nullptr) == 0);
  });
  raise(SIGTERM);
})
TEST_WITH(ON_STANDIN | UNOPENED, so_does_one_that_unblocks_the_only_signal_that_the_program_had_left_open) {
  sigset_t others;
  sigfillset(&others);
  sigdelset(&others, SIGTERM);
  sigdelset(&others, SIGALRM);  // The harness ends a case that hangs.
  sigprocmask(SIG_SETMASK, &others, nullptr);
  check_that_it_ends(0, [] {
    signal(SIGTERM, [](int) { block_only(0), _exit(time(nullptr) == 0); });
    raise(SIGTERM);
  });
}

LAZY_TEST(a_clock_waits_again_once_such_a_handler_has_returned) {
  Program program;
  signal(SIGUSR1, [](int) { block_only(0); });
  check_that_it_waits(program, "a clock", [] { raise(SIGUSR1), time(nullptr); });
}

LAZY_TEST(a_clock_waits_on_a_thread_that_has_blocked_a_signal_without_a_handler) {
  Program program;
  block_only(SIGUSR1);
  check_that_it_waits(program, "a clock", [] { time(nullptr); });
}

LAZY_TEST(a_clock_waits_on_a_thread_that_has_blocked_a_signal_with_a_handler) {
  Program program;
  block_a_handled_signal();
  check_that_it_waits(program, "a clock", [] { time(nullptr); });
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

// The swap cannot see calls of `signal`, which this program imports.
LAZY_TEST(a_jump_target_ends_them_if_the_program_could_install_a_handler_unseen) {
  check_that_it_ends_lazy_syncs(set_a_jump_target);
}

TEST_WITH(ON_STANDIN | ISOLATED, a_jump_target_of_the_drivers_does_not) {
  Program program;
  reinterpret_cast<void (*)()>(driver_symbol("standin_load_privately"))();
  program.produce_lazily();
}

TEST_WITH(ON_STANDIN | ISOLATED, a_library_that_imports_sigset_ends_lazy_syncs) {
  check_that_it_ends_lazy_syncs([] { load_mock("libsigset_plugin.so"); });
}

}  // namespace
