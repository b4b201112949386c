// Several devices. These run only on the stand-in driver, which has two.
#include "fixture.h"

static const fvm_device second_device = {FVM_DEVICE_CUDA, 1};
static const fvm_device current_device = {FVM_DEVICE_CUDA, FVM_DEVICE_ID_CURRENT};

static uint32_t read_on(fvm_device device, CUstream stream, const uint32_t *word) {
  const CUcontext before = current_context();
  uint32_t value = UNTOUCHED;
  CHECK_OK(fvm_read(device, stream, word, 4, &value));
  CHECK(current_context() == before);
  return value;
}

TEST_WITH(ON_STANDIN, a_default_handle_means_the_named_devices_stream) {
  use_device(1);
  uint32_t *word = new_word(0);
  for (uintptr_t handle = 0; handle <= 2; handle++) {
    use_device(1);
    store((CUstream)handle, word, 10 + (uint32_t)handle, 5 * MILLISECOND);
    use_device(0);
    CHECK_EQ(read_on(second_device, (CUstream)handle, word), 10 + handle);
  }
}

TEST_WITH(ON_STANDIN, the_current_device_is_the_streams_and_else_the_threads) {
  use_device(1);
  CUstream stream = new_stream();
  uint32_t *word = new_word(0), out;
  store(NULL, word, 1, 5 * MILLISECOND);
  CHECK_EQ(read_on(current_device, NULL, word), 1);

  store(stream, word, 2, 5 * MILLISECOND);
  use_device(0);
  CHECK_EQ(read_on(current_device, stream, word), 2);
  CHECK_EQ(read_on(second_device, stream, word), 2);
  CHECK_ERROR(fvm_read(test_device, stream, word, 4, &out), FVM_ERR_INVALID_ARGUMENT, "device");
  end_stream(stream);
}

TEST_WITH(ON_STANDIN, a_batch_never_gathers_from_a_device_that_it_cannot_reach) {
  uint32_t values[16];
  fvm_source sources[COUNT(values)];
  void *outs[COUNT(values)];
  for (uint32_t i = 0; i < COUNT(values); i++) {
    use_device(i == 5);
    sources[i] = (fvm_source){new_word(i), 4};
    outs[i] = &values[i];
  }
  CHECK_OK(fvm_prepare_with(test_device, FVM_PREPARE_KERNEL_BATCHES));
  CHECK_OK(fvm_read_many(test_device, NULL, sources, COUNT(values), NULL, outs));
  for (uint32_t i = 0; i < COUNT(values); i++) CHECK_EQ(values[i], i);
}

TEST_WITH(ON_STANDIN | BOTH_STREAM_KINDS, a_value_goes_back_and_forth_between_devices_in_order) {
  fvm_vm *vm = new_vm();
  fvm_stream *streams[] = {vm_stream(vm, test_device), vm_stream(vm, second_device)};
  fvm_tensor *tensors[] = {new_scalar(streams[0]), new_scalar(streams[1])};
  CHECK_EQ(fvm_tensor_describe(tensors[1])->device.id, 1);
  CHECK_OK(fvm_prepare_with(test_device, FVM_PREPARE_KERNEL_BATCHES));
  CHECK_OK(fvm_prepare_with(second_device, FVM_PREPARE_KERNEL_BATCHES));
  CHECK_OK(submit_store(streams[0], tensors[0], 0, 2 * MILLISECOND));
  for (int hop = 1; hop <= 20; hop++) {
    const int to = hop % 2;
    CHECK_OK(fvm_tensor_copy(tensors[to], tensors[!to]));
    use_device(to);
    CHECK_OK(submit_add(streams[to], tensors[to], tensors[to], 1));
  }
  uint32_t first, second;
  CHECK_OK(fvm_tensor_item_many(tensors, NULL, 2, NULL, (void *[]){&first, &second}));
  CHECK_EQ(first, 20);
  CHECK_EQ(second, 19);
  fvm_stream_release(streams[1]);
  END_VM(vm, streams[0], tensors[0], tensors[1]);
}

TEST_WITH(ON_STANDIN | ISOLATED, a_fault_on_one_device_leaves_the_other_alone) {
  uint32_t *word = new_word(1), out;
  use_device(1);
  uint32_t *lost = new_word(2);
  gate closed = close_gate(NULL);
  GPU_CHECK(launch_fault(kernels(), NULL));
  open_gate(closed);
  CHECK_ERROR(fvm_read(second_device, NULL, lost, 4, &out), FVM_ERR_DEVICE, "");
  CHECK_EQ(read_on(test_device, NULL, word), 1);
}
