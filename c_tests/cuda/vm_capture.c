// A capture of one of the VM's streams holds nobody up for long, and nothing of fvm's lands in it.
#include "fixture.h"

static fvm_stream *stream_with(fvm_vm *vm, uint32_t flags, uint32_t queue_capacity) {
  const fvm_stream_options options = {sizeof options, .flags = flags, .queue_capacity = queue_capacity};
  fvm_stream *stream;
  CHECK_OK(fvm_stream_create(vm, test_device, &options, &stream));
  return stream;
}

static void check_consumer_and_destroy_pass_a_capture(uint32_t flags, bool flushes) {
  fvm_vm *vm = new_vm();
  fvm_stream *producer = stream_with(vm, flags, 0), *consumer = vm_stream(vm, test_device);
  fvm_tensor *term = new_scalar(producer), *sum = new_scalar(consumer);
  CUstream native = native_of(producer);
  CHECK_OK(submit_store(producer, term, 40, 5 * MILLISECOND));
  if (flushes) CHECK_OK(fvm_stream_flush(producer));

  begin_capture(native);
  CHECK_OK(submit_add(consumer, sum, term, 2));
  CHECK_EQ(item(sum), 42);
  CHECK_OK(fvm_stream_synchronize(producer));
  CHECK_OK(fvm_vm_destroy(vm));
  end_capture(native);

  fvm_tensor_release(term);
  fvm_tensor_release(sum);
  fvm_stream_release(producer);
  fvm_stream_release(consumer);
}

TEST_WITH(ON_CUDA | BOTH_STREAM_KINDS, an_inline_stream_needs_no_flush_before_a_capture) {
  check_consumer_and_destroy_pass_a_capture(FVM_STREAM_INLINE, false);
}

TEST_WITH(ON_CUDA | BOTH_STREAM_KINDS, a_flush_leaves_no_event_to_land_in_a_capture) {
  check_consumer_and_destroy_pass_a_capture(0, true);
}

TEST_WITH(ON_CUDA | ISOLATED, waiting_for_an_op_that_a_capture_has_overtaken_says_so_and_needs_no_timeout) {
  fvm_vm *vm;
  CHECK_OK(
      fvm_vm_create(&(fvm_vm_options){sizeof(fvm_vm_options), OPTIONS(.timeout_ns = FVM_DURATION_FOREVER), 0}, &vm));
  fvm_stream *producer = stream_with(vm, 0, 0), *consumer = stream_with(vm, 0, 0);
  fvm_tensor *term = new_scalar(producer), *sum = new_scalar(consumer);
  CUstream native = native_of(producer);
  host_gate opened[] = {false, false};
  CHECK_OK(submit_store(producer, term, 1, 0));
  CHECK_OK(fvm_stream_flush(producer));

  CHECK_OK(submit_host_gate(consumer, term, &opened[0]));
  CHECK_OK(submit_store(producer, term, 40, 0));
  begin_capture(native);
  opened[0] = true;
  CHECK_OK(submit_add(consumer, sum, term, 2));
  CHECK_ERROR(fvm_tensor_item(sum, WORD, NULL, &(uint32_t){0}), FVM_ERR_CAPTURING, "capture is holding up");
  end_capture(native);
  CHECK_EQ(item(sum), 42);

  CHECK_OK(submit_host_gate(consumer, term, &opened[1]));
  CHECK_OK(submit_store(producer, term, 3, 0));
  begin_capture(native);
  opened[1] = true;
  const int threads = thread_count();
  CHECK_ERROR(fvm_vm_destroy(vm), FVM_ERR_CAPTURING, "capture is holding up");
  end_capture(native);

  AWAIT(thread_count() <= threads - 2);
  GPU_CHECK(cu.CtxSynchronize());
  fvm_tensor_release(term);
  fvm_tensor_release(sum);
  fvm_stream_release(producer);
  fvm_stream_release(consumer);
}

static struct {
  fvm_stream *stream;
  host_gate opened;
} crowded;

static void *flush_and_capture(void *native) {
  crowded.opened = true;
  CHECK_OK(fvm_stream_flush(crowded.stream));
  begin_capture(native);
  return NULL;
}

TEST_WITH(ON_STANDIN | ISOLATED, a_read_that_waits_for_room_sees_a_capture_that_begins_meanwhile) {
  fvm_vm *vm = new_vm();
  fvm_stream *stream = crowded.stream = stream_with(vm, 0, 1);
  fvm_tensor *tensor = new_scalar(stream);
  CUstream native = native_of(stream);
  gate closed = submit_gate(stream);
  CHECK_OK(submit_host_gate(stream, tensor, &crowded.opened));
  CHECK_OK(submit_store(stream, tensor, 1, 0));

  const fvm_read_options *options =
      OPTIONS(.release_lock = flush_and_capture, .retake_lock = retake_nothing, .context = native);
  CHECK_ERROR(fvm_tensor_item(tensor, WORD, options, &(uint32_t){0}), FVM_ERR_CAPTURING, "is capturing");
  end_capture(native);
  open_gate(closed);
  CHECK_EQ(item(tensor), 1);
  END_VM(vm, stream, tensor);
}

static _Atomic bool is_in_the_callback;

static int32_t stay_until_told(const fvm_op_call *call) {
  (void)call;
  is_in_the_callback = true;
  AWAIT(!is_in_the_callback);
  return 0;
}

TEST_WITH(ON_STANDIN | ISOLATED, a_capture_that_begins_during_a_workers_callback_does_not_get_its_event) {
  fvm_vm *vm = new_vm();
  fvm_stream *stream = stream_with(vm, 0, 0);
  fvm_tensor *tensor = new_scalar(stream);
  CUstream native = native_of(stream);
  CHECK_OK(fvm_submit(stream, &(fvm_op){sizeof(fvm_op), "stay", stay_until_told, .writes = &tensor, .write_count = 1}));
  AWAIT(is_in_the_callback);
  begin_capture(native);
  const uint64_t questions = standin()->calls("cuStreamIsCapturing");
  is_in_the_callback = false;
  AWAIT(standin()->calls("cuStreamIsCapturing") > questions + 1);
  end_capture(native);
  CHECK_OK(fvm_stream_synchronize(stream));
  END_VM(vm, stream, tensor);
}

TEST_WITH(ON_STANDIN | ISOLATED | BOTH_STREAM_KINDS,
          a_release_during_a_capture_costs_the_same_however_many_came_before) {
  static fvm_tensor *tensors[5000];
  fvm_vm *vm = new_vm();
  fvm_stream *stream = vm_stream(vm, test_device);
  for (size_t i = 0; i < COUNT(tensors); i++)
    CHECK_OK(fvm_tensor_create(stream, WORD, 1, (int64_t[]){64}, tensors + i));
  CHECK_OK(fvm_stream_synchronize(stream));
  const uint64_t calls = standin()->calls(NULL), pooled = standin()->stats().pooled_bytes;
  CHECK_GE(pooled, COUNT(tensors) * 256);

  begin_capture(native_of(stream));
  for (size_t i = 0; i < COUNT(tensors); i++) fvm_tensor_release(tensors[i]);
  end_capture(native_of(stream));
  CHECK_LE(standin()->calls(NULL) - calls, 20 * COUNT(tensors));

  CHECK_OK(fvm_stream_synchronize(stream));
  GPU_CHECK(cu.StreamSynchronize(native_of(stream)));
  CHECK_EQ(standin()->stats().pooled_bytes, 0);
  END_VM(vm, stream, NULL);
}

static void capture_for_a_while(void *stream) {
  use_device(0);
  begin_capture(native_of(stream));
  crowded.opened = true;
  sleep_for(1600 * MILLISECOND);
  end_capture(native_of(stream));
}

TEST_WITH(ON_STANDIN | ISOLATED, a_capture_that_began_behind_a_flush_is_waited_out) {
  fvm_vm *vm = new_vm();
  fvm_stream *stream = stream_with(vm, 0, 0);
  fvm_tensor *tensor = new_scalar(stream);
  CHECK_OK(submit_store(stream, tensor, 0, 0));
  CHECK_OK(fvm_stream_flush(stream));
  const pthread_t thread = spawn(capture_for_a_while, stream);
  AWAIT(crowded.opened);
  CHECK_OK(submit_store(stream, tensor, 1, 0));
  CHECK_OK(fvm_stream_synchronize(stream));
  join(thread);
  END_VM(vm, stream, tensor);
}

TEST_WITH(ON_STANDIN | ISOLATED, an_op_that_was_waiting_for_its_input_when_a_capture_began_stays_out_of_it) {
  fvm_vm *vm = new_vm();
  fvm_stream *stream = stream_with(vm, 0, 0), *other = stream_with(vm, 0, 0);
  fvm_tensor *term = new_scalar(other), *sum = new_scalar(stream);
  host_gate opened = false;
  CHECK_OK(submit_store(other, term, 40, 0));
  CHECK_OK(submit_host_gate(other, term, &opened));
  CHECK_OK(submit_add(stream, sum, term, 2));
  sleep_for(20 * MILLISECOND);

  begin_capture(native_of(stream));
  opened = true;
  CHECK_OK(fvm_stream_flush(other));
  sleep_for(20 * MILLISECOND);
  end_capture(native_of(stream));
  CHECK_EQ(item(sum), 42);
  fvm_stream_release(other);
  END_VM(vm, stream, term, sum);
}

static int32_t capture_in_op(const fvm_op_call *call) {
  begin_capture(*(CUstream *)call->args);
  return 0;
}

static void note_deletion(void *deleted) { *(bool *)deleted = true; }

TEST_WITH(ON_STANDIN | ISOLATED, a_capture_that_refuses_an_ops_event_does_not_pass_for_the_end_of_earlier_ops) {
  fvm_vm *vm = new_vm();
  fvm_stream *stream = adopt(vm, NULL), *host = vm_stream(vm, (fvm_device){FVM_DEVICE_CPU, 0});
  fvm_tensor *tensor;
  CUstream blocking;
  CUgraph graph;
  bool deleted = false;
  GPU_CHECK(cu.StreamCreate(&blocking, 0));
  CHECK_OK(fvm_tensor_wrap(stream, new_word(0), WORD, 0, NULL, NULL, note_deletion, &deleted, &tensor));
  gate closed = submit_gate(stream);
  CHECK_OK(submit_store(stream, tensor, 1, 0));
  CHECK_OK(fvm_submit(stream, &(fvm_op){sizeof(fvm_op), .run = capture_in_op, .args = &blocking, sizeof blocking}));
  cu.StreamEndCapture(blocking, &graph);

  fvm_tensor_release(tensor);
  CHECK(!deleted);
  open_gate(closed);
  GPU_CHECK(cu.CtxSynchronize());
  CHECK_OK(fvm_stream_synchronize(host));
  CHECK(deleted);
  fvm_stream_release(host);
  end_vm(vm, stream, NULL, 0);
}
