// The pinned slot, polling and gathering really happen, as fvm's counters and the driver's both show.
#include "fixture.h"

static uint64_t calls(const char *name) { return standin()->calls(name); }

TEST_WITH(ON_STANDIN, the_poll_route_needs_no_event_and_the_sync_route_does) {
  uint32_t *word = new_word(1), out;
  const fvm_counters before = counters();
  standin()->hold_events(true);
  CHECK_EQ(read_word(NULL, word, NULL), 1);
  CHECK_EQ(counters().reads_polled - before.reads_polled, 1);
  standin()->hold_events(false);
  GPU_CHECK(cu.CtxSynchronize());

  standin()->hold_events(true);
  CHECK_ERROR(
      fvm_read_with(test_device, NULL, word, 4, OPTIONS(.route = FVM_ROUTE_SYNC, .timeout_ns = 20 * MILLISECOND), &out),
      FVM_ERR_TIMEOUT, "");
  standin()->hold_events(false);
}

TEST_WITH(ON_STANDIN | ISOLATED, a_read_frees_the_last_slot_without_asking_the_driver) {
  uint32_t *word = new_word(1);
  for (int i = 0; i < 60; i++) {
    fvm_pending *pending = start_word(NULL, word, NULL);
    GPU_CHECK(cu.StreamSynchronize(NULL));  // So that the wait is too short to query anything itself.
    CHECK_EQ(wait_word(pending), 1);
    fvm_pending_release(pending);
  }
  CHECK_EQ(standin()->calls("cuEventQuery"), 0);
  CHECK_EQ(counters().pinned_bytes, 192 << 10);
}

TEST_WITH(ON_STANDIN | BOTH_STREAM_KINDS, an_item_does_not_wait_for_the_event_behind_its_copy) {
  fvm_vm *vm = new_vm();
  fvm_stream *stream = vm_stream(vm, test_device);
  fvm_tensor *tensor = new_scalar(stream);
  CHECK_OK(submit_store(stream, tensor, 1, 0));
  CHECK_OK(fvm_stream_synchronize(stream));
  standin()->hold_events(true);
  CHECK_EQ(item(tensor), 1);
  standin()->hold_events(false);
  END_VM(vm, stream, tensor);
}

// A read's event is the last thing on its stream, so the stream is busy for as long as that event is not done.
TEST_WITH(ON_GPU, a_real_device_delivers_most_values_before_their_event) {
  test_skip_if_kernels_are_serial(NULL);
  CUstream stream = new_stream();
  uint32_t *word = new_word(1), early = 0;
  for (int i = 0; i < 1000; i++) {
    CHECK_EQ(read_word(stream, word, NULL), 1);
    early += cu.StreamQuery(stream) == CUDA_ERROR_NOT_READY;
    GPU_CHECK(cu.StreamSynchronize(stream));
  }
  CHECK_GE(early, 500);
  end_stream(stream);
}

static void check_all_reads_are_synced(const fvm_read_options *options) {
  uint32_t *word = new_word(1);
  const fvm_counters before = counters();
  for (int i = 0; i < 50; i++) CHECK_EQ(read_word(NULL, word, options), 1);
  CHECK_EQ(counters().reads_synced - before.reads_synced, 50);
  CHECK_EQ(counters().reads_polled, before.reads_polled);
}

TEST_WITH(ON_CUDA, the_sync_route_never_polls) { check_all_reads_are_synced(OPTIONS(.route = FVM_ROUTE_SYNC)); }

TEST_WITH(ON_STANDIN | ISOLATED, the_environment_can_choose_the_sync_route) {
  setenv("FVM_ROUTE", "sync", 1);
  check_all_reads_are_synced(NULL);
}

TEST_WITH(ON_STANDIN | UNOPENED, the_sync_route_is_the_default_without_concurrent_managed_access) {
  setenv("STANDIN_CONCURRENT_MANAGED_ACCESS", "0", 1);
  test_open_device();
  check_all_reads_are_synced(NULL);

  uint32_t *word = new_word(1);
  standin()->hold_events(true);
  CHECK_EQ(read_word(NULL, word, OPTIONS(.route = FVM_ROUTE_POLL)), 1);
  standin()->hold_events(false);
}

static uint64_t sleeps_before;

static void open_once_the_reader_has_slept(void *closed) {
  AWAIT(counters().sleeps > sleeps_before);
  open_gate(closed);
}

TEST_WITH(ON_CUDA, only_the_spin_policy_stays_awake_through_a_long_kernel) {
  test_skip_if_kernels_are_serial(NULL);
  uint32_t *word = new_word(0);
  sleeps_before = counters().sleeps;
  store(NULL, word, 1, 100 * MILLISECOND);
  CHECK_EQ(read_word(NULL, word, OPTIONS(.policy = FVM_WAIT_SPIN)), 1);
  CHECK_EQ(counters().sleeps, sleeps_before);

  const uint32_t others[] = {FVM_WAIT_ADAPTIVE, FVM_WAIT_BLOCK};
  for (size_t i = 0; i < COUNT(others); i++) {
    sleeps_before = counters().sleeps;
    const pthread_t opener = spawn(open_once_the_reader_has_slept, close_gate(NULL));
    CHECK_EQ(read_word(NULL, word, OPTIONS(.policy = others[i])), 1);
    join(opener);
  }
}

TEST_WITH(ON_STANDIN | ISOLATED, a_warm_read_is_one_copy_into_pinned_memory_and_one_event) {
  uint32_t *word = new_word(1);
  CHECK_EQ(counters().pinned_bytes, 0);
  for (int i = 0; i < 10; i++) CHECK_EQ(read_word(NULL, word, NULL), 1);
  const fvm_counters before = counters();
  CHECK_GE(before.pinned_bytes, 512);
  CHECK_EQ(before.pinned_bytes, standin()->stats().pinned_bytes);

  const uint64_t copies = calls("cuMemcpyDtoHAsync"), events = calls("cuEventRecord");
  const uint64_t pushes = calls("cuCtxPushCurrent"), created = calls("cuEventCreate");
  standin()->forbid_waits(true);  // As a copy to pageable memory would.
  for (int i = 0; i < 300; i++) CHECK_EQ(read_word(NULL, word, NULL), 1);
  CHECK_EQ(calls("cuMemcpyDtoHAsync") - copies, 300);
  CHECK_EQ(calls("cuEventRecord") - events, 300);
  CHECK_EQ(calls("cuCtxPushCurrent"), pushes);
  CHECK_EQ(counters().pinned_bytes, before.pinned_bytes);
  CHECK_EQ(counters().read_instructions, before.read_instructions);
  CHECK_EQ(calls("cuEventCreate"), created);
}

TEST_WITH(ON_STANDIN | ISOLATED, a_value_meets_its_sentinel_only_once) {
  for (uint32_t byte = 0x90; byte < 0xb0; byte++) {
    uint32_t *word = new_word(byte * 0x01010101);
    CHECK_EQ(read_word(NULL, word, NULL), byte * 0x01010101);
    GPU_CHECK(cu.CtxSynchronize());
    standin()->hold_events(true);
    CHECK_EQ(read_word(NULL, word, OPTIONS(.timeout_ns = 10 * SECOND)), byte * 0x01010101);
    standin()->hold_events(false);
  }
}

TEST_WITH(ON_STANDIN | ISOLATED, sixty_four_prepared_values_are_one_launch_at_both_levels) {
  fvm_vm *vm = new_vm();
  fvm_stream *stream = vm_stream(vm, test_device);
  fvm_source sources[64];
  fvm_tensor *tensors[64];
  uint32_t values[64], items[64];
  void *value_outs[64], *item_outs[64];
  for (uint32_t i = 0; i < 64; i++) {
    uint32_t *word = new_word(i);
    sources[i] = (fvm_source){word, 4};
    tensors[i] = wrap_word(stream, word);
    value_outs[i] = &values[i];
    item_outs[i] = &items[i];
  }
  CHECK_OK(fvm_stream_synchronize(stream));
  const uint64_t modules = calls("cuModuleLoadData"), launches = calls("cuLaunchKernelEx");
  CHECK_OK(fvm_prepare_with(test_device, FVM_PREPARE_KERNEL_BATCHES));
  CHECK_OK(fvm_prepare_with(test_device, FVM_PREPARE_KERNEL_BATCHES));
  CHECK_EQ(calls("cuModuleLoadData") - modules, 1);

  CHECK_OK(fvm_read_many(test_device, NULL, sources, 64, NULL, value_outs));
  CHECK_OK(fvm_tensor_item_many(tensors, NULL, 64, OPTIONS(.transport = FVM_TRANSPORT_KERNEL), item_outs));
  for (uint32_t i = 0; i < 64; i++) CHECK(values[i] == i && items[i] == i);
  CHECK_EQ(calls("cuLaunchKernelEx") - launches, 2);
  CHECK_EQ(calls("cuMemcpyDtoHAsync"), 0);
  CHECK_EQ(counters().reads_gathered, 2);
  end_vm(vm, stream, tensors, 64);
}
