// Graph capture: a capturing stream is refused, and nobody's capture is broken.
#include "fixture.h"

static int exchange_capture_mode(int mode) {
  GPU_CHECK(cu.ThreadExchangeStreamCaptureMode(&mode));
  return mode;
}

static void check_reads_are_refused(CUstream stream, const uint32_t *word) {
  uint32_t out = UNTOUCHED;
  fvm_pending *pending = NULL;
  const fvm_source source = {word, 4};
  CHECK_ERROR(fvm_read(test_device, stream, word, 4, &out), FVM_ERR_CAPTURING, "captur");
  CHECK_ERROR(fvm_read(test_device, stream, word, 0, &out), FVM_ERR_CAPTURING, "");
  CHECK_ERROR(fvm_read_many(test_device, stream, &source, 1, NULL, (void *[]){&out}), FVM_ERR_CAPTURING, "");
  CHECK_ERROR(fvm_read_start(test_device, stream, &source, 1, NULL, &pending), FVM_ERR_CAPTURING, "");
  CHECK(out == UNTOUCHED && pending == NULL);
}

TEST_WITH(ON_CUDA, a_capturing_stream_is_refused_and_its_capture_goes_on) {
  const CUstream streams[] = {new_stream(), CU_STREAM_PER_THREAD};
  uint32_t *word = new_word(1), *pinned = new_word_in(PINNED_MEMORY, 1);
  for (size_t s = 0; s < COUNT(streams); s++) {
    begin_capture(streams[s]);
    store(streams[s], word, 2, 0);
    check_reads_are_refused(streams[s], word);
    check_reads_are_refused(streams[s], pinned);
    end_capture(streams[s]);
    CHECK_EQ(read_word(streams[s], word, NULL), 1);
  }
  end_stream(streams[0]);
}

TEST_WITH(ON_CUDA, the_legacy_stream_is_refused_while_a_blocking_stream_captures) {
  CUstream blocking;
  GPU_CHECK(cu.StreamCreate(&blocking, CU_STREAM_DEFAULT));
  uint32_t *word = new_word(1);
  begin_capture(blocking);
  check_reads_are_refused(NULL, word);
  end_capture(blocking);
  end_stream(blocking);
}

TEST_WITH(ON_CUDA, an_adopted_stream_that_is_capturing_refuses_reads_and_ops) {
  CUstream native = new_stream();
  fvm_vm *vm = new_vm();
  fvm_stream *stream = adopt(vm, native);
  fvm_tensor *tensor = new_scalar(stream), *dropped = new_scalar(stream), *refused = NULL;
  uint32_t out = UNTOUCHED;
  CHECK_OK(submit_store(stream, tensor, 1, 0));

  begin_capture(native);
  CHECK_ERROR(fvm_tensor_item(tensor, WORD, NULL, &out), FVM_ERR_CAPTURING, "captur");
  CHECK_ERROR(submit_store(stream, tensor, 2, 0), FVM_ERR_CAPTURING, "");
  CHECK_ERROR(fvm_tensor_create(stream, WORD, 0, NULL, &refused), FVM_ERR_CAPTURING, "");
  CHECK_ERROR(fvm_stream_synchronize(stream), FVM_ERR_CAPTURING, "");
  fvm_tensor_release(dropped);
  end_capture(native);

  CHECK(out == UNTOUCHED && refused == NULL);
  CHECK_EQ(item(tensor), 1);
  END_VM(vm, stream, tensor);
  end_stream(native);
}

// Takes each path that queries an event or allocates, behind kernels long enough for a query to happen.
static void read_in_every_way(void *word) {
  static uint32_t large[1024];
  use_device(0);
  CUstream stream = new_stream();
  for (uint32_t route = FVM_ROUTE_POLL; route <= FVM_ROUTE_SYNC; route++) {
    store(stream, word, route, 2 * MILLISECOND);
    CHECK_EQ(read_word(stream, word, OPTIONS(.route = route)), route);
    store(stream, word, 10 + route, 2 * MILLISECOND);
    fvm_pending_release(start_word(stream, word, NULL));
    fvm_pending *pending = start_word(stream, word, OPTIONS(.route = route));
    AWAIT(is_ready(pending));
    CHECK_EQ(wait_word(pending), 10 + route);
    fvm_pending_release(pending);
  }
  GPU_CHECK(cu.StreamDestroy(stream));

  fvm_vm *vm = new_vm();
  fvm_stream *queue = vm_stream(vm, test_device);
  fvm_tensor *scalar = new_scalar(queue), *vector;
  CHECK_OK(submit_store(queue, scalar, 3, 2 * MILLISECOND));
  CHECK_EQ(item(scalar), 3);
  CHECK_OK(fvm_tensor_create(queue, WORD, 1, (int64_t[]){COUNT(large)}, &vector));
  CHECK_OK(fvm_tensor_write(vector, large, sizeof large));
  CHECK_OK(fvm_tensor_read(vector, sizeof large, NULL, large));
  CHECK_OK(fvm_stream_synchronize(queue));
  END_VM(vm, queue, scalar, vector);

  CHECK_EQ(exchange_capture_mode(CU_STREAM_CAPTURE_MODE_GLOBAL), CU_STREAM_CAPTURE_MODE_GLOBAL);
}

TEST_WITH(ON_CUDA | ISOLATED | BOTH_STREAM_KINDS, a_capture_of_an_unrelated_stream_survives_reads_from_any_thread) {
  CUstream unrelated = new_stream();
  uint32_t *word = new_word(0);
  begin_capture(unrelated);
  join(spawn(read_in_every_way, word));
  read_in_every_way(word);
  end_capture(unrelated);
}

TEST_WITH(ON_CUDA, the_threads_capture_mode_is_left_as_it_was) {
  uint32_t *word = new_word(1), out;
  for (int mode = CU_STREAM_CAPTURE_MODE_GLOBAL; mode <= CU_STREAM_CAPTURE_MODE_RELAXED; mode++) {
    exchange_capture_mode(mode);
    CHECK_EQ(read_word(NULL, word, OPTIONS(.route = FVM_ROUTE_SYNC)), 1);
    CHECK_ERROR(fvm_read(test_device, NULL, &mode, 4, &out), FVM_ERR_INVALID_ARGUMENT, "");
    CHECK_EQ(exchange_capture_mode(CU_STREAM_CAPTURE_MODE_GLOBAL), mode);
  }
}

TEST_WITH(ON_CUDA, a_read_of_a_ready_value_is_refused_while_its_workers_stream_captures) {
  fvm_vm *vm = new_vm();
  fvm_stream *stream = vm_stream(vm, test_device);
  fvm_tensor *tensor = new_scalar(stream);
  void *native;
  uint32_t out = UNTOUCHED;
  CHECK_OK(fvm_stream_native(stream, &native));
  for (uint32_t round = 0; round < 3; round++) {
    CHECK_OK(submit_store(stream, tensor, round, 0));
    CHECK_OK(fvm_stream_synchronize(stream));
    begin_capture(native);
    CHECK_ERROR(fvm_tensor_item(tensor, WORD, NULL, &out), FVM_ERR_CAPTURING, "captur");
    end_capture(native);
    CHECK_EQ(out, UNTOUCHED);
    CHECK_EQ(item(tensor), round);
  }
  END_VM(vm, stream, tensor);
}

// The worker waits for the capture to end, so a read that waited for the worker would wait for its own thread.
TEST_WITH(ON_CUDA, a_read_behind_ops_that_wait_out_a_capture_is_refused) {
  fvm_vm *vm = new_vm();
  fvm_stream *stream = vm_stream(vm, test_device);
  fvm_tensor *first = new_scalar(stream), *last = new_scalar(stream);
  void *native;
  uint32_t out = UNTOUCHED;
  CHECK_OK(submit_store(stream, first, 0, 0));
  CHECK_OK(fvm_stream_native(stream, &native));
  CHECK_OK(fvm_stream_flush(stream));

  begin_capture(native);
  CHECK_OK(submit_store(stream, first, 1, 0));
  CHECK_OK(submit_store(stream, last, 2, 0));
  CHECK_ERROR(fvm_tensor_item(first, WORD, NULL, &out), FVM_ERR_CAPTURING, "captur");
  CHECK_ERROR(fvm_tensor_item(last, WORD, NULL, &out), FVM_ERR_CAPTURING, "captur");
  end_capture(native);

  CHECK_EQ(item(first), 1);
  CHECK_EQ(item(last), 2);
  END_VM(vm, stream, first, last);
}
