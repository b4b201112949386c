// No call of fvm's is a cancellation point. A cancelled thread finishes its call, and ends at its own next one.
#include "fixture.h"

static bool finished;
static void (*calls)(void);

// The request is pending from the start, so the first cancellation point that the calls reached would act on it.
static void *run_cancelled(void *context) {
  if (context) GPU_CHECK(cu.CtxSetCurrent(context));
  pthread_cancel(pthread_self());
  calls();
  finished = true;
  pthread_testcancel();
  return NULL;
}

static void check_survives_cancellation(void (*body)(void)) {
  CUcontext context = NULL;
  pthread_t thread;
  void *result;
  if (cu.CtxGetCurrent) GPU_CHECK(cu.CtxGetCurrent(&context));
  finished = false;
  calls = body;
  CHECK_EQ(pthread_create(&thread, NULL, run_cancelled, context), 0);
  CHECK_EQ(pthread_join(thread, &result), 0);
  CHECK(finished && result == PTHREAD_CANCELED);
}

#define NAPPING OPTIONS(.policy = FVM_WAIT_BLOCK, .timeout_ns = 5 * MILLISECOND)

static bool never(void *unused) { return unused; }

static void nap(void) { CHECK_ERROR(fvm_wait_until(never, NULL, NAPPING), FVM_ERR_TIMEOUT, ""); }

// The first call reads files, to count the cores.
TEST_WITH(ISOLATED, the_first_call_and_a_wait_that_naps) { check_survives_cancellation(nap); }

static fvm_tensor *held;
static void *memory;

static void wait_in_each_way(void) {
  uint32_t word;
  fvm_pending *pending;
  CHECK_ITEM_ERROR(held, NAPPING, FVM_ERR_TIMEOUT, "");
  if (test_backend == ON_CPU) return;
  CHECK_ERROR(fvm_read_with(test_device, native_of(stream), memory, 4, NAPPING, &word), FVM_ERR_TIMEOUT, "");
  CHECK_OK(fvm_read_start(test_device, native_of(stream), &(fvm_source){memory, 4}, 1, NULL, &pending));
  CHECK_ERROR(fvm_pending_wait(pending, NAPPING, OUTS(&word)), FVM_ERR_TIMEOUT, "");
  fvm_pending_release(pending);
}

ASYNC_TEST(waits_for_an_op_and_for_the_device) {
  gate *closed = new_gate();
  memory = new_memory(&(uint32_t){1}, 4);
  held = ready_word(stream, 1);
  RUN(stream, .out = held, .plus = 2, .gate = closed);
  if (test_backend != ON_CPU) CHECK_OK(fvm_stream_flush(stream));
  check_survives_cancellation(wait_in_each_way);
  open_gate(closed);
  CHECK_WORD(held, 2);
}

static int callbacks;

static void cancellation_point(void *unused) {
  (void)unused;
  pthread_testcancel();
  callbacks++;
}

static bool as_check(void *result) { return cancellation_point(NULL), result; }
static void *as_release(void *unused) { return cancellation_point(NULL), unused; }
static void as_retake(void *unused, void *token) { (void)token, cancellation_point(unused); }
static int32_t as_producer(void *dst, void *native, void *unused) { return (void)dst, (void)native, as_check(unused); }

// The inner call must not turn cancellation back on when it returns.
static int32_t as_op(const fvm_op_call *call) {
  CHECK_OK(fvm_read(CPU, NULL, NULL, 0, NULL));
  return (void)call, as_check(NULL);
}

static void make_each_callback(void) {
  const fvm_read_options *hooks =
      OPTIONS(.cancelled = as_check, .release_lock = as_release, .retake_lock = as_retake, .context = &callbacks);
  static uint32_t word;
  fvm_vm *own;
  fvm_stream *here;
  fvm_tensor *wrapped;
  CHECK_OK(fvm_wait_until(as_check, &callbacks, NULL));
  CHECK_ERROR(fvm_wait_until(never, NULL, hooks), FVM_ERR_CANCELLED, "");
  CHECK_OK(fvm_receive(test_device, NULL, 0, 0, as_producer, NULL, NULL, NULL));
  CHECK_OK(fvm_vm_create(NULL, &own));
  CHECK_OK(fvm_stream_create(own, CPU, STREAM_OPTIONS(.flags = FVM_STREAM_INLINE), &here));
  CHECK_OK(fvm_submit(here, OP(.run = as_op)));
  CHECK_OK(fvm_tensor_wrap(here, &word, U32, 0, NULL, NULL, cancellation_point, NULL, &wrapped));
  fvm_tensor_release(wrapped);
  fvm_stream_release(here);
  CHECK_OK(fvm_vm_destroy(own));
}

TEST(a_condition_the_hooks_a_producer_an_inline_op_and_a_deleter) {
  check_survives_cancellation(make_each_callback);
  CHECK_EQ(callbacks, 7);
}

static void start_and_join_a_worker(void) {
  fvm_vm *own;
  fvm_stream *queue;
  CHECK_OK(fvm_vm_create(NULL, &own));
  CHECK_OK(fvm_stream_create(own, test_device, NULL, &queue));
  CHECK_OK(fvm_submit(queue, OP(.run = do_nothing)));
  CHECK_OK(fvm_stream_synchronize(queue));
  fvm_stream_release(queue);
  CHECK_OK(fvm_vm_destroy(own));
}

TEST(a_workers_whole_life) { check_survives_cancellation(start_and_join_a_worker); }

static void read_with_a_failing_copy(void) {
  CHECK_ERROR(fvm_read(test_device, NULL, memory, 4, &(uint32_t){0}), FVM_ERR_DEVICE, "");
}

// A real driver's calls sleep, poll and write to files.
TEST_WITH(ON_STANDIN | ISOLATED, a_cancellation_point_inside_the_driver) {
  GPU_CHECK(cu.MemAlloc(&memory, 4));
  standin()->fail("cuMemcpyDtoHAsync", 1, CUDA_ERROR_UNKNOWN);
  standin()->while_failing(cancellation_point, NULL);
  check_survives_cancellation(read_with_a_failing_copy);
  CHECK_EQ(callbacks, 1);
}

TEST(a_thread_that_has_turned_cancellation_off_keeps_it_off) {
  int before, after;
  pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &before);
  nap();
  pthread_setcancelstate(before, &after);
  CHECK_EQ(after, PTHREAD_CANCEL_DISABLE);
}
