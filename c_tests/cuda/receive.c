// fvm_receive: the caller's own kernel writes the result.
#include "fixture.h"

typedef struct {
  uint32_t value;
  uint64_t delay_ns;
  int32_t code;
  void *dst;
} job;

static int32_t store_value(void *dst, void *stream, void *context) {
  job *own = context;
  own->dst = dst;
  if (test_backend == ON_CPU) {
    *(uint32_t *)dst = own->value;
  } else {
    GPU_CHECK(launch_store_word(kernels(), stream, dst, own->value, own->delay_ns));
  }
  return own->code;
}

static uint32_t receive_word(CUstream stream, uint64_t flags, job *work) {
  uint32_t out = UNTOUCHED;
  CHECK_OK(fvm_receive(test_device, stream, sizeof out, flags, store_value, work, NULL, &out));
  return out;
}

TEST(any_value_is_received_with_and_without_the_flag) {
  const uint64_t before = counters().reads_received;
  for (uint32_t byte = 0; byte < 256; byte++) {
    for (uint64_t flags = 0; flags <= FVM_RECEIVE_WRITTEN_ONCE; flags++) {
      job work = {.value = byte * 0x01010101, .delay_ns = byte % 4 * 10 * MICROSECOND};
      CHECK_EQ(receive_word(NULL, flags, &work), work.value);
      CHECK_EQ((uintptr_t)work.dst % 16, 0);
    }
  }
  CHECK_EQ(counters().reads_received - before, 512);
}

static int32_t fill_all(void *dst, void *stream, void *unused) {
  (void)unused;
  if (test_backend != ON_CPU) return launch_add_words(kernels(), stream, dst, NULL, NULL, 0x01020304, 128);
  for (int i = 0; i < 128; i++) ((uint32_t *)dst)[i] = 0x01020304;
  return 0;
}

TEST(bytes_that_the_producer_does_not_write_are_zero) {
  uint32_t out[FVM_MAX_RECEIVE_BYTES / 4];
  for (int round = 0; round < 4; round++) {
    CHECK_OK(fvm_receive(test_device, NULL, sizeof out, round % 2, fill_all, NULL, NULL, out));
    for (size_t i = 0; i < COUNT(out); i++) CHECK_EQ(out[i], 0x01020304);
  }
  CHECK_OK(fvm_receive(test_device, NULL, sizeof out, 0, store_value, &(job){.value = 9}, NULL, out));
  for (size_t i = 0; i < COUNT(out); i++) CHECK_EQ(out[i], i == 0 ? 9 : 0);
}

TEST_WITH(ON_CUDA, with_the_flag_a_result_that_is_only_partly_written_still_arrives) {
  uint32_t out[2];
  CHECK_OK(
      fvm_receive(test_device, NULL, sizeof out, FVM_RECEIVE_WRITTEN_ONCE, store_value, &(job){.value = 9}, NULL, out));
  CHECK_EQ(out[0], 9);
}

static int32_t add_atomically(void *dst, void *stream, void *unused) {
  (void)unused;
  return launch_count_up(kernels(), stream, dst, 5, 100 * MICROSECOND);
}

static int32_t write_twice(void *dst, void *stream, void *unused) {
  (void)unused;
  return launch_store_word(kernels(), stream, dst, 0x01010101, 0) |
         launch_store_word(kernels(), stream, dst, 2, MILLISECOND);
}

TEST_WITH(ON_CUDA, by_default_a_producer_may_add_with_atomics_or_write_twice) {
  for (uint32_t round = 0, out; round < 10; round++) {
    CHECK_OK(fvm_receive(test_device, NULL, sizeof out, 0, add_atomically, NULL, NULL, &out));
    CHECK_EQ(out, 5);
    CHECK_OK(fvm_receive(test_device, NULL, sizeof out, 0, write_twice, NULL, NULL, &out));
    CHECK_EQ(out, 2);
  }
}

TEST_WITH(ON_STANDIN, only_the_flag_and_the_poll_route_spare_the_event) {
  uint32_t out = UNTOUCHED;
  const fvm_read_options *synced = OPTIONS(.route = FVM_ROUTE_SYNC, .timeout_ns = 20 * MILLISECOND);
  CUstream streams[] = {new_stream(), new_stream(), new_stream()};
  standin()->hold_events(true);
  CHECK_EQ(receive_word(streams[0], FVM_RECEIVE_WRITTEN_ONCE, &(job){.value = 1}), 1);
  CHECK_ERROR(fvm_receive(test_device, streams[1], 4, 0, store_value, &(job){.value = 1}, SOON, &out), FVM_ERR_TIMEOUT,
              "");
  CHECK_ERROR(
      fvm_receive(test_device, streams[2], 4, FVM_RECEIVE_WRITTEN_ONCE, store_value, &(job){.value = 1}, synced, &out),
      FVM_ERR_TIMEOUT, "");
  standin()->hold_events(false);
  for (size_t i = 0; i < COUNT(streams); i++) end_stream(streams[i]);
}

TEST_WITH(ON_CUDA, the_slot_of_a_producer_that_failed_or_timed_out_is_not_lent_again_before_it_has_run) {
  CUstream stuck = new_stream(), other = new_stream();
  uint32_t out = UNTOUCHED;
  job failing = {.value = 1, .code = 42}, slow = {.value = 2};
  kernels();
  gate closed = close_gate(stuck);
  CHECK_ERROR(fvm_receive(test_device, stuck, 4, 0, store_value, &failing, NULL, &out), FVM_ERR_OP_FAILED,
              "returned 42");
  CHECK_EQ(fvm_last_native_error(), 42);
  CHECK_ERROR(fvm_receive(test_device, stuck, 4, FVM_RECEIVE_WRITTEN_ONCE, store_value, &slow, SOON, &out),
              FVM_ERR_TIMEOUT, "stream");
  CHECK(failing.dst != slow.dst);
  for (uint32_t round = 0; round < 20; round++) {
    job work = {.value = round};
    CHECK_EQ(receive_word(other, round % 2, &work), round);
    CHECK(work.dst != failing.dst && work.dst != slow.dst);
  }
  open_gate(closed);
  end_stream(stuck);
  end_stream(other);
  CHECK_EQ(out, UNTOUCHED);
}

static int32_t must_not_run(void *dst, void *stream, void *context) {
  FAIL("it ran with %p, %p and %p", dst, stream, context);
}

TEST(a_bad_request_is_refused_before_the_producer_runs) {
  char out[FVM_MAX_RECEIVE_BYTES + 1];
  CHECK_ERROR(fvm_receive(test_device, NULL, sizeof out, 0, must_not_run, NULL, NULL, out), FVM_ERR_INVALID_ARGUMENT,
              "512");
  CHECK_ERROR(fvm_receive(test_device, NULL, 4, 2, must_not_run, NULL, NULL, out), FVM_ERR_UNSUPPORTED, "flags");
  CHECK_ERROR(fvm_receive(test_device, NULL, 4, 0, must_not_run, NULL, NULL, NULL), FVM_ERR_INVALID_ARGUMENT, "`out`");
  CHECK_ERROR(fvm_receive(test_device, NULL, 4, 0, NULL, NULL, NULL, out), FVM_ERR_INVALID_ARGUMENT, "`produce`");
}

TEST_WITH(ON_CUDA, a_capturing_stream_is_refused_before_the_producer_runs) {
  CUstream stream = new_stream();
  CUgraph graph;
  GPU_CHECK(cu.StreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
  CHECK_ERROR(fvm_receive(test_device, stream, 0, 0, must_not_run, NULL, NULL, NULL), FVM_ERR_CAPTURING, "");
  GPU_CHECK(cu.StreamEndCapture(stream, &graph));
  GPU_CHECK(cu.GraphDestroy(graph));
  end_stream(stream);
}

static int32_t read_then_store(void *dst, void *stream, void *word) {
  return store_value(dst, stream, &(job){.value = read_word(stream, word, NULL) + 1});
}

static void receive_without_a_context(void *word) {
  uint32_t out;
  CHECK_OK(fvm_receive(test_device, NULL, sizeof out, FVM_RECEIVE_WRITTEN_ONCE, read_then_store, word, NULL, &out));
  CHECK(out == 8 && current_context() == NULL);
}

TEST_WITH(ON_CUDA, a_producer_has_the_streams_context_and_may_read) {
  join(spawn(receive_without_a_context, new_word(7)));
}

static int32_t fault_device(void *dst, void *stream, void *unused) {
  (void)dst, (void)unused;
  return launch_fault(kernels(), stream);
}

TEST_WITH(ON_STANDIN | ISOLATED, a_producer_that_faults_gives_an_error_and_no_value) {
  uint32_t out = UNTOUCHED;
  CHECK_ERROR(fvm_receive(test_device, NULL, 4, FVM_RECEIVE_WRITTEN_ONCE, fault_device, NULL, NULL, &out),
              FVM_ERR_DEVICE, "LAUNCH_FAILED");
  CHECK_EQ(out, UNTOUCHED);
}
