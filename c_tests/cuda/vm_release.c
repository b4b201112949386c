// What has been released is not touched again, whatever others are doing. The stand-in aborts if it is.
#include "fixture.h"

static int32_t do_nothing(const fvm_op_call *call) { return call == NULL; }

// Has the VM wait for an adopted stream's op, on a worker and in its own end, while the host destroys that stream.
static fvm_status outlive_an_adopted_stream(bool faults) {
  CUstream native = new_stream();
  fvm_vm *vm = new_vm();
  fvm_stream *stream = adopt(vm, native), *host = vm_stream(vm, (fvm_device){FVM_DEVICE_CPU, 0});
  fvm_tensor *tensor = wrap_word(stream, new_word_in(PINNED_MEMORY, 0));
  gate closed = submit_gate(stream);
  CHECK_OK(faults ? submit_fault(stream, tensor) : submit_store(stream, tensor, 1, 0));
  CHECK_OK(fvm_submit(host, &(fvm_op){sizeof(fvm_op), .run = do_nothing, .reads = &tensor, .read_count = 1}));
  fvm_tensor_release(tensor);
  fvm_stream_release(stream);
  GPU_CHECK(cu.StreamDestroy(native));
  sleep_for(5 * MILLISECOND);
  open_gate(closed);
  fvm_stream_release(host);
  return fvm_vm_destroy(vm);
}

TEST_WITH(ON_CUDA, a_consumer_that_polls_a_destroyed_stream_asks_only_its_events) {
  CHECK_OK(outlive_an_adopted_stream(false));
}

TEST_WITH(ON_CUDA | ISOLATED, a_fault_does_not_bring_a_destroyed_streams_handle_back_into_use) {
  CHECK(is_ok_or_device_error(outlive_an_adopted_stream(true)));
  CHECK_EQ(cu.StreamSynchronize(NULL), CUDA_ERROR_LAUNCH_FAILED);
}

static fvm_stream *adopted;
static gate closed;

static void use_and_release(void *view) {
  use_device(0);
  closed = submit_gate(adopted);
  CHECK_OK(submit_store(adopted, view, 1, 0));
  fvm_tensor_release(view);
}

static void use_and_release_on_another_thread(void *view) { join(spawn(use_and_release, view)); }

// One release finds that it cannot free in stream order. While it asks, the other view is used and released.
TEST_WITH(ON_STANDIN | ISOLATED, of_two_views_released_at_once_each_waits_for_the_others_last_use) {
  fvm_vm *vm = new_vm();
  fvm_tensor *tensor, *view;
  adopted = adopt(vm, NULL);
  CHECK_OK(fvm_tensor_create(adopted, WORD, 1, (int64_t[]){64}, &tensor));
  CHECK_OK(fvm_tensor_view(tensor, 0, NULL, NULL, 0, &view));
  CHECK_OK(fvm_stream_synchronize(adopted));
  const uint64_t frees = standin()->calls("cuMemFreeAsync");

  standin()->fail("cuStreamIsCapturing", 1, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
  standin()->while_failing(use_and_release_on_another_thread, view);
  fvm_tensor_release(tensor);
  CHECK(standin()->failed());
  CHECK_EQ(standin()->calls("cuMemFreeAsync"), frees);

  open_gate(closed);
  CHECK_OK(fvm_stream_synchronize(adopted));
  CHECK_EQ(standin()->calls("cuMemFreeAsync"), frees + 1);
  END_VM(vm, adopted, NULL);
}

// Registered memory keeps its address, as a new allocation after a reset often does.
TEST_WITH(ON_STANDIN | ISOLATED, a_wrap_after_a_reset_inherits_nothing_from_a_wrap_of_the_same_address_before_it) {
  fvm_vm *vm = new_vm();
  fvm_stream *streams[2];
  fvm_tensor *tensors[2];
  for (uint32_t life = 0; life < 2; life++) {
    use_device(0);
    *(uint32_t *)scratch() = 5 + life;
    GPU_CHECK(cu.MemHostRegister(scratch(), 4096, 0));
    tensors[life] = wrap_word(streams[life] = vm_stream(vm, test_device), scratch());
    CHECK_EQ(item(tensors[life]), 5 + life);
    if (life == 1) break;
    CHECK_OK(submit_fault(streams[0], tensors[0]));
    CHECK_ERROR(fvm_stream_synchronize(streams[0]), FVM_ERR_DEVICE, "");
    GPU_CHECK(cu.DevicePrimaryCtxReset(0));
  }
  for (int life = 0; life < 2; life++) fvm_tensor_release(tensors[life]), fvm_stream_release(streams[life]);
  CHECK(is_ok_or_device_error(fvm_vm_destroy(vm)));
}

static void count_deletion(void *deletions) { ++*(_Atomic int *)deletions; }

TEST_WITH(ON_STANDIN | ISOLATED, a_context_destroyed_after_a_destroy_that_timed_out_is_not_given_to_the_driver) {
  CUcontext own;
  GPU_CHECK(cu.CtxCreate(&own, 0, 0));
  fvm_vm *doomed;
  CHECK_OK(fvm_vm_create(&(fvm_vm_options){.struct_size = sizeof(fvm_vm_options), .defaults = SOON}, &doomed));
  fvm_stream *stream = vm_stream(doomed, test_device);
  fvm_tensor *tensor;
  _Atomic int deletions = 0;
  CHECK_OK(fvm_tensor_wrap(stream, new_word(0), WORD, 0, NULL, NULL, count_deletion, &deletions, &tensor));
  host_gate opened = false;
  const int threads = thread_count();
  CHECK_OK(submit_host_gate(stream, tensor, &opened));
  CHECK_ERROR(fvm_vm_destroy(doomed), FVM_ERR_TIMEOUT, "");
  fvm_tensor_release(tensor);
  fvm_stream_release(stream);
  opened = true;
  AWAIT(thread_count() < threads);
  GPU_CHECK(cu.CtxDestroy(own));

  const uint64_t before = standin()->calls("cuCtxGetId");
  fvm_vm *vm = new_vm();
  fvm_stream *host = vm_stream(vm, (fvm_device){FVM_DEVICE_CPU, 0});
  CHECK_OK(fvm_stream_synchronize(host));
  CHECK_EQ(deletions, 1);
  CHECK_EQ(standin()->calls("cuCtxGetId"), before);
  END_VM(vm, host, NULL);
}

TEST_WITH(ON_STANDIN | ISOLATED, a_tensor_that_a_built_in_op_failed_to_write_is_never_left_to_the_callers_own_copy) {
  enum { BYTES = 1 << 20 };
  fvm_vm *vm = new_vm();
  fvm_stream *stream = adopt(vm, new_stream());
  uint32_t *words = upload(scratch(), BYTES), out;
  fvm_tensor *all, *first = wrap_word(stream, words);
  CHECK_OK(fvm_tensor_wrap(stream, words, WORD, 1, (int64_t[]){BYTES / 4}, NULL, NULL, NULL, &all));
  standin()->fail("cuMemHostAlloc", 1, CUDA_ERROR_OUT_OF_MEMORY);
  CHECK_OK(fvm_tensor_write(all, scratch(), BYTES));
  CHECK(standin()->failed());
  // The read itself finds no pinned memory either.
  standin()->fail("cuMemHostAlloc", 1, CUDA_ERROR_OUT_OF_MEMORY);
  CHECK_ERROR(fvm_tensor_item(first, WORD, NULL, &out), FVM_ERR_OP_FAILED, "cuMemHostAlloc");
  CHECK(standin()->failed());
  CHECK_ERROR(fvm_tensor_item(first, WORD, NULL, &out), FVM_ERR_OP_FAILED, "cuMemHostAlloc");
  CHECK_EQ(fvm_last_native_error(), CUDA_ERROR_OUT_OF_MEMORY);
  END_VM(vm, stream, all, first);
}
