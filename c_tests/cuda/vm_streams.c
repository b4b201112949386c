// The VM's streams on a device: launched is not finished, reads go ahead of the queue, and the host's can be adopted.
#include <sys/resource.h>

#include "fixture.h"

TEST_WITH(ON_CUDA | BOTH_STREAM_KINDS, a_consumer_on_another_stream_waits_on_the_device_and_not_on_the_host) {
  fvm_vm *vm = new_vm();
  fvm_stream *producer = vm_stream(vm, test_device), *consumer = vm_stream(vm, test_device);
  fvm_tensor *term = new_scalar(producer), *sum = new_scalar(consumer);
  gate closed = submit_gate(producer);
  CHECK_OK(submit_store(producer, term, 40, 0));
  CHECK_OK(submit_add(consumer, sum, term, 2));
  CHECK_OK(fvm_stream_flush(consumer));
  CHECK_ERROR(fvm_tensor_item(sum, WORD, SOON, &(uint32_t){0}), FVM_ERR_TIMEOUT, "");
  open_gate(closed);
  CHECK_EQ(item(sum), 42);
  fvm_stream_release(producer);
  END_VM(vm, consumer, term, sum);
}

static int32_t copy_on_host(const fvm_op_call *call) {
  memcpy(call->writes[0]->data, call->reads[0]->data, 4);
  return 0;
}

TEST_WITH(ON_CUDA | BOTH_STREAM_KINDS, a_cpu_consumer_waits_until_its_producer_has_finished) {
  fvm_vm *vm = new_vm();
  fvm_stream *device = vm_stream(vm, test_device), *host = vm_stream(vm, (fvm_device){FVM_DEVICE_CPU, 0});
  fvm_tensor *shared = wrap_word(device, new_word_in(PINNED_MEMORY, 0)), *copy = new_scalar(host);
  const fvm_op op = {sizeof op, "copy", copy_on_host, &shared, 1, &copy, 1, .flags = FVM_OP_OVERWRITES};
  for (uint32_t round = 1; round <= 5; round++) {
    CHECK_OK(submit_store(device, shared, round, 2 * MILLISECOND));
    CHECK_OK(fvm_submit(host, &op));
    CHECK_EQ(item(copy), round);
  }
  fvm_stream_release(host);
  END_VM(vm, device, shared, copy);
}

TEST_WITH(ON_CUDA | BOTH_STREAM_KINDS, the_host_can_launch_on_the_native_stream_after_a_flush) {
  uint32_t *word = new_word(0);
  fvm_vm *vm = new_vm();
  fvm_stream *stream = vm_stream(vm, test_device);
  fvm_tensor *tensor = new_scalar(stream);
  void *native;
  CHECK_OK(fvm_stream_native(stream, &native));
  gate closed = submit_gate(stream);
  CHECK_OK(submit_store(stream, tensor, 5, 0));
  CHECK_OK(fvm_stream_flush(stream));
  GPU_CHECK(launch_add_words(kernels(), native, word, fvm_tensor_describe(tensor)->data, NULL, 1, 1));
  open_gate(closed);
  CHECK_EQ(read_word(native, word, NULL), 6);
  END_VM(vm, stream, tensor);
}

TEST_WITH(ON_CUDA | BOTH_STREAM_KINDS, an_owned_stream_does_not_wait_for_the_legacy_stream) {
  fvm_vm *vm = new_vm();
  fvm_stream *stream = vm_stream(vm, test_device);
  fvm_tensor *tensor = new_scalar(stream);
  gate closed = close_gate(NULL);
  CHECK_OK(submit_store(stream, tensor, 1, 0));
  CHECK_EQ(item(tensor), 1);
  open_gate(closed);
  END_VM(vm, stream, tensor);
}

TEST_WITH(ON_CUDA | BOTH_STREAM_KINDS, a_read_waits_for_its_last_write_and_not_for_the_work_behind_it) {
  fvm_vm *vm = new_vm();
  fvm_stream *stream = vm_stream(vm, test_device);
  fvm_tensor *tensors[8];
  uint32_t values[COUNT(tensors)];
  void *outs[COUNT(tensors)];
  CHECK_OK(fvm_prepare_with(test_device, FVM_PREPARE_KERNEL_BATCHES));
  for (uint32_t i = 0; i < COUNT(tensors); i++) {
    tensors[i] = new_scalar(stream);
    outs[i] = &values[i];
    CHECK_OK(submit_store(stream, tensors[i], 10 + i, MILLISECOND));
  }
  gate closed = submit_gate(stream);
  CHECK_OK(fvm_stream_flush(stream));

  const uint64_t ahead = counters().reads_ahead;
  CHECK_EQ(item(tensors[3]), 13);
  CHECK_OK(fvm_tensor_item_many(tensors, NULL, COUNT(tensors), NULL, outs));
  for (uint32_t i = 0; i < COUNT(tensors); i++) CHECK_EQ(values[i], 10 + i);
  CHECK_EQ(counters().reads_ahead - ahead, 2);
  open_gate(closed);
  end_vm(vm, stream, tensors, COUNT(tensors));
}

TEST_WITH(ON_STANDIN, a_ready_value_does_not_wait_for_a_pending_read_that_a_flush_has_put_its_stream_behind) {
  fvm_vm *vm = new_vm();
  fvm_stream *stream = vm_stream(vm, test_device), *other = vm_stream(vm, test_device);
  fvm_tensor *ready = new_scalar(stream), *late = new_scalar(stream);
  fvm_pending *pending;
  CHECK_OK(submit_store(stream, ready, 5, 0));
  CHECK_OK(fvm_stream_synchronize(stream));
  gate closed = submit_gate(other);
  CHECK_OK(submit_store(other, late, 6, 0));
  CHECK_OK(fvm_tensor_item_start(&late, NULL, 1, NULL, &pending));
  CHECK_OK(fvm_stream_flush(stream));
  CHECK_EQ(item(ready), 5);
  open_gate(closed);
  CHECK_EQ(wait_word(pending), 6);
  fvm_pending_release(pending);
  fvm_stream_release(other);
  END_VM(vm, stream, ready, late);
}

static struct {
  fvm_stream *stream;
  fvm_tensor *input;
  host_gate first, second;
  int checks;
} rewritten;

// Rewrites the input while a submit waits for it, so that the submit takes its turn and waits again. Then cancels it.
static bool rewrite_then_cancel(void *unused) {
  if (rewritten.first) return ++rewritten.checks == 5;
  CHECK_OK(submit_host_gate(rewritten.stream, rewritten.input, &rewritten.second));
  rewritten.first = true;
  return unused;
}

TEST_WITH(ON_STANDIN | ISOLATED, a_submit_that_was_cancelled_in_its_turn_does_not_make_the_next_wait_for_the_device) {
  const fvm_vm_options options = {sizeof options, .defaults = OPTIONS(.cancelled = rewrite_then_cancel)};
  const fvm_stream_options inlined = {sizeof inlined, .flags = FVM_STREAM_INLINE};
  fvm_vm *vm;
  fvm_stream *stream;
  CHECK_OK(fvm_vm_create(&options, &vm));
  CHECK_OK(fvm_stream_create(vm, test_device, &inlined, &stream));
  rewritten.stream = vm_stream(vm, test_device);
  rewritten.input = new_scalar(rewritten.stream);
  fvm_tensor *sum = new_scalar(stream);
  gate closed = submit_gate(stream);
  CHECK_OK(submit_store(rewritten.stream, rewritten.input, 40, 0));
  CHECK_OK(submit_host_gate(rewritten.stream, rewritten.input, &rewritten.first));
  CHECK_ERROR(submit_add(stream, sum, rewritten.input, 1), FVM_ERR_CANCELLED, "");

  rewritten.second = true;
  CHECK_OK(submit_add(stream, sum, rewritten.input, 2));
  open_gate(closed);
  CHECK_EQ(item(sum), 42);
  fvm_stream_release(rewritten.stream);
  END_VM(vm, stream, rewritten.input, sum);
}

// As a loop does that replays a graph on the stream, and logs its result a step behind.
TEST_WITH(ON_CUDA | BOTH_STREAM_KINDS, a_pending_read_stays_ahead_of_what_the_host_launches_after_a_flush) {
  fvm_vm *vm = new_vm();
  fvm_stream *stream = vm_stream(vm, test_device), *other = vm_stream(vm, test_device);
  fvm_tensor *tensor = new_scalar(stream);
  void *native;
  CHECK_OK(fvm_stream_native(stream, &native));
  for (int round = 0; round < 40; round++) {
    // A value that is ready is read on the stream itself, and one that another stream is writing on a lane.
    fvm_pending *pending = NULL;
    CHECK_OK(submit_store(round % 2 ? other : stream, tensor, 1, round % 2 * MILLISECOND));
    CHECK_OK(fvm_stream_synchronize(stream));
    CHECK_OK(fvm_tensor_item_start(&tensor, NULL, 1, NULL, &pending));
    CHECK_OK(fvm_stream_flush(stream));
    store(native, fvm_tensor_describe(tensor)->data, 2, 0);
    CHECK_OK(submit_add(stream, tensor, tensor, 0));
    CHECK_EQ(wait_word(pending), 1);
    fvm_pending_release(pending);
    CHECK_EQ(item(tensor), 2);
  }
  fvm_stream_release(other);
  END_VM(vm, stream, tensor);
}

TEST_WITH(ON_CUDA | BOTH_STREAM_KINDS, a_read_does_not_wait_for_work_behind_a_write_that_is_not_yet_launched) {
  fvm_vm *vm = new_vm();
  fvm_stream *stream = vm_stream(vm, test_device);
  fvm_tensor *tensor = new_scalar(stream);
  for (uint32_t round = 0; round < 10; round++) {
    CHECK_OK(submit_store(stream, tensor, round, 0));
    gate closed = submit_gate(stream);
    CHECK_EQ(item(tensor), round);
    open_gate(closed);
  }
  END_VM(vm, stream, tensor);
}

TEST_WITH(ON_CUDA | BOTH_STREAM_KINDS, a_later_write_or_free_waits_for_a_read_that_went_ahead) {
  fvm_vm *vm = new_vm();
  fvm_stream *stream = vm_stream(vm, test_device);
  fvm_tensor *unrelated = new_scalar(stream);
  for (uint32_t round = 0; round < 60; round++) {
    fvm_tensor *tensor = new_scalar(stream);
    fvm_pending *pending;
    CHECK_OK(submit_store(stream, tensor, round, 200 * MICROSECOND));
    CHECK_OK(submit_store(stream, unrelated, 0, 0));
    CHECK_OK(fvm_stream_flush(stream));
    CHECK_OK(fvm_tensor_item_start(&tensor, NULL, 1, NULL, &pending));
    if (round % 2) CHECK_OK(submit_store(stream, tensor, ~round, 0));
    fvm_tensor_release(tensor);
    CHECK_EQ(wait_word(pending), round);
    fvm_pending_release(pending);
  }
  END_VM(vm, stream, unrelated);
}

TEST_WITH(ON_CUDA, an_adopted_stream_is_read_and_synchronised_behind_the_hosts_own_work) {
  const CUstream natives[] = {NULL, CU_STREAM_LEGACY, new_stream()};
  for (size_t n = 0; n < COUNT(natives); n++) {
    uint32_t *word = new_word(0), *on_host = new_word_in(PINNED_MEMORY, 0);
    fvm_vm *vm = new_vm();
    fvm_stream *stream = adopt(vm, natives[n]);
    fvm_tensor *tensor = wrap_word(stream, word);
    CHECK_OK(submit_store(stream, tensor, 1, 0));
    CHECK_OK(submit_add(stream, tensor, tensor, 1));
    CHECK_EQ(item(tensor), 2);

    store(natives[n], word, 3, 2 * MILLISECOND);
    CHECK_EQ(item(tensor), 3);
    store(natives[n], on_host, 4, 2 * MILLISECOND);
    CHECK_OK(fvm_stream_synchronize(stream));
    CHECK_EQ(*on_host, 4);
    END_VM(vm, stream, tensor);
    CHECK_EQ(read_word(natives[n], word, NULL), 3);
  }
  end_stream(natives[2]);
}

TEST_WITH(ON_CUDA, an_adopted_stream_may_be_destroyed_once_its_handles_are_released) {
  CUstream native = new_stream();
  fvm_vm *vm = new_vm();
  fvm_stream *stream = adopt(vm, native);
  fvm_tensor *tensor = new_scalar(stream);
  void *reported;
  CHECK_OK(fvm_stream_native(stream, &reported));
  CHECK(reported == native);
  CHECK_OK(submit_store(stream, tensor, 1, 5 * MILLISECOND));
  fvm_tensor_release(tensor);
  fvm_stream_release(stream);
  GPU_CHECK(cu.StreamDestroy(native));
  CHECK_OK(fvm_vm_destroy(vm));
}

TEST_WITH(ON_CUDA, the_per_thread_handle_cannot_be_adopted) {
  fvm_vm *vm = new_vm();
  const fvm_stream_options options = {sizeof options, .flags = FVM_STREAM_ADOPT, .native_stream = CU_STREAM_PER_THREAD};
  fvm_stream *stream = NULL;
  CHECK_ERROR(fvm_stream_create(vm, test_device, &options, &stream), FVM_ERR_INVALID_ARGUMENT, "per-thread");
  END_VM(vm, stream, NULL);
}

// Were the driver's launch queue to fill up, the worker would block in a call that no timeout can end.
TEST_WITH(ON_CUDA | BOTH_STREAM_KINDS, submitting_behind_a_stuck_kernel_times_out_before_the_driver_blocks) {
  const fvm_vm_options options = {sizeof options, .defaults = OPTIONS(.timeout_ns = 300 * MILLISECOND)};
  fvm_vm *vm;
  CHECK_OK(fvm_vm_create(&options, &vm));
  fvm_stream *stream = vm_stream(vm, test_device);
  fvm_tensor *tensor = wrap_word(stream, new_word(0));
  gate closed = submit_oldest_gate(stream);
  uint32_t accepted = 0;
  fvm_status status;
  while ((status = submit_add(stream, tensor, tensor, 1)) == FVM_OK) CHECK_LE(++accepted, 2000);
  CHECK_ERROR(status, FVM_ERR_TIMEOUT, "'gate'");
  open_gate(closed);
  uint32_t sum;
  CHECK_OK(fvm_tensor_item(tensor, WORD, OPTIONS(.timeout_ns = 30 * SECOND), &sum));
  CHECK_EQ(sum, accepted);
  END_VM(vm, stream, tensor);
}

TEST_WITH(ON_STANDIN | ISOLATED, a_read_whose_lane_gets_no_thread_is_refused_and_holds_nothing_up) {
  if (test_is_sanitized()) test_skip("a sanitizer needs address space of its own");
  fvm_vm *vm = new_vm();
  fvm_stream *stream = vm_stream(vm, test_device), *other = vm_stream(vm, test_device);
  fvm_tensor *tensor = new_scalar(stream);
  fvm_pending *pending;
  // This makes the lane, which needs no worker for a write that has been launched.
  CHECK_OK(submit_store(stream, tensor, 1, 20 * MILLISECOND));
  gate closed = submit_gate(stream);
  CHECK_OK(fvm_stream_flush(stream));
  CHECK_EQ(item(tensor), 1);
  open_gate(closed);
  host_gate opened = false;
  CHECK_OK(submit_host_gate(other, tensor, &opened));

  struct rlimit usual;
  getrlimit(RLIMIT_AS, &usual);
  setrlimit(RLIMIT_AS, &(struct rlimit){0, usual.rlim_max});
  const fvm_status status = fvm_tensor_item_start(&tensor, NULL, 1, NULL, &pending);
  setrlimit(RLIMIT_AS, &usual);
  CHECK_ERROR(status, FVM_ERR_OUT_OF_MEMORY, "cannot start the worker");

  CHECK_OK(fvm_tensor_item_start(&tensor, NULL, 1, NULL, &pending));
  opened = true;
  CHECK_EQ(wait_word(pending), 1);
  fvm_pending_release(pending);
  fvm_stream_release(other);
  END_VM(vm, stream, tensor);
}
