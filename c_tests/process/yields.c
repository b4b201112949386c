// A yield hands a busy neighbour a whole time slice. This program replaces sched_yield to count fvm's.
#include <sched.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "fixture.h"

static _Thread_local int yields;
static atomic_int yields_of_all_threads;
static _Thread_local int64_t slice;
static bool (*inside_driver)(void);

// With `slice` set, it takes as long as it would beside a busy thread.
int sched_yield(void) {
  if (!inside_driver || !inside_driver()) yields++, yields_of_all_threads++;
  if (slice) sleep_for(slice);
  return (int)syscall(SYS_sched_yield);
}

static bool time_has_come(void *time) { return clock_ns(CLOCK_MONOTONIC) >= *(int64_t *)time; }

static void wait_50_microseconds(void) {
  CHECK_OK(fvm_wait_until(time_has_come, &(int64_t){clock_ns(CLOCK_MONOTONIC) + 50 * MICROSECOND}, NULL));
}

TEST_WITH(ON_CPU | ISOLATED, a_wait_for_a_thread_yields_until_a_yield_has_cost_a_slice) {
  slice = 20 * MILLISECOND;
  for (int waits = 0; yields == 0; waits++) {
    CHECK_LE(waits, 1000);
    wait_50_microseconds();
  }
  for (int i = 0; i < 50; i++) wait_50_microseconds();
  CHECK_EQ(yields, 1);
}

VM_TEST_WITH(ON_CUDA | ISOLATED, a_wait_for_the_device_never_yields_even_on_one_core) {
  uint32_t *word = new_memory(&(uint32_t){0}, 4), out;
  cpu_set_t one;
  CPU_ZERO(&one);
  CPU_SET(sched_getcpu(), &one);
  CHECK_EQ(sched_setaffinity(0, sizeof one, &one), 0);
  CHECK_OK(fvm_read(test_device, NULL, word, sizeof out, &out));
  inside_driver = standin() ? standin()->inside : NULL;
  for (uint32_t round = 0; round < 10; round++) {
    GPU_CHECK(launch_store_word(current_kernels(), NULL, word, round, round * 100 * MICROSECOND));
    yields = 0;
    CHECK_OK(fvm_read(test_device, NULL, word, sizeof out, &out));
    CHECK(out == round && yields == 0);
  }
}

// This op takes about as long as launching a kernel and its read.
static int32_t take_ten_microseconds(const fvm_op_call *call) {
  const int64_t end = clock_ns(CLOCK_MONOTONIC) + 10 * MICROSECOND;
  while (!time_has_come((void *)&end)) continue;
  return do_nothing(call);
}

static long preemptions(void) {
  struct rusage usage;
  CHECK_EQ(getrusage(RUSAGE_THREAD, &usage), 0);
  return usage.ru_nivcsw;
}

static fvm_tensor *result;
static bool needed_no_system_call;

// Each attempt has a new thread, because a thread that has met a busy neighbour stops yielding for a while.
static void attempt_round_trip(void *unused) {
  atomic_int runs = 0;
  RUN(stream, .name = "bring the worker online", .runs = &runs);
  while (runs == 0) (void)unused;

  const fvm_counters before = counters();
  const long preemptions_before = preemptions();
  const int yields_before = yields_of_all_threads;
  CHECK_OK(fvm_submit(stream, OP(.run = take_ten_microseconds, .writes = &result, .write_count = 1)));
  CHECK_WORD(result, 7);
  needed_no_system_call = GROWTH(before, spins) > 0 && GROWTH(before, sleeps) == 0 && GROWTH(before, wake_ups) == 0 &&
                          yields_of_all_threads == yields_before;
  // A reader that lost its core may have missed the whole wait.
  needed_no_system_call &= preemptions() == preemptions_before;
}

// A busy machine spoils most attempts, but a design that yields, sleeps or wakes would spoil them all.
VM_TEST_WITH(ON_CPU | ISOLATED, an_op_and_its_read_need_no_yield_no_sleep_and_no_wake_up) {
  if (core_count() == 1) test_skip("on one core, the two threads must take turns");
  restart_vm(VM_OPTIONS(.defaults = OPTIONS(.policy = FVM_WAIT_ADAPTIVE), .worker_online_ns = 200 * MICROSECOND));
  result = ready_word(stream, 7);
  for (int attempt = 0; !needed_no_system_call; attempt++) {
    CHECK_LE(attempt, 20000);
    join(spawn(attempt_round_trip, NULL));
  }
}
