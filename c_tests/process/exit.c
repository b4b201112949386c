// The process exits with work queued, stuck or running, and fvm is used while it exits.
#include "child.h"
#include "fixture.h"

static fvm_tensor *x;

// Each of these cases ends in exit, and passes if its process has status 0.
#define EXIT_TEST(flags, name)                                                            \
  static void name##_body(void);                                                          \
  TEST_WITH((flags) | UNOPENED, name) {                                                   \
    if (test_kernels_are_serial()) test_skip("compute-sanitizer shuts down at exit too"); \
    if (test_backend != ON_CPU && driver_load()) test_skip("there is no CUDA driver");    \
    in_child(name##_body);                                                                \
  }                                                                                       \
  static void name##_body(void)

static void start(void) {
  test_open_device();
  fixture_start();
  x = ready_word(stream, 0);
  CHECK_WORD(x, 0);
}

static void read_for_ever(void *unused) {
  (void)unused;
  // Only the driver's own shutdown can make these fail.
  for (;;) {
    TRY_RUN(stream, .reads = x);
    fvm_tensor_item(x, U32, NULL, &(uint32_t){0});
  }
}

EXIT_TEST(0, exit_with_a_stuck_op_queued_work_and_a_waiting_reader) {
  start();
  gate *stuck = new_gate();
  RUN(stream, .out = x, .launch_gate = stuck);
  for (int i = 0; i < 100; i++) RUN(stream, .out = x);
  await_arrival(stuck);
  pthread_detach(spawn(read_for_ever, NULL));
  sleep_for(2 * MILLISECOND);
  exit(EXIT_SUCCESS);
}

EXIT_TEST(0, exit_while_a_worker_and_a_reader_are_busy) {
  start();
  pthread_detach(spawn(read_for_ever, NULL));
  for (int i = 0; i < 500; i++) RUN(stream, .writes = x);
  exit(EXIT_SUCCESS);
}

static int32_t call_exit(const fvm_op_call *call) {
  (void)call;
  exit(EXIT_SUCCESS);
}

EXIT_TEST(ON_CPU | BOTH_STREAM_KINDS, exit_from_a_callback) {
  start();
  CHECK_OK(fvm_submit(stream, OP(.run = call_exit)));
  for (;;) pause();
}

// Registered before the driver and fvm have started, so it runs after whatever they do at exit.
static void use_and_destroy(void) {
  uint32_t word = UNTOUCHED;
  fvm_status read = fvm_tensor_item(x, U32, NULL, &word);
  CHECK(read == FVM_OK ? word == 7 : test_backend != ON_CPU && read == FVM_ERR_DEVICE && word == UNTOUCHED);
  release(x), release(stream);
  fvm_status destroyed = destroy_vm();
  CHECK(destroyed == FVM_OK || (test_backend != ON_CPU && destroyed == FVM_ERR_DEVICE));
}

static void shut_the_driver_down(void) { standin()->shut_down(); }

EXIT_TEST(0, a_static_destructor_reads_and_destroys_after_the_driver_has_shut_down) {
  atexit(use_and_destroy);
  start();
  if (test_backend == ON_STANDIN) atexit(shut_the_driver_down);
  RUN(stream, .out = x, .plus = 7);
  CHECK_OK(fvm_stream_flush(stream));
  exit(EXIT_SUCCESS);
}

static atomic_int late_runs;
static gate *held;

// An op is running when exit begins, and ends during this handler. What is queued behind it must not start.
static void let_the_op_end(void) {
  open_gate(held);
  sleep_for(100 * MILLISECOND);
  CHECK_EQ(late_runs, 0);
}

static void hold_a_write_of_x(void) {
  RUN(stream, .out = x, .plus = 1, .launch_gate = held = new_gate());
  await_arrival(held);
}

static void take_a_long_time(void) {
  let_the_op_end();
  sleep_for(2500 * MILLISECOND);
  CHECK_EQ(late_runs, 0);
}

EXIT_TEST(ON_CPU, no_queued_op_starts_during_a_slow_exit_handler) {
  atexit(take_a_long_time);
  start();
  hold_a_write_of_x();
  RUN(stream, .runs = &late_runs);
  exit(EXIT_SUCCESS);
}

// As the destructor of a static is that an op's first run has made.
EXIT_TEST(0, nor_during_a_handler_that_was_registered_after_the_stream_was_made) {
  start();
  atexit(let_the_op_end);
  hold_a_write_of_x();
  RUN(stream, .runs = &late_runs);
  RUN(new_stream(CPU, 0), .name = "its worker is waiting already", .reads = x, .runs = &late_runs);
  sleep_for(5 * MILLISECOND);
  exit(EXIT_SUCCESS);
}

static void start_on_this_thread(void *unused) { (void)unused, start(); }

EXIT_TEST(ON_CPU, nor_if_another_thread_made_the_stream) {
  join(spawn(start_on_this_thread, NULL));
  atexit(let_the_op_end);
  hold_a_write_of_x();
  RUN(stream, .runs = &late_runs);
  exit(EXIT_SUCCESS);
}

static fvm_tensor *y;

static void read_y(void) {
  let_the_op_end();
  CHECK_WORD(y, 3);
  sleep_for(50 * MILLISECOND);
  CHECK_EQ(late_runs, 0);
}

EXIT_TEST(ON_CPU, a_handler_that_reads_runs_just_the_ops_that_its_value_needs) {
  atexit(read_y);
  start();
  fvm_stream *other = new_stream(CPU, 0);
  y = ready_word(other, 0);
  hold_a_write_of_x();
  RUN(stream, .out = x, .a = x, .plus = 1);
  RUN(other, .out = y, .a = x, .plus = 1);
  RUN(stream, .runs = &late_runs);
  RUN(other, .runs = &late_runs);
  exit(EXIT_SUCCESS);
}

static bool has_run(void *runs) { return *(atomic_int *)runs != 0; }

static void wait_for_a_flag(void) {
  atomic_int runs = 0;
  RUN(stream, .runs = &runs);
  CHECK_OK(fvm_wait_until(has_run, &runs, NULL));
  RUN(stream, .runs = &late_runs);
  sleep_for(50 * MILLISECOND);
  CHECK_EQ(late_runs, 0);
}

EXIT_TEST(ON_CPU, workers_run_while_a_handler_is_in_fvm_wait_until) {
  atexit(wait_for_a_flag);
  start();
  exit(EXIT_SUCCESS);
}

static pthread_t reader;

static void read_x(void *unused) {
  (void)unused;
  CHECK_WORD(x, 2);
}

static void join_the_reader(void) {
  open_gate(held);
  join(reader);
}

EXIT_TEST(ON_CPU, a_handler_can_join_a_thread_that_waits_for_a_queued_op) {
  atexit(join_the_reader);
  start();
  hold_a_write_of_x();
  RUN(stream, .out = x, .a = x, .plus = 1);
  reader = spawn(read_x, NULL);
  exit(EXIT_SUCCESS);
}

static void submit_after_main_has_ended(void *main_thread) {
  join(*(pthread_t *)main_thread);
  RUN(stream, .runs = &late_runs);
  AWAIT(late_runs == 1);
  _exit(EXIT_SUCCESS);
}

static void end_the_main_thread(void) {
  static pthread_t main_thread;

  start();
  main_thread = pthread_self();
  spawn(submit_after_main_has_ended, &main_thread);
  pthread_exit(NULL);
}

TEST_WITH(ON_CPU | UNOPENED, workers_go_on_when_the_main_thread_ends_without_exit) {
  if (test_is_sanitized()) test_skip("a sanitizer may refuse to join the main thread");
  in_child(end_the_main_thread);
}
