// A program that uses `setjmp` or coroutines keeps its lazy syncs while it has no signal handler. These cases are a
// program of their own, since it must not import `signal`.
#include <ucontext.h>

#include "lazy.hpp"

namespace {

void handle(int number) {
  struct sigaction action = {};
  action.sa_handler = [](int) {};
  CHECK_EQ(sigaction(number, &action, nullptr), 0);
}

LAZY_TEST(a_clock_waits_after_a_jump_has_blocked_a_signal_again) {
  static sigjmp_buf back;
  Program program;
  block_only(SIGUSR1);
  if (!sigsetjmp(back, 1)) {
    block_only(0);
    program.produce_lazily();
    siglongjmp(back, 1);
  }
  time(nullptr);
  CHECK(program.may_have_ended());
}

LAZY_TEST(a_clock_waits_after_the_end_of_a_coroutine_has_blocked_a_signal_again) {
  static Program program;
  static char stack[1 << 20];
  ucontext_t caller, coroutine;
  getcontext(&coroutine);
  coroutine.uc_stack = {stack, 0, sizeof stack};
  coroutine.uc_link = &caller;
  makecontext(&coroutine, [] { program.produce_lazily(); }, 0);
  block_only(SIGUSR1);
  swapcontext(&caller, &coroutine);
  time(nullptr);
  CHECK(program.may_have_ended());
}

LAZY_TEST(a_jump_target_ends_lazy_syncs_if_there_is_a_handler) {
  handle(SIGUSR1);
  check_that_it_ends_lazy_syncs(set_a_jump_target);
}

LAZY_TEST(a_handler_ends_them_if_there_is_a_jump_target) {
  set_a_jump_target();
  check_that_it_ends_lazy_syncs([] { handle(SIGUSR1); });
}

LAZY_TEST(so_does_a_crash_handler) {
  set_a_jump_target();
  check_that_it_ends_lazy_syncs([] { handle(SIGABRT); });
}

}  // namespace
