// When a wait spins, yields, sleeps and wakes a worker. This program replaces the clock and sched_yield, so that each
// case decides what time fvm sees, however busy the machine is.
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "fixture.h"

static bool (*inside_driver)(void);
static bool is_the_drivers(void) { return inside_driver && inside_driver(); }

// The simulated time, or 0 for the real one. It stands still, but each reading adds its thread's `tick`.
static _Atomic int64_t now;
static _Thread_local int64_t tick;
static _Thread_local bool is_the_cases_thread;
static atomic_int readings_by_the_case;
// One thread may have a time of its own, which only its own readings advance.
static _Atomic int64_t separate_now;
static _Thread_local _Atomic int64_t *threads_now = &now;

int clock_gettime(clockid_t clock, struct timespec *time) {
  if (!now || clock != CLOCK_MONOTONIC || is_the_drivers()) return (int)syscall(SYS_clock_gettime, clock, time);
  const int64_t reading = *threads_now += tick;
  readings_by_the_case += is_the_cases_thread;
  *time = (struct timespec){reading / SECOND, reading % SECOND};
  return 0;
}

static _Thread_local int yields;
static atomic_int yields_of_all_threads;
// How much simulated time a yield takes.
static _Thread_local int64_t slice;

int sched_yield(void) {
  if (!is_the_drivers()) yields++, yields_of_all_threads++;
  now += slice;
  return (int)syscall(SYS_sched_yield);
}

// Call it before fvm has waited for anything, since fvm remembers its waits.
static void start_in_simulated_time(int64_t each_reading) {
  inside_driver = test_backend == ON_STANDIN ? standin()->inside : NULL;
  now = clock_ns(CLOCK_MONOTONIC);
  tick = each_reading;
  is_the_cases_thread = true;
  fixture_start();
}

static bool time_has_come(void *time) { return now >= *(int64_t *)time; }

TEST_WITH(ON_CPU | ISOLATED, a_wait_for_a_thread_yields_until_a_yield_has_cost_a_slice) {
  start_in_simulated_time(MICROSECOND);
  slice = 20 * MILLISECOND;
  for (int i = 0; i < 50; i++) CHECK_OK(fvm_wait_until(time_has_come, &(int64_t){now + 50 * MICROSECOND}, NULL));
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

// Whether a read sleeps within its first 100 microseconds, with `ahead` ops before it.
static bool sleeps_early(int ahead, uint32_t policy) {
  fvm_tensor *x = ready_word(stream, 1);
  gate *slow = new_gate();
  RUN(stream, .out = x, .launch_gate = slow);
  for (int i = 1; i < ahead; i++) RUN(stream, .out = x);
  const fvm_counters before = counters();
  CHECK_ITEM_ERROR(x, OPTIONS(.policy = policy, .timeout_ns = 100 * MICROSECOND), FVM_ERR_TIMEOUT, "");
  const bool slept = GROWTH(before, sleeps) > 0;
  open_gate(slow);
  return slept;
}

TEST_WITH(ON_CPU | ON_STANDIN | ISOLATED, a_reader_spins_behind_two_ops_and_blocks_behind_three) {
  start_in_simulated_time(MICROSECOND);
  CHECK(!sleeps_early(2, FVM_WAIT_ADAPTIVE));
  CHECK(sleeps_early(3, FVM_WAIT_ADAPTIVE));
  CHECK(sleeps_early(1, FVM_WAIT_BLOCK));
  CHECK(!sleeps_early(10, FVM_WAIT_SPIN));
}

TEST_WITH(ON_CPU | ISOLATED, a_calls_policy_beats_the_vms_which_beats_the_environments) {
  setenv("FVM_WAIT", "Spin", true);
  start_in_simulated_time(MICROSECOND);
  CHECK(!sleeps_early(3, 0));
  restart_vm(VM_OPTIONS(.defaults = OPTIONS(.policy = FVM_WAIT_BLOCK)));
  CHECK(sleeps_early(1, 0));
  CHECK(!sleeps_early(1, FVM_WAIT_SPIN));
}

// This op takes about as long as launching a kernel and its read, and the reader sees each microsecond of it.
static int32_t take_ten_microseconds(const fvm_op_call *call) {
  for (int i = 0; i < 10; i++) {
    now += MICROSECOND;
    for (const int before = readings_by_the_case; readings_by_the_case < before + 2;) continue;
  }
  return do_nothing(call);
}

TEST_WITH(ON_CPU | ISOLATED, an_op_and_its_read_need_no_yield_no_sleep_and_no_wake_up) {
  if (core_count() == 1) test_skip("on one core, the two threads must take turns");
  start_in_simulated_time(0);
  fvm_tensor *result = ready_word(stream, 7);
  const fvm_counters before = counters();
  CHECK_OK(fvm_submit(stream, OP(.run = take_ten_microseconds, .writes = &result, .write_count = 1)));
  CHECK_WORD(result, 7);
  CHECK_GE(GROWTH(before, spins), 1);
  CHECK_EQ(GROWTH(before, sleeps) + GROWTH(before, wake_ups) + yields_of_all_threads, 0);
}

static int32_t let_the_workers_time_pass(const fvm_op_call *call) {
  separate_now = now;
  threads_now = &separate_now;
  tick = MICROSECOND / 10;
  return do_nothing(call);
}

// The op has been launched, so the reader launches its own read, and nothing else would wake the worker.
TEST_WITH(ON_STANDIN | ISOLATED, a_reader_that_spins_for_an_op_brings_its_worker_online_for_the_next) {
  if (core_count() == 1) test_skip("on one core, a worker does not stay online");
  start_in_simulated_time(MICROSECOND);
  fvm_tensor *x = ready_word(stream, 1);
  // With its handle taken, the stream itself makes the read, though other ops follow the write.
  CHECK(native_of(stream));
  RUN(stream, .out = x, .gate = new_gate());
  CHECK_OK(fvm_submit(stream, OP(.run = let_the_workers_time_pass)));
  await_idle_worker(stream);
  const fvm_counters before = counters();
  const int64_t asleep_at = separate_now;
  CHECK_ITEM_ERROR(x, OPTIONS(.policy = FVM_WAIT_SPIN, .timeout_ns = 2 * MILLISECOND), FVM_ERR_TIMEOUT, "");
  CHECK_GE(GROWTH(before, wake_ups), 1);
  // A worker that went straight back to sleep would read its clock only a few times.
  AWAIT(separate_now - asleep_at >= 200 * MICROSECOND);
}
