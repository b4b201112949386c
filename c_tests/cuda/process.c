// Threads that come and go, fork, and exit, around a live driver.
#include <sys/wait.h>

#include "fixture.h"

static void read_one(void *word) { CHECK_EQ(read_word(NULL, word, NULL), 1); }

TEST_WITH(ON_CUDA | ISOLATED, ten_thousand_short_threads_share_a_few_slots) {
  uint32_t *word = new_word(1);
  pthread_t threads[8];
  for (size_t started = 0; started < test_rounds(10000); started += COUNT(threads)) {
    for (size_t i = 0; i < COUNT(threads); i++) threads[i] = spawn(read_one, word);
    for (size_t i = 0; i < COUNT(threads); i++) join(threads[i]);
  }
  CHECK_LE(counters().pinned_bytes, 512 * 512);
  if (standin()) CHECK_LE(standin()->stats().events, 768);
}

static uint64_t calls_before_exit;

static void read_and_count_calls(void *word) {
  for (int i = 0; i < 3; i++) read_one(word);
  calls_before_exit = standin()->calls(NULL);
}

TEST_WITH(ON_STANDIN | ISOLATED, a_threads_exit_calls_no_driver_function) {
  join(spawn(read_and_count_calls, new_word(1)));
  CHECK_EQ(standin()->calls(NULL), calls_before_exit);
}

typedef struct {
  pthread_key_t key;
  uint32_t *word;
  fvm_tensor *tensor;
  bool reads_before_exit;
  int destructor_runs;
} exiting_thread;

// Arms itself again, so that it also runs after every destructor of fvm's.
static void read_in_destructor(void *argument) {
  exiting_thread *thread = argument;
  read_one(thread->word);
  CHECK_EQ(item(thread->tensor), 1);
  if (++thread->destructor_runs < 2) pthread_setspecific(thread->key, thread);
}

static void exit_with_a_destructor(void *argument) {
  exiting_thread *thread = argument;
  if (thread->reads_before_exit) read_one(thread->word);
  pthread_setspecific(thread->key, thread);
}

TEST_WITH(ON_CUDA, a_thread_reads_the_device_from_a_destructor) {
  fvm_vm *vm = new_vm();
  fvm_stream *stream = vm_stream(vm, test_device);
  exiting_thread thread = {.word = new_word(1)};
  thread.tensor = wrap_word(stream, thread.word);
  CHECK_EQ(pthread_key_create(&thread.key, read_in_destructor), 0);
  for (int warm = 0; warm <= 1; warm++) {
    thread.reads_before_exit = warm;
    thread.destructor_runs = 0;
    join(spawn(exit_with_a_destructor, &thread));
    CHECK_EQ(thread.destructor_runs, 2);
  }
  END_VM(vm, stream, thread.tensor);
}

// One of each kind of handle, with reads and ops behind a kernel of `delay_ns`.
static struct {
  uint32_t *word;
  fvm_pending *pending;
  fvm_vm *vm;
  fvm_stream *stream;
  fvm_tensor *tensor;
} live;

static void make_live_handles(uint64_t delay_ns) {
  live.word = new_word(1);
  read_one(live.word);
  live.vm = new_vm();
  live.stream = vm_stream(live.vm, test_device);
  live.tensor = new_scalar(live.stream);
  CHECK_OK(submit_store(live.stream, live.tensor, 2, delay_ns));
  store(NULL, live.word, 1, delay_ns);
  live.pending = start_word(NULL, live.word, NULL);
}

static fvm_status release_live_handles(void) {
  fvm_pending_release(live.pending);
  fvm_tensor_release(live.tensor);
  fvm_stream_release(live.stream);
  return fvm_vm_destroy(live.vm);
}

static void check_live_handles_give(fvm_status status) {
  uint32_t out = UNTOUCHED;
  CHECK_ERROR(fvm_read(test_device, NULL, live.word, 4, &out), status, "");
  CHECK_ERROR(fvm_prepare(test_device), status, "");
  CHECK_ERROR(fvm_pending_test(live.pending, &(bool){false}), status, "");
  CHECK_ERROR(fvm_pending_wait(live.pending, NULL, (void *[]){&out}), status, "");
  CHECK_ERROR(fvm_tensor_item(live.tensor, WORD, NULL, &out), status, "");
  CHECK_ERROR(fvm_stream_synchronize(live.stream), status, "");
  CHECK_EQ(out, UNTOUCHED);
}

TEST_WITH(ON_CUDA, a_forked_child_leaves_the_parents_driver_alone) {
  if (test_kernels_are_serial()) test_skip("compute-sanitizer has threads that a child would lack");
  make_live_handles(20 * MILLISECOND);
  const pid_t child = fork();
  if (child == 0) {
    alarm(20);
    const uint64_t calls = standin() ? standin()->calls(NULL) : 0;
    check_live_handles_give(FVM_ERR_FORKED);
    CHECK_ERROR(release_live_handles(), FVM_ERR_FORKED, "");
    fvm_stream *stream;
    CHECK_ERROR(fvm_stream_create(new_vm(), test_device, NULL, &stream), FVM_ERR_FORKED, "");
    if (standin()) CHECK_EQ(standin()->calls(NULL), calls);
    _exit(0);
  }
  int status;
  CHECK_EQ(waitpid(child, &status, 0), child);
  CHECK_EQ(status, 0);
  CHECK_EQ(wait_word(live.pending), 1);
  CHECK_EQ(item(live.tensor), 2);
  CHECK_OK(release_live_handles());
}

TEST_WITH(ON_STANDIN | ISOLATED | BOTH_STREAM_KINDS, handles_outlive_a_driver_that_has_shut_down) {
  make_live_handles(5 * MILLISECOND);
  CHECK_OK(fvm_stream_flush(live.stream));
  standin()->shut_down();
  check_live_handles_give(FVM_ERR_DEVICE);
  CHECK(is_ok_or_device_error(release_live_handles()));
}

// Whether the driver still works by now is its own business, but a value that comes must be right.
static void read_and_release_at_exit(void) {
  uint32_t out;
  if (!live.vm) return;
  if (fvm_read(test_device, NULL, live.word, 4, &out) == FVM_OK) CHECK_EQ(out, 1);
  if (fvm_tensor_item(live.tensor, WORD, NULL, &out) == FVM_OK) CHECK_EQ(out, 2);
  CHECK(is_ok_or_device_error(release_live_handles()));
}

TEST_WITH(ON_CUDA | UNOPENED, an_exit_handler_that_runs_after_the_drivers_may_still_call_fvm) {
  if (test_kernels_are_serial()) test_skip("compute-sanitizer shuts down at exit too");
  atexit(read_and_release_at_exit);
  test_open_device();
  make_live_handles(5 * MILLISECOND);
  if (standin()) atexit(standin()->shut_down);
  CHECK_OK(fvm_stream_flush(live.stream));
}

// The harness calls exit next, and fails the case on a crash or a hang.
TEST_WITH(ON_CUDA | ISOLATED, the_process_exits_while_a_worker_is_launching) {
  if (test_kernels_are_serial()) test_skip("compute-sanitizer shuts down at exit too");
  make_live_handles(20 * MILLISECOND);
  for (int i = 0; i < 1000; i++) CHECK_OK(submit_store(live.stream, live.tensor, 2, 100 * MICROSECOND));
}
