// A source that the device cannot read is refused, alone and in a batch, and never faults the context.
#include "fixture.h"

enum { BATCH = 16 };

static void check_refused(CUstream stream, const uint32_t *good, fvm_source bad) {
  uint64_t values[BATCH];
  fvm_source sources[BATCH];
  void *outs[BATCH];
  for (size_t i = 0; i < BATCH; i++) {
    values[i] = UNTOUCHED;
    sources[i] = i == BATCH - 2 ? bad : (fvm_source){good, sizeof *good};
    outs[i] = &values[i];
  }
  fvm_pending *pending = NULL;
  CHECK_ERROR(fvm_read(test_device, stream, bad.data, bad.bytes, values), FVM_ERR_INVALID_ARGUMENT, "");
  CHECK_ERROR(
      fvm_read_with(test_device, stream, bad.data, bad.bytes, OPTIONS(.transport = FVM_TRANSPORT_KERNEL), values),
      FVM_ERR_INVALID_ARGUMENT, "");
  CHECK_ERROR(fvm_read_many(test_device, stream, sources, BATCH, NULL, outs), FVM_ERR_INVALID_ARGUMENT, "");
  CHECK_ERROR(fvm_read_many(test_device, stream, sources + BATCH - 3, 2, NULL, outs), FVM_ERR_INVALID_ARGUMENT, "");
  CHECK_ERROR(fvm_read_start(test_device, stream, sources, BATCH, NULL, &pending), FVM_ERR_INVALID_ARGUMENT, "");
  CHECK(pending == NULL);
  for (size_t i = 0; i < BATCH; i++) CHECK_EQ(values[i], UNTOUCHED);
  CHECK_EQ(read_word(stream, good, NULL), 7);
}

static void check_bad_pointers(void) {
  CUstream stream = new_stream();
  uint32_t *good = new_word(7);
  uint64_t pageable = 0;
  size_t size;
  char *mapped = map_half_of_a_reservation(&size);
  void *whole, *freed;
  GPU_CHECK(cu.MemAlloc(&whole, size));
  GPU_CHECK(cu.MemAlloc(&freed, 4 * size));
  GPU_CHECK(cu.MemFree(freed));

  check_refused(stream, good, (fvm_source){NULL, 4});
  check_refused(stream, good, (fvm_source){(void *)0x123456789000, 4});
  check_refused(stream, good, (fvm_source){(void *)(UINTPTR_MAX - 1), 4});
  check_refused(stream, good, (fvm_source){&pageable, 4});
  check_refused(stream, good, (fvm_source){(char *)freed + 3 * size, 4});
  check_refused(stream, good, (fvm_source){(char *)whole + size - 4, 8});
  check_refused(stream, good, (fvm_source){mapped + size + 64, 4});
  check_refused(stream, good, (fvm_source){mapped + size - 4, 8});
  end_stream(stream);
}

TEST_WITH(ON_CUDA | ISOLATED, bad_pointers_are_refused_with_and_without_the_gather_kernel) {
  check_bad_pointers();
  CHECK_OK(fvm_prepare_with(test_device, FVM_PREPARE_KERNEL_BATCHES));
  check_bad_pointers();
}

TEST_WITH(ON_STANDIN, a_refused_batch_enqueues_nothing) {
  uint32_t *good = new_word(7), first, second;
  const uint64_t copies = standin()->calls("cuMemcpyDtoHAsync"), launches = standin()->calls("cuLaunchKernelEx");
  const fvm_source sources[] = {{good, 4}, {&first, 4}};
  CHECK_ERROR(fvm_read_many(test_device, NULL, sources, 2, NULL, (void *[]){&first, &second}), FVM_ERR_INVALID_ARGUMENT,
              "");
  CHECK_EQ(standin()->calls("cuMemcpyDtoHAsync"), copies);
  CHECK_EQ(standin()->calls("cuLaunchKernelEx"), launches);
}

TEST_WITH(ON_CUDA, refused_reads_use_up_no_pinned_memory) {
  uint32_t *good = new_word(7), out;
  CHECK_EQ(read_word(NULL, good, NULL), 7);
  const uint64_t pinned = counters().pinned_bytes;
  for (int i = 0; i < 2000; i++) CHECK_ERROR(fvm_read(test_device, NULL, &i, 4, &out), FVM_ERR_INVALID_ARGUMENT, "");
  CHECK_EQ(counters().pinned_bytes, pinned);
}

TEST_WITH(ON_CUDA | BOTH_STREAM_KINDS, pageable_memory_cannot_be_wrapped_on_a_device) {
  fvm_vm *vm = new_vm();
  fvm_stream *stream = vm_stream(vm, test_device);
  uint32_t pageable = 0;
  fvm_tensor *tensor = NULL;
  CHECK_ERROR(fvm_tensor_wrap(stream, &pageable, WORD, 0, NULL, NULL, NULL, NULL, &tensor), FVM_ERR_INVALID_ARGUMENT,
              "");
  END_VM(vm, stream, tensor);
}

TEST(a_size_that_no_memory_could_have_is_refused) {
  const size_t sizes[] = {(size_t)-4, (size_t)INT32_MIN, SIZE_MAX / 2, SIZE_MAX / 8};
  uint32_t word = 1, out = UNTOUCHED;
  const void *source = test_backend == ON_CPU ? &word : new_word(1);
  for (size_t s = 0; s < COUNT(sizes); s++) {
    CHECK_ERROR(fvm_read(test_device, NULL, source, sizes[s], &out), FVM_ERR_INVALID_ARGUMENT, "negative size");
    CHECK_ERROR(fvm_read_many(test_device, NULL, &(fvm_source){source, sizes[s]}, 1, NULL, (void *[]){&out}),
                FVM_ERR_INVALID_ARGUMENT, "limit");
  }
  CHECK_ERROR(fvm_read(test_device, NULL, (void *)-1, 4, &out), FVM_ERR_INVALID_ARGUMENT, "`src`");
  CHECK_ERROR(fvm_read(test_device, NULL, source, 4, (void *)-1), FVM_ERR_INVALID_ARGUMENT, "`out`");
  CHECK_EQ(out, UNTOUCHED);
}
