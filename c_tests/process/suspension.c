// Time in which the job is stopped does not count towards a timeout.
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "fixture.h"

#define TIMEOUT (500 * MILLISECOND)

static gate *closed;
static atomic_bool resumed;

static void *stop_the_job(void *unused) {
  raise(SIGSTOP);
  resumed = true;
  return unused;
}

static void retake_nothing(void *unused, void *token) { (void)unused, (void)token; }

// The value comes only when the wait has looked at its deadline twice since the job was resumed.
static bool open_at_third_check(void *unused) {
  static int checks;
  if (resumed && ++checks == 3) open_gate(closed);
  return unused;
}

static void read_across_a_stop(void) {
  uint32_t word = 0;
  test_open_device();
  fixture_start();
  fvm_tensor *x = ready_word(stream, 1);
  RUN(stream, .out = x, .plus = 7, .gate = closed = new_gate());
  const fvm_read_options *options = OPTIONS(.timeout_ns = TIMEOUT, .release_lock = stop_the_job,
                                            .retake_lock = retake_nothing, .cancelled = open_at_third_check);
  CHECK_OK(fvm_tensor_item(x, U32, options, &word));
  CHECK_EQ(word, 7);
}

TEST_WITH(UNOPENED, a_read_gives_its_value_after_a_stop_that_was_longer_than_its_timeout) {
  test_skip_if_kernels_are_serial(NULL);  // A skip in the child would look like a child that never stopped.
  const pid_t child = fork();
  if (child == 0) {
    alarm(30);
    read_across_a_stop();
    _exit(0);
  }
  int status;
  CHECK_EQ(waitpid(child, &status, WUNTRACED), child);
  if (WIFEXITED(status) && WEXITSTATUS(status) != 0) _exit(WEXITSTATUS(status));  // It failed, or found no GPU.
  CHECK(WIFSTOPPED(status));
  sleep_for(2 * TIMEOUT);
  kill(child, SIGCONT);
  CHECK_EQ(waitpid(child, &status, 0), child);
  CHECK_EQ(status, 0);
}

static bool slowly_never(void *unused) {
  sleep_for(MILLISECOND);
  return unused;
}

// Each of its polls looks like a suspension.
TEST_WITH(ON_CPU, a_wait_whose_every_step_is_slow_still_times_out) {
  CHECK_ERROR(fvm_wait_until(slowly_never, NULL, OPTIONS(.timeout_ns = 4 * MILLISECOND)), FVM_ERR_TIMEOUT, "");
}
