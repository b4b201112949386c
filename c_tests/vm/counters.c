// The counters show that each part of the fast path is really taken.
// Where a busy machine can spoil an observation, it is retried: the slow design would never make it.
#include "fixture.h"

enum { READS = 200, ATTEMPTS = 2000 };

#define CHECK_SOMETIMES(observation) \
  for (int attempt = 0; !(observation); attempt++) CHECK_LE(attempt, ATTEMPTS)

static void read_with(fvm_tensor *x, const fvm_read_options *options) {
  CHECK_OK(fvm_tensor_item(x, U32, options, &(uint32_t){0}));
}

VM_TEST(a_ready_value_is_read_by_the_caller_alone) {
  fvm_tensor *x = ready_word(stream, 1);
  fvm_counters before = counters();
  for (int i = 0; i < READS; i++) CHECK_WORD(x, 1);
  CHECK_EQ(GROWTH(before, reads_host), test_backend == ON_CPU ? READS : 0);
  CHECK_EQ(GROWTH(before, reads_polled) + GROWTH(before, reads_synced), test_backend == ON_CPU ? 0 : READS);
  CHECK_EQ(GROWTH(before, reads_queued), 0);
  // The worker may be late to count that it woke this thread from the set-up.
  CHECK_LE(GROWTH(before, wake_ups), 1);
}

WORKER_TEST(a_read_of_a_write_that_is_not_launched_is_queued) {
  fvm_tensor *x = ready_word(stream, 1);
  fvm_pending *pending = NULL;
  gate *slow = new_gate();
  RUN(stream, .out = x, .launch_gate = slow);
  fvm_counters before = counters();
  CHECK_OK(fvm_tensor_item_start(&x, NULL, 1, NULL, &pending));
  open_gate(slow);
  CHECK_OK(fvm_stream_flush(stream));
  CHECK_EQ(GROWTH(before, reads_queued), 1);
  fvm_pending_release(pending);
}

VM_TEST(a_thread_reuses_its_read_instruction_and_its_slots) {
  fvm_tensor *x = new_word(stream, 0);
  fvm_counters before = {0};
  for (uint32_t i = 0; i < 2 * READS; i++) {
    if (i == READS) before = counters();
    RUN(stream, .out = x, .plus = i);
    CHECK_WORD(x, i);
  }
  CHECK_LE(GROWTH(before, read_instructions), 2);
  CHECK_EQ(GROWTH(before, pinned_bytes), 0);
}

static bool is_polled(fvm_tensor *x) {
  fvm_counters before = counters();
  read_with(x, OPTIONS(.route = FVM_ROUTE_POLL));
  return GROWTH(before, reads_polled) == 1;
}

VM_TEST_WITH(ON_CUDA | BOTH_STREAM_KINDS, a_read_polls_a_pinned_slot_unless_the_route_is_sync) {
  fvm_tensor *x = ready_word(stream, 1);
  CHECK_SOMETIMES(is_polled(x));
  fvm_counters before = counters();
  CHECK_GE(before.pinned_bytes, 512);
  for (int i = 0; i < 20; i++) read_with(x, OPTIONS(.route = FVM_ROUTE_SYNC));
  CHECK_EQ(GROWTH(before, reads_synced), 20);
  CHECK_EQ(GROWTH(before, reads_polled), 0);
}

// Whether a read sleeps within its first 100 microseconds, with `ahead` ops before it.
static bool sleeps_early(int ahead, uint32_t policy) {
  fvm_tensor *x = ready_word(stream, 1);
  gate *slow = new_gate();
  RUN(stream, .out = x, .launch_gate = slow);
  for (int i = 1; i < ahead; i++) RUN(stream, .out = x);
  fvm_counters before = counters();
  CHECK_ITEM_ERROR(x, OPTIONS(.policy = policy, .timeout_ns = 100 * MICROSECOND), FVM_ERR_TIMEOUT, "");
  bool slept = GROWTH(before, sleeps) > 0;
  open_gate(slow);
  return slept;
}

WORKER_TEST(a_reader_spins_behind_two_ops_and_blocks_behind_three) {
  CHECK_SOMETIMES(!sleeps_early(2, FVM_WAIT_ADAPTIVE));
  CHECK_SOMETIMES(sleeps_early(3, FVM_WAIT_ADAPTIVE));
  CHECK_SOMETIMES(sleeps_early(1, FVM_WAIT_BLOCK));
  CHECK(!sleeps_early(10, FVM_WAIT_SPIN));
}

static bool sleeps_in_a_long_wait(uint32_t policy) {
  fvm_tensor *x = new_word(stream, 1);
  gate *slow = new_gate();
  RUN(stream, .out = x, .gate = slow);
  fvm_counters before = counters();
  open_soon(slow);
  read_with(x, OPTIONS(.policy = policy));
  return GROWTH(before, sleeps) > 0;
}

ASYNC_TEST(only_the_spin_policy_spins_through_a_long_wait) {
  CHECK_SOMETIMES(sleeps_in_a_long_wait(FVM_WAIT_ADAPTIVE));
  CHECK(!sleeps_in_a_long_wait(FVM_WAIT_SPIN));
}

WORKER_TEST(a_worker_that_is_online_needs_no_wake_up) {
  restart_vm(VM_OPTIONS(.defaults = OPTIONS(.policy = FVM_WAIT_SPIN), .worker_online_ns = FVM_DURATION_FOREVER));
  fvm_tensor *x = ready_word(stream, 0);
  fvm_counters before = counters();
  for (uint32_t i = 0; i < 5; i++) {
    sleep_for(MILLISECOND);
    RUN(stream, .out = x, .plus = i);
    CHECK_WORD(x, i);
  }
  CHECK_EQ(GROWTH(before, worker_sleeps), 0);
  CHECK_EQ(GROWTH(before, wake_ups), 0);
}

static bool worker_is_woken(void) {
  fvm_counters before = counters();
  RUN(stream, .name = "wake up");
  AWAIT(GROWTH(before, worker_sleeps) > 0);
  return GROWTH(before, wake_ups) > 0;
}

WORKER_TEST(a_worker_sleeps_when_its_time_online_is_over) {
  CHECK_SOMETIMES(worker_is_woken());
  restart_vm(VM_OPTIONS(.worker_online_ns = FVM_DURATION_ZERO));
  CHECK_SOMETIMES(worker_is_woken());
}

static void read_ten_times(void *x) {
  for (int i = 0; i < 10; i++) CHECK_WORD(x, 1);
}

VM_TEST_WITH(ON_CPU, the_counts_of_a_thread_outlive_it) {
  fvm_tensor *x = ready_word(stream, 1);
  fvm_counters before = counters();
  join(spawn(read_ten_times, x));
  CHECK_EQ(GROWTH(before, reads_host), 10);
}
