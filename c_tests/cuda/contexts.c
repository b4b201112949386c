// Which context a call uses, and that the thread's own is left as it was.
#include "fixture.h"

static const fvm_device current_device = {FVM_DEVICE_CUDA, FVM_DEVICE_ID_CURRENT};

typedef struct {
  CUstream stream;
  uint32_t *word;
  uint32_t expected;
} expected_read;

static void read_without_a_context(void *argument) {
  const expected_read *read = argument;
  uint32_t values[3];
  const fvm_source pair[] = {{read->word, 4}, {read->word, 4}};
  CHECK_EQ(read_word(read->stream, read->word, NULL), read->expected);
  CHECK_OK(fvm_read(current_device, read->stream, read->word, 4, values));
  CHECK_OK(fvm_prepare_with(test_device, FVM_PREPARE_KERNEL_BATCHES));
  CHECK_OK(fvm_read_many(test_device, read->stream, pair, 2, NULL, (void *[]){values + 1, values + 2}));
  for (size_t i = 0; i < COUNT(values); i++) CHECK_EQ(values[i], read->expected);
  CHECK_ERROR(fvm_read(test_device, read->stream, values, 4, values), FVM_ERR_INVALID_ARGUMENT, "");
  CHECK(current_context() == NULL);
}

TEST_WITH(ON_CUDA, a_fresh_thread_reads_and_still_has_no_context) {
  const CUstream streams[] = {NULL, CU_STREAM_LEGACY, CU_STREAM_PER_THREAD, new_stream()};
  uint32_t *word = new_word(0);
  for (uint32_t s = 0; s < COUNT(streams); s++) {
    // The reader's per-thread stream is not this one's, but it is behind the legacy stream.
    store(streams[s] == CU_STREAM_PER_THREAD ? NULL : streams[s], word, s + 1, 5 * MILLISECOND);
    join(spawn(read_without_a_context, &(expected_read){streams[s], word, s + 1}));
  }
  end_stream(streams[3]);
}

static int32_t note_context(const fvm_op_call *call) { return cu.CtxGetCurrent(*(CUcontext **)call->args); }

static CUcontext context_in_a_callback(fvm_stream *stream) {
  CUcontext context = NULL, *where = &context;
  fvm_op op = {.struct_size = sizeof op, .run = note_context, .args = &where, .args_size = sizeof where};
  CHECK_OK(fvm_submit(stream, &op));
  CHECK_OK(fvm_stream_synchronize(stream));
  return context;
}

static void use_a_vm_without_a_context(void *primary) {
  fvm_vm *vm = new_vm();
  fvm_stream *stream = vm_stream(vm, current_device);
  fvm_tensor *tensor = new_scalar(stream);
  CHECK_EQ(fvm_tensor_describe(tensor)->device.id, 0);
  CHECK_OK(fvm_tensor_fill(tensor, &(uint32_t){4}, 4));
  CHECK_EQ(item(tensor), 4);
  CHECK(context_in_a_callback(stream) == primary);
  END_VM(vm, stream, tensor);
  CHECK(current_context() == NULL);
}

TEST_WITH(ON_CUDA | BOTH_STREAM_KINDS, a_fresh_thread_uses_a_vm_and_still_has_no_context) {
  join(spawn(use_a_vm_without_a_context, current_context()));
}

TEST_WITH(ON_CUDA, a_context_of_the_hosts_own_is_used_and_kept) {
  CUcontext primary = current_context(), own;
  CUstream primary_stream = new_stream();
  uint32_t *primary_word = new_word(0);
  fvm_vm *vm = new_vm();
  fvm_stream *in_primary = vm_stream(vm, test_device);

  // The second context may well get the address of the first.
  for (uint32_t round = 1; round <= 2; round++) {
    store(primary_stream, primary_word, round, 2 * MILLISECOND);
    GPU_CHECK(cu.CtxCreate(&own, 0, 0));
    CHECK_EQ(read_word(primary_stream, primary_word, NULL), round);
    uint32_t *word = new_word(0);
    for (uintptr_t handle = 0; handle <= 2; handle++) {
      store((CUstream)handle, word, 10 + (uint32_t)handle, 2 * MILLISECOND);
      CHECK_EQ(read_word((CUstream)handle, word, NULL), 10 + handle);
    }

    fvm_vm *own_vm = new_vm();
    fvm_stream *in_own = vm_stream(own_vm, test_device);
    CHECK(context_in_a_callback(in_own) == own);
    CHECK(context_in_a_callback(in_primary) == primary);
    END_VM(own_vm, in_own, NULL);

    CHECK(current_context() == own);
    GPU_CHECK(cu.CtxDestroy(own));
    CHECK(current_context() == primary);
  }
  END_VM(vm, in_primary, NULL);
  end_stream(primary_stream);
}

TEST_WITH(ON_CUDA, a_device_that_does_not_exist_is_an_error) {
  fvm_device beyond = test_device;
  GPU_CHECK(cu.DeviceGetCount(&beyond.id));
  uint32_t *word = new_word(1), out = UNTOUCHED;
  fvm_vm *vm = new_vm();
  fvm_stream *stream = NULL;
  CHECK_ERROR(fvm_read(beyond, NULL, word, 4, &out), FVM_ERR_NO_DEVICE, "");
  CHECK_ERROR(fvm_prepare(beyond), FVM_ERR_NO_DEVICE, "");
  CHECK_ERROR(fvm_stream_create(vm, beyond, NULL, &stream), FVM_ERR_NO_DEVICE, "");
  CHECK(out == UNTOUCHED && stream == NULL);
  CHECK_OK(fvm_vm_destroy(vm));
}
