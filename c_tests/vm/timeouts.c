// Every wait ends, a timeout says what it was waiting for, and everything works afterwards.
#include "fixture.h"

// For waits that take no options. These must be the only waits, since any other could time out on a busy machine.
static void restart_impatient(void) {
  test_skip_if_kernels_are_serial(fixture_stop);
  restart_vm(VM_OPTIONS(.defaults = OPTIONS(.timeout_ns = 20 * MILLISECOND)));
}

ASYNC_TEST(a_timeout_names_the_stream_and_the_op_and_counts_those_behind_it) {
  fvm_tensor *x = ready_word(stream, 1);
  gate *slow = new_gate();
  RUN(stream, .name = "all_reduce", .gate = slow);
  for (int i = 0; i < 11; i++) RUN(stream, .name = "innocent", .out = x);
  await_arrival(slow);
  if (test_backend != ON_CPU) CHECK_OK(fvm_stream_flush(stream));
  CHECK_ITEM_ERROR(x, OPTIONS(.timeout_ns = 100 * MILLISECOND), FVM_ERR_TIMEOUT, "stream 'main'");

  double seconds = -1;
  int behind = -1;
  CHECK_MESSAGE("op 'all_reduce' has run for ");
  CHECK_EQ(sscanf(strstr(fvm_last_error(), "has run for"), "has run for %lf s, with %d waiting", &seconds, &behind), 2);
  CHECK(seconds >= 0.09);
  // The read itself may be queued too.
  CHECK(behind == 11 || behind == 12);
}

ASYNC_TEST(a_timeout_names_the_op_that_is_stuck_on_another_stream) {
  fvm_stream *other = new_stream_with(test_device, STREAM_OPTIONS(.name = "other", .flags = test_stream_flags));
  fvm_tensor *x = ready_word(stream, 1);
  gate *slow = new_gate();
  RUN(other, .name = "all_reduce", .out = x, .gate = slow);
  await_arrival(slow);
  CHECK_ITEM_ERROR(x, BRIEFLY, FVM_ERR_TIMEOUT, "stream 'other'");
  CHECK_MESSAGE("all_reduce");
}

ASYNC_TEST(every_kind_of_read_times_out_and_never_writes_late) {
  fvm_tensor *x = new_range(stream, 0, 256), *first = new_element(x, 0), *strided = new_view(x, 1, DIMS(2), DIMS(2), 0);
  uint32_t outs[256] = {0}, zeros[256] = {0};
  gate *slow = new_gate();
  RUN(stream, .out = x, .plus = 7, .gate = slow);
  const fvm_read_options *options[] = {BRIEFLY, OPTIONS(.timeout_ns = FVM_DURATION_ZERO),
                                       OPTIONS(.timeout_ns = 1, .route = FVM_ROUTE_SYNC),
                                       OPTIONS(.timeout_ns = MILLISECOND, .policy = FVM_WAIT_SPIN),
                                       OPTIONS(.timeout_ns = MILLISECOND, .policy = FVM_WAIT_BLOCK)};
  fvm_counters before = counters();
  for (size_t i = 0; i < COUNT(options); i++) {
    CHECK_ERROR(fvm_tensor_item(first, U32, options[i], outs), FVM_ERR_TIMEOUT, "");
    CHECK_ERROR(fvm_tensor_read(x, sizeof outs, options[i], outs), FVM_ERR_TIMEOUT, "");
    CHECK_ERROR(fvm_tensor_item_many(TENSORS(first, first), NULL, 2, options[i], OUTS(&outs[0], &outs[1])),
                FVM_ERR_TIMEOUT, "");
    CHECK_ERROR(fvm_tensor_read(strided, 8, options[i], outs), FVM_ERR_TIMEOUT, "");
  }
  if (test_backend != ON_CPU) CHECK_GE(GROWTH(before, reads_abandoned), 1);
  RUN(stream, .out = x, .plus = 8);
  open_gate(slow);
  CHECK_WORD(first, 8);
  CHECK_OK(destroy_vm());
  CHECK(!memcmp(outs, zeros, sizeof outs));
}

// The abandoned copy lands while this thread waits for another value. Sharing a slot would give it the wrong one.
ASYNC_TEST(a_late_copy_does_not_answer_the_next_read) {
  fvm_stream *other = new_stream(test_device, test_stream_flags);
  fvm_tensor *late = new_word(stream, 0), *next = new_word(other, 0);
  for (int reads = 1; reads <= 3; reads++) {
    gate *first = new_gate(), *second = new_gate();
    RUN(stream, .out = late, .plus = 111, .gate = first);
    RUN(other, .out = next, .plus = 222, .gate = second);
    for (int i = 0; i < reads; i++) CHECK_BLOCKED(late);
    open_soon(first);
    CHECK_ITEM_ERROR(next, OPTIONS(.timeout_ns = 15 * MILLISECOND), FVM_ERR_TIMEOUT, "");
    open_gate(second);
    CHECK_WORD(next, 222);
    CHECK_WORD(late, 111);
  }
}

// As when a host polls with a short timeout.
ASYNC_TEST(reads_that_timed_out_hold_up_no_unrelated_work) {
  fvm_tensor *late = ready_word(stream, 0), *other = ready_word(stream, 1);
  RUN(new_stream(test_device, 0), .out = late, .gate = new_gate());
  for (int i = 0; i < 10; i++) CHECK_BLOCKED(late);
  CHECK_WORD(other, 1);
  RUN(stream, .out = other, .plus = 2);
  CHECK_WORD(other, 2);
}

ASYNC_TEST(a_timeout_of_zero_takes_a_value_that_is_there) {
  fvm_pending *pending = NULL;
  uint32_t word = 0;
  CHECK_OK(fvm_tensor_item_start(TENSORS(new_word(stream, 5)), NULL, 1, NULL, &pending));
  for (bool ready = false; !ready; sleep_for(100 * MICROSECOND)) CHECK_OK(fvm_pending_test(pending, &ready));
  CHECK_OK(fvm_pending_wait(pending, OPTIONS(.timeout_ns = FVM_DURATION_ZERO), OUTS(&word)));
  CHECK_EQ(word, 5);
  fvm_pending_release(pending);
}

enum { STEPS = 12 };

// A chain of ops that finish one at a time. Each has a gate, and a pending read that shows when the op has finished.
typedef struct {
  gate *gates[STEPS];
  fvm_pending *finished[STEPS];
  int next;
} staircase;

// The last op writes `x`.
static void build_stairs(staircase *stairs, fvm_stream *slow, fvm_tensor *x) {
  fvm_tensor *outs[STEPS];
  for (int i = 0; i < STEPS; i++) outs[i] = ready_word(slow, 0);
  for (int i = 0; i < STEPS; i++) {
    RUN(slow, .out = outs[i], .gate = stairs->gates[i] = new_gate());
    CHECK_OK(fvm_tensor_item_start(&outs[i], NULL, 1, NULL, &stairs->finished[i]));
  }
  RUN(slow, .writes = x, .gate = new_gate());
}

// A cancel check that lets one op finish, and cancels once all have. It is called about every 10 ms, so the wait lasts
// twice its timeout. The time that it takes itself counts for an eighth of the timeout at most, however long that is.
static bool take_a_step(void *context) {
  staircase *stairs = context;
  open_gate(stairs->gates[stairs->next]);
  bool ready = false;
  AWAIT(fvm_pending_test(stairs->finished[stairs->next], &ready) != FVM_OK || ready);
  fvm_pending_release(stairs->finished[stairs->next]);
  return ++stairs->next == STEPS;
}

#define CLIMBING(stairs) OPTIONS(.timeout_ns = 60 * MILLISECOND, .cancelled = take_a_step, .context = &(stairs))

ASYNC_TEST(a_timeout_counts_from_the_last_progress) {
  fvm_stream *producers[] = {stream, new_stream(test_device, test_stream_flags)};
  for (size_t i = 0; i < COUNT(producers); i++) {
    staircase stairs = {0};
    fvm_tensor *x = ready_word(stream, 0);
    build_stairs(&stairs, producers[i], x);
    RUN(stream, .out = x);
    CHECK_ITEM_ERROR(x, CLIMBING(stairs), FVM_ERR_CANCELLED, "");
    open_all_gates();
  }
}

static atomic_bool is_waiting;

static bool note_waiting(void *unused) {
  (void)unused;
  is_waiting = true;
  return false;
}

static void wait_first(void *pending) {
  CHECK_OK(fvm_pending_wait(pending, OPTIONS(.cancelled = note_waiting), OUTS(&(uint32_t){0})));
}

WORKER_TEST(a_second_waiter_for_one_pending_read_sees_its_progress_too) {
  staircase stairs = {0};
  fvm_pending *pending;
  fvm_tensor *x = ready_word(stream, 0);
  build_stairs(&stairs, stream, x);
  CHECK_OK(fvm_tensor_item_start(&x, NULL, 1, NULL, &pending));
  is_waiting = false;
  pthread_t first = spawn(wait_first, pending);
  AWAIT(is_waiting);
  CHECK_ERROR(fvm_pending_wait(pending, CLIMBING(stairs), OUTS(&(uint32_t){0})), FVM_ERR_CANCELLED, "");
  open_all_gates();
  join(first);
  fvm_pending_release(pending);
}

static bool keep_busy(void *busy) {
  RUN(busy, .name = "unrelated");
  return false;
}

ASYNC_TEST(progress_of_an_unrelated_stream_does_not_put_a_timeout_off) {
  fvm_tensor *x = new_word(stream, 0);
  RUN(stream, .out = x, .gate = new_gate());
  const fvm_read_options *options =
      OPTIONS(.timeout_ns = 50 * MILLISECOND, .cancelled = keep_busy, .context = new_stream(test_device, 0));
  CHECK_ITEM_ERROR(x, options, FVM_ERR_TIMEOUT, "stream 'main'");
}

WORKER_TEST(submit_flush_and_synchronize_time_out_and_work_afterwards) {
  restart_impatient();
  fvm_stream *bounded = new_stream_with(test_device, STREAM_OPTIONS(.name = "bounded", .queue_capacity = 1));
  atomic_int runs = 0;
  gate *slow = new_gate();
  RUN(bounded, .name = "stuck", .launch_gate = slow);
  await_arrival(slow);
  RUN(bounded, .runs = &runs);
  CHECK_ERROR(TRY_RUN(bounded, .runs = &runs), FVM_ERR_TIMEOUT, "stream 'bounded': op 'stuck'");
  CHECK_ERROR(fvm_stream_flush(bounded), FVM_ERR_TIMEOUT, "stream 'bounded': op 'stuck'");
  CHECK_ERROR(fvm_stream_synchronize(bounded), FVM_ERR_TIMEOUT, "stream 'bounded': op 'stuck'");
  open_gate(slow);
  CHECK_OK_IN_THE_END(fvm_stream_synchronize(bounded));
  CHECK_EQ(runs, 1);
  destroy_vm();
}

WORKER_TEST(an_inline_op_that_times_out_never_runs_and_leaves_no_trace) {
  restart_impatient();
  fvm_stream *host = new_stream(CPU, FVM_STREAM_INLINE);
  fvm_tensor *x = new_tensor(stream, U32, 0, NULL), *y = new_word(host, 1);
  atomic_int runs = 0;
  gate *slow = new_gate();
  RUN(stream, .name = "stuck", .out = x, .gate = slow);
  CHECK_ERROR(TRY_RUN(host, .out = y, .plus = 2, .reads = x, .runs = &runs), FVM_ERR_TIMEOUT, "stream 'main'");
  RUN(host, .out = y, .a = y, .plus = 10);
  CHECK_WORD(y, 11);
  open_gate(slow);
  CHECK_OK(fvm_stream_synchronize(host));
  destroy_vm();
  CHECK_EQ(runs, 0);
}

// The worker waits for the producer for as long as it takes: nobody is there to be told of a timeout.
WORKER_TEST(a_queued_op_outlasts_the_timeout) {
  restart_impatient();
  fvm_stream *consumer = new_stream(CPU, 0);
  fvm_tensor *x = new_tensor(stream, U32, 0, NULL), *y = new_tensor(consumer, U32, 0, NULL);
  gate *slow = new_gate();
  RUN(stream, .out = x, .gate = slow);
  RUN(consumer, .out = y, .plus = 2, .reads = x);
  CHECK_ITEM_ERROR(y, OPTIONS(.timeout_ns = 60 * MILLISECOND), FVM_ERR_TIMEOUT, "");
  open_gate(slow);
  uint32_t word = 0;
  CHECK_OK(fvm_tensor_item(y, U32, OPTIONS(.timeout_ns = FVM_DURATION_FOREVER), &word));
  CHECK_EQ(word, 2);
  destroy_vm();
}

static void count(void *deletions) { ++*(atomic_int *)deletions; }

VM_TEST_WITH(ISOLATED, destroy_gives_up_on_a_stuck_op_and_frees_nothing_that_it_uses) {
  restart_impatient();
  static atomic_int stuck_runs, later_runs, deletions;
  fvm_tensor *x = NULL;
  gate *slow = new_gate();
  CHECK_OK(fvm_tensor_wrap(stream, new_memory(&(uint32_t){1}, 4), U32, 0, NULL, NULL, count, &deletions, &x));
  CHECK_OK_IN_THE_END(fvm_stream_synchronize(stream));  // Or the timeout could name the wrap.
  RUN(stream, .name = "stuck", .writes = x, .launch_gate = slow, .runs = &stuck_runs);
  RUN(stream, .runs = &later_runs);
  await_arrival(slow);
  CHECK_ERROR(destroy_vm(), FVM_ERR_TIMEOUT, "op 'stuck'");
  CHECK_ITEM_ERROR(x, NULL, FVM_ERR_CLOSED, "");
  fvm_tensor_release(x);
  CHECK_EQ(deletions, 0);

  open_gate(slow);
  AWAIT(stuck_runs == 1);
  sleep_for(20 * MILLISECOND);
  CHECK_EQ(later_runs, 0);
  restart_vm(NULL);
  CHECK_WORD(new_word(stream, 3), 3);
}
