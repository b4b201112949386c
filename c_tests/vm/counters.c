// The counters show that each part of the fast path is really taken.
#include "fixture.h"

enum { READS = 200 };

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

// The value arrives and its event does not, so only a read that polls can end.
VM_TEST_WITH(ON_STANDIN | BOTH_STREAM_KINDS, a_read_polls_a_pinned_slot) {
  fvm_tensor *x = ready_word(stream, 1);
  fvm_counters before = counters();
  standin()->hold_events(true);
  read_with(x, OPTIONS(.route = FVM_ROUTE_POLL));
  standin()->hold_events(false);
  CHECK_EQ(GROWTH(before, reads_polled), 1);
  CHECK_GE(counters().pinned_bytes, 512);
}

// A real device cannot be made to hold its events back, and now and then an event is seen before its value.
VM_TEST_WITH(ON_GPU | BOTH_STREAM_KINDS, reads_poll_a_pinned_slot_on_a_real_device_too) {
  fvm_tensor *x = ready_word(stream, 1);
  fvm_counters before = counters();
  for (int i = 0; i < READS; i++) read_with(x, OPTIONS(.route = FVM_ROUTE_POLL));
  CHECK_GE(GROWTH(before, reads_polled), 1);
  CHECK_GE(counters().pinned_bytes, 512);
}

VM_TEST_WITH(ON_CUDA | BOTH_STREAM_KINDS, a_read_by_the_sync_route_does_not_poll) {
  fvm_tensor *x = ready_word(stream, 1);
  fvm_counters before = counters();
  for (int i = 0; i < 20; i++) read_with(x, OPTIONS(.route = FVM_ROUTE_SYNC));
  CHECK_EQ(GROWTH(before, reads_synced), 20);
  CHECK_EQ(GROWTH(before, reads_polled), 0);
}

static uint64_t sleeps_before;

static bool open_after_a_sleep(void *slow) {
  if (counters().sleeps > sleeps_before) open_gate(slow);
  return false;
}

// The first read ends only if it sleeps.
ASYNC_TEST(only_the_spin_policy_spins_through_a_long_wait) {
  fvm_tensor *x = ready_word(stream, 1);
  gate *first = new_gate(), *second = new_gate();
  RUN(stream, .out = x, .gate = first);
  sleeps_before = counters().sleeps;
  read_with(x, OPTIONS(.policy = FVM_WAIT_ADAPTIVE, .cancelled = open_after_a_sleep, .context = first));

  RUN(stream, .out = x, .gate = second);
  sleeps_before = counters().sleeps;
  open_soon(second);
  read_with(x, OPTIONS(.policy = FVM_WAIT_SPIN));
  CHECK_EQ(counters().sleeps, sleeps_before);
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

static void check_that_an_op_wakes_the_worker(void) {
  await_idle_worker(stream);
  fvm_counters before = counters();
  RUN(stream, .name = "wake up");
  CHECK_GE(GROWTH(before, wake_ups), 1);
  AWAIT(GROWTH(before, worker_sleeps) > 0);
}

VM_TEST_WITH(ON_CPU | ISOLATED, a_worker_sleeps_when_its_time_online_is_over) {
  check_that_an_op_wakes_the_worker();
  restart_vm(VM_OPTIONS(.worker_online_ns = FVM_DURATION_ZERO));
  check_that_an_op_wakes_the_worker();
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
