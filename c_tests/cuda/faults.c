// A faulted kernel and a reset context give errors: never a hang, a stale value or a write to a dead slot.
#include "fixture.h"

#define CHECK_FAULTED(call) CHECK_ERROR(call, FVM_ERR_DEVICE, "CUDA_ERROR_LAUNCH_FAILED")

// Opens the gate only once the wait is under way, so that the fault meets a read that is already enqueued.
static bool open_gate_in_wait(void *closed) {
  open_gate(closed);
  return false;
}

static void check_fault_during_a_read(uint32_t route) {
  CUstream stream = new_stream();
  uint32_t *word = new_word(1), out = UNTOUCHED;
  CHECK_EQ(read_word(stream, word, NULL), 1);
  gate closed = close_gate(stream);
  GPU_CHECK(launch_fault(kernels(), stream));
  fvm_pending *pending = start_word(stream, word, OPTIONS(.route = route));

  const fvm_read_options *options = OPTIONS(.route = route, .cancelled = open_gate_in_wait, .context = closed);
  CHECK_FAULTED(fvm_read_with(test_device, stream, word, 4, options, &out));
  CHECK_EQ(fvm_last_native_error(), CUDA_ERROR_LAUNCH_FAILED);
  CHECK_FAULTED(fvm_pending_test(pending, &(bool){false}));
  CHECK_FAULTED(fvm_pending_wait(pending, NULL, (void *[]){&out}));
  fvm_pending_release(pending);
  CHECK_FAULTED(fvm_read(test_device, stream, word, 4, &out));
  CHECK_FAULTED(fvm_read(test_device, NULL, word, 0, &out));
  CHECK_EQ(out, UNTOUCHED);
}

TEST_WITH(ON_CUDA | ISOLATED, a_fault_ends_a_polled_read) { check_fault_during_a_read(FVM_ROUTE_POLL); }

TEST_WITH(ON_STANDIN | ISOLATED, a_fault_ends_a_synced_read) { check_fault_during_a_read(FVM_ROUTE_SYNC); }

static int32_t must_not_run(const fvm_op_call *call) {
  (void)call;
  FAIL("an op ran on what a faulted kernel was to write");
}

TEST_WITH(ON_CUDA | ISOLATED | BOTH_STREAM_KINDS, a_faulted_op_fails_its_readers_and_its_stream) {
  fvm_vm *vm = new_vm();
  fvm_stream *stream = vm_stream(vm, test_device), *host;
  CHECK_OK(fvm_stream_create(vm, (fvm_device){FVM_DEVICE_CPU, 0}, NULL, &host));
  fvm_tensor *tensor = new_scalar(stream);
  uint32_t out = UNTOUCHED;
  CHECK_OK(submit_store(stream, tensor, 1, 0));
  CHECK_EQ(item(tensor), 1);
  gate closed = submit_gate(stream);
  CHECK_OK(submit_fault(stream, tensor));
  CHECK_OK(fvm_stream_flush(stream));
  CHECK_OK(fvm_submit(host, &(fvm_op){sizeof(fvm_op), .run = must_not_run, .reads = &tensor, .read_count = 1}));

  CHECK_FAULTED(fvm_tensor_item(tensor, WORD, OPTIONS(.cancelled = open_gate_in_wait, .context = closed), &out));
  CHECK_EQ(fvm_last_native_error(), CUDA_ERROR_LAUNCH_FAILED);
  CHECK_FAULTED(fvm_tensor_item(tensor, WORD, NULL, &out));
  CHECK_EQ(out, UNTOUCHED);
  CHECK_FAULTED(fvm_stream_synchronize(stream));
  CHECK(fvm_stream_synchronize(host) != FVM_OK);
  CHECK_MESSAGE("CUDA_ERROR_LAUNCH_FAILED");

  fvm_tensor_release(tensor);
  fvm_stream_release(stream);
  fvm_stream_release(host);
  CHECK(is_ok_or_device_error(fvm_vm_destroy(vm)));
}

TEST_WITH(ON_CUDA | ISOLATED | BOTH_STREAM_KINDS, synchronising_an_idle_stream_reports_another_streams_fault) {
  fvm_vm *vm = new_vm();
  fvm_stream *used = vm_stream(vm, test_device), *unused = vm_stream(vm, test_device);
  fvm_tensor *tensor = new_scalar(used);
  CHECK_OK(submit_store(used, tensor, 1, 0));
  CHECK_OK(fvm_stream_synchronize(used));
  GPU_CHECK(launch_fault(kernels(), NULL));
  CHECK_EQ(cu.StreamSynchronize(NULL), CUDA_ERROR_LAUNCH_FAILED);
  CHECK_FAULTED(fvm_stream_synchronize(used));
  CHECK_FAULTED(fvm_stream_synchronize(unused));

  fvm_tensor_release(tensor);
  fvm_stream_release(used);
  fvm_stream_release(unused);
  CHECK(is_ok_or_device_error(fvm_vm_destroy(vm)));
}

static void synchronize(void *stream) { CHECK_OK(fvm_stream_synchronize(stream)); }

static void synchronize_on_another_thread(void *stream) { join(spawn(synchronize, stream)); }

TEST_WITH(ON_STANDIN | ISOLATED | BOTH_STREAM_KINDS, a_fault_is_reported_though_another_thread_saw_the_last_op_finish) {
  fvm_vm *vm = new_vm();
  fvm_stream *stream = vm_stream(vm, test_device);
  gate closed = submit_gate(stream);  // Or a slow flush could see the op finish, and leave no query to fail.
  CHECK_OK(fvm_stream_flush(stream));

  standin()->fail("cuEventQuery", 1, CUDA_ERROR_LAUNCH_FAILED);
  standin()->while_failing(synchronize_on_another_thread, stream);
  open_gate(closed);
  CHECK_FAULTED(fvm_stream_synchronize(stream));
  CHECK_FAULTED(fvm_stream_synchronize(stream));
  CHECK_FAULTED(fvm_vm_destroy(vm));
  fvm_stream_release(stream);
}

static void reset_device(void) {
  const CUcontext before = current_context();
  GPU_CHECK(cu.DevicePrimaryCtxReset(0));
  use_device(0);
  CHECK(current_context() == before);
}

static void check_reads_work(uint32_t value) {
  static uint32_t out[1024];
  uint32_t *word = new_word(value), *large = upload(out, sizeof out);
  const fvm_source sources[] = {{word, 4}, {word, 4}, {word, 4}, {word, 4}};
  for (int i = 0; i < 4; i++) CHECK_EQ(read_word(NULL, word, NULL), value);
  CHECK_OK(fvm_read(test_device, NULL, large, sizeof out, out));
  for (int prepared = 0; prepared <= 1; prepared++) {
    if (prepared) CHECK_OK(fvm_prepare_with(test_device, FVM_PREPARE_KERNEL_BATCHES));
    out[3] = UNTOUCHED;
    CHECK_OK(fvm_read_many(test_device, NULL, sources, 4, NULL, (void *[]){out, out + 1, out + 2, out + 3}));
    CHECK_EQ(out[3], value);
  }
}

TEST_WITH(ON_CUDA | ISOLATED, after_a_reset_old_handles_give_errors_and_new_reads_start_afresh) {
  check_reads_work(1);
  uint32_t *word = new_word(2), out = UNTOUCHED;
  fvm_vm *vm = new_vm();
  fvm_stream *stream = vm_stream(vm, test_device);
  fvm_tensor *tensor = new_scalar(stream);
  CHECK_OK(submit_store(stream, tensor, 3, 0));
  CHECK_EQ(item(tensor), 3);
  CHECK_OK(fvm_stream_synchronize(stream));
  store(NULL, word, 4, 20 * MILLISECOND);
  fvm_pending_release(start_word(NULL, word, NULL));
  fvm_pending *pending = start_word(NULL, word, NULL);

  reset_device();
  CHECK_ERROR(fvm_pending_test(pending, &(bool){false}), FVM_ERR_DEVICE, "context");
  CHECK_ERROR(fvm_pending_wait(pending, NULL, (void *[]){&out}), FVM_ERR_DEVICE, "context");
  fvm_pending_release(pending);
  CHECK_ERROR(fvm_tensor_item(tensor, WORD, NULL, &out), FVM_ERR_DEVICE, "context");
  CHECK_EQ(out, UNTOUCHED);
  CHECK(fvm_tensor_fill(tensor, &out, 4) != FVM_OK || fvm_stream_synchronize(stream) != FVM_OK);
  check_reads_work(5);

  fvm_stream *fresh = vm_stream(vm, test_device);
  fvm_tensor *fresh_tensor = new_scalar(fresh);
  CHECK_OK(submit_store(fresh, fresh_tensor, 6, 0));
  CHECK_EQ(item(fresh_tensor), 6);
  fvm_tensor_release(tensor);
  fvm_tensor_release(fresh_tensor);
  fvm_stream_release(stream);
  fvm_stream_release(fresh);
  CHECK(is_ok_or_device_error(fvm_vm_destroy(vm)));
}

TEST_WITH(ON_CUDA | ISOLATED, a_result_that_outlives_its_context_gives_an_error) {
  uint32_t *word = new_word(1), out = UNTOUCHED;
  CUcontext own;
  GPU_CHECK(cu.CtxCreate(&own, 0, 0));
  fvm_pending *pending = start_word(NULL, new_word(2), NULL);
  GPU_CHECK(cu.CtxDestroy(own));
  CHECK_ERROR(fvm_pending_wait(pending, NULL, (void *[]){&out}), FVM_ERR_DEVICE, "context");
  CHECK_EQ(out, UNTOUCHED);
  fvm_pending_release(pending);
  CHECK_EQ(read_word(NULL, word, NULL), 1);
}

TEST_WITH(ON_STANDIN | ISOLATED, resets_do_not_add_up_in_the_pinned_counter) {
  for (uint32_t round = 0; round < 4; round++) {
    check_reads_work(round);
    CHECK_EQ(counters().pinned_bytes, standin()->stats().pinned_bytes);
    reset_device();
  }
}

TEST_WITH(ON_STANDIN | ISOLATED, a_reset_cures_a_fault) {
  check_fault_during_a_read(FVM_ROUTE_POLL);
  reset_device();
  check_reads_work(2);
}

static void read_nothing(void *unused) {
  CHECK_OK(fvm_read(test_device, NULL, NULL, 0, NULL));
  (void)unused;
}

TEST_WITH(ON_CUDA | ISOLATED, a_reset_context_that_nobody_revives_gives_an_error_or_a_fresh_start) {
  uint32_t *word = new_word(1), out = UNTOUCHED;
  CHECK_EQ(read_word(NULL, word, NULL), 1);
  join(spawn(read_nothing, NULL));
  GPU_CHECK(cu.DevicePrimaryCtxReset(0));
  const fvm_status status = fvm_read(test_device, NULL, word, 4, &out);
  CHECK(status == FVM_ERR_DEVICE || status == FVM_ERR_INVALID_ARGUMENT);
  CHECK_EQ(out, UNTOUCHED);
  join(spawn(read_nothing, NULL));
}
