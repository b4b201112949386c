// A worker takes none of the host's signals, and a fault in an op still reaches the host's handler.
#include <signal.h>

#include "child.h"
#include "fixture.h"

static int32_t save_mask(const fvm_op_call *call) { return pthread_sigmask(SIG_BLOCK, NULL, *(sigset_t **)call->args); }

WORKER_TEST(a_worker_blocks_all_but_faults_and_its_maker_keeps_its_mask) {
  sigset_t of_worker, own, *address = &of_worker;
  CHECK_OK(fvm_submit(stream, OP(.run = save_mask, .args = &address, .args_size = sizeof address)));
  CHECK_OK(fvm_stream_synchronize(stream));
  pthread_sigmask(SIG_BLOCK, NULL, &own);
  const int of_host[] = {SIGTERM, SIGINT, SIGHUP, SIGALRM, SIGCHLD, SIGUSR1, SIGRTMIN};
  const int faults[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP};
  for (size_t i = 0; i < COUNT(of_host); i++) CHECK(sigismember(&of_worker, of_host[i]));
  for (size_t i = 0; i < COUNT(faults); i++) CHECK(!sigismember(&of_worker, faults[i]));
  CHECK(!sigismember(&own, SIGTERM));
}

VM_TEST_WITH(ON_CPU | ISOLATED, the_host_collects_a_signal_that_it_blocked_after_making_a_stream) {
  if (test_is_sanitized()) test_skip("a sanitizer has a thread of its own");
  CHECK_WORD(new_word(stream, 1), 1);
  sigset_t term;
  sigemptyset(&term), sigaddset(&term, SIGTERM);
  pthread_sigmask(SIG_BLOCK, &term, NULL);
  kill(getpid(), SIGTERM);
  CHECK_WORD(new_word(stream, 2), 2);
  int taken = 0;
  CHECK_EQ(sigwait(&term, &taken), 0);
  CHECK_EQ(taken, SIGTERM);
}

static void leave_happily(int signal) { _exit(signal != SIGSEGV); }

static int32_t store_through(const fvm_op_call *call) { return **(volatile int32_t **)call->args = 1; }

static void fault_in_an_op(void) {
  signal(SIGSEGV, leave_happily);
  fixture_start();
  const char *read_only = "constant";
  CHECK_OK(fvm_submit(stream, OP(.run = store_through, .args = &read_only, .args_size = sizeof read_only)));
  fvm_stream_synchronize(stream);
  FAIL("the op did not fault");
}

TEST_WITH(ON_CPU | ISOLATED, a_fault_in_an_op_reaches_the_hosts_handler) {
  if (test_is_sanitized()) test_skip("a sanitizer reports the fault itself");
  in_child(fault_in_an_op);
}
