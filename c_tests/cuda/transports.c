// A read by kernel is as safe as one by copy.
#include "fixture.h"

#define BY_KERNEL OPTIONS(.transport = FVM_TRANSPORT_KERNEL)

static uint64_t kernel_reads(void) { return counters().reads_by_kernel; }

TEST_WITH(ON_CUDA, a_kernel_fetches_every_size_and_alignment_by_either_route) {
  const size_t sizes[] = {1, 2, 3, 4, 8, 16, 63, 65, 256, 257, 511, 512};
  uint8_t *expected = pattern(520, 1), out[514];
  const uint8_t *source = upload(expected, 520);
  CHECK_OK(fvm_prepare_with(test_device, FVM_PREPARE_KERNEL_BATCHES));
  const uint64_t before = kernel_reads();
  for (size_t s = 0; s < COUNT(sizes); s++) {
    for (uint32_t offset = 0; offset < 4; offset++) {
      const fvm_read_options *options = OPTIONS(.route = 1 + offset / 2, .transport = FVM_TRANSPORT_KERNEL);
      memset(out, 0x77, sizeof out);
      CHECK_OK(fvm_read_with(test_device, NULL, source + offset, sizes[s], options, out + 1));
      CHECK(!memcmp(out + 1, expected + offset, sizes[s]) && out[0] == 0x77 && out[sizes[s] + 1] == 0x77);
    }
  }
  CHECK_EQ(kernel_reads() - before, 4 * COUNT(sizes));
  free(expected);
}

TEST_WITH(ON_CUDA, a_kernel_fetches_any_byte_from_every_kind_of_memory) {
  CUstream stream = new_stream();
  CHECK_OK(fvm_prepare_with(test_device, FVM_PREPARE_KERNEL_BATCHES));
  for (memory_kind kind = 0; kind < MEMORY_KINDS; kind++) {
    uint32_t *word = new_word_in(kind, 0);
    const uint64_t before = kernel_reads();
    for (uint32_t byte = 0x90; byte < 0xb0; byte++) {
      store(stream, word, byte * 0x01010101, byte % 2 * 20 * MICROSECOND);
      CHECK_EQ(read_word(stream, word, BY_KERNEL), byte * 0x01010101);
    }
    CHECK_EQ(kernel_reads() - before, kind == PINNED_MEMORY ? 0 : 32);
  }
  end_stream(stream);
}

TEST_WITH(ON_CUDA | BOTH_STREAM_KINDS, an_item_can_go_by_kernel) {
  fvm_vm *vm = new_vm();
  fvm_stream *stream = vm_stream(vm, test_device);
  fvm_tensor *tensor = new_scalar(stream);
  CHECK_OK(fvm_prepare_with(test_device, FVM_PREPARE_KERNEL_BATCHES));
  const uint64_t before = kernel_reads();
  for (uint32_t round = 0, value; round < 40; round++) {
    CHECK_OK(submit_store(stream, tensor, round, round % 2 * 50 * MICROSECOND));
    CHECK_OK(fvm_tensor_item(tensor, WORD, BY_KERNEL, &value));
    CHECK_EQ(value, round);
  }
  CHECK_EQ(kernel_reads() - before, 40);
  END_VM(vm, stream, tensor);
}

TEST_WITH(ON_CUDA, a_single_pending_read_copies_whatever_the_transport) {
  CHECK_OK(fvm_prepare_with(test_device, FVM_PREPARE_KERNEL_BATCHES));
  const uint64_t before = kernel_reads();
  fvm_pending *pending = start_word(NULL, new_word(1), BY_KERNEL);
  CHECK_EQ(wait_word(pending), 1);
  CHECK_EQ(kernel_reads(), before);
  fvm_pending_release(pending);
}

TEST_WITH(ON_CUDA, a_producer_that_triggers_its_dependents_early_and_writes_late_gives_its_final_value) {
  const gpu_kernels early = kernels_load_triggering_early();
  CUstream stream = new_stream();
  uint32_t *word = new_word(0);
  CHECK_OK(fvm_prepare_with(test_device, FVM_PREPARE_KERNEL_BATCHES));
  const uint64_t before = standin() ? standin()->calls("a dependent launch") : 0;
  const uint32_t rounds = standin() ? 20 : test_rounds(5000);
  for (uint32_t round = 1; round <= rounds; round++) {
    GPU_CHECK(launch_store_word(&early, stream, word, round, 30 * MICROSECOND));
    CHECK_EQ(read_word(stream, word, BY_KERNEL), round);
  }
  if (standin()) CHECK_EQ(standin()->calls("a dependent launch") - before, rounds);
  end_stream(stream);
}

static void keep_downloading(void *stop) {
  enum { BYTES = 256 << 10 };
  void *source, *target;
  use_device(0);
  CUstream stream = new_stream();
  GPU_CHECK(cu.MemAlloc(&source, BYTES));
  GPU_CHECK(cu.MemHostAlloc(&target, BYTES, 0));
  while (!*(_Atomic bool *)stop) {
    for (int i = 0; i < 2; i++) GPU_CHECK(cu.MemcpyDtoHAsync(target, source, BYTES, stream));
    GPU_CHECK(cu.StreamSynchronize(stream));
  }
}

// On an H200, a dependent launch overtakes an event without timing once in 25 times beside such downloads.
TEST_WITH(ON_CUDA | ISOLATED, an_earlier_event_is_done_after_a_read_by_kernel) {
  CUstream stream = new_stream();
  uint32_t *word = new_word(0);
  _Atomic bool stop = false;
  CUevent event;
  GPU_CHECK(cu.EventCreate(&event, CU_EVENT_DISABLE_TIMING));
  CHECK_OK(fvm_prepare_with(test_device, FVM_PREPARE_KERNEL_READS));
  if (standin()) standin()->make_events_late(true);
  const uint32_t rounds = standin() ? 20 : test_rounds(10000);
  const pthread_t other = spawn(keep_downloading, &stop);
  for (uint32_t round = 1; round <= rounds; round++) {
    store(stream, word, round, round % 4 * 5 * MICROSECOND);
    GPU_CHECK(cu.EventRecord(event, stream));
    CHECK_EQ(read_word(stream, word, BY_KERNEL), round);
    CHECK_EQ(cu.EventQuery(event), CUDA_SUCCESS);
  }
  stop = true;
  join(other);
  CHECK_EQ(kernel_reads(), rounds);
}

TEST_WITH(ON_STANDIN | UNOPENED, before_compute_capability_9_the_kernel_is_a_plain_launch) {
  setenv("STANDIN_CAPABILITY", "8", 1);
  test_open_device();
  CHECK_OK(fvm_prepare_with(test_device, FVM_PREPARE_KERNEL_BATCHES));
  CHECK_EQ(read_word(NULL, new_word(1), BY_KERNEL), 1);
  CHECK(kernel_reads() == 1 && standin()->calls("a dependent launch") == 0);
}

TEST_WITH(ON_STANDIN | ISOLATED, the_sync_route_makes_no_dependent_launch) {
  CHECK_OK(fvm_prepare_with(test_device, FVM_PREPARE_KERNEL_READS));
  CHECK_EQ(read_word(NULL, new_word(1), OPTIONS(.route = FVM_ROUTE_SYNC, .transport = FVM_TRANSPORT_KERNEL)), 1);
  CHECK(kernel_reads() == 1 && standin()->calls("a dependent launch") == 0);
}

// It may be freed or unmapped at once. The second does not wait for the device, which would fault on a late load.
TEST_WITH(ON_CUDA | ISOLATED, nothing_touches_the_source_after_a_read) {
  CUstream stream = new_stream();
  CHECK_OK(fvm_prepare_with(test_device, FVM_PREPARE_KERNEL_BATCHES));
  for (uint32_t round = 0; round < test_rounds(100); round++) {
    size_t size;
    uint32_t *mapped = (uint32_t *)map_half_of_a_reservation(&size), *plain = new_word(0), out[128];
    store(stream, mapped, round, 20 * MICROSECOND);
    CHECK_OK(fvm_read_with(test_device, stream, mapped, round % 2 ? 4 : sizeof out, BY_KERNEL, out));
    GPU_CHECK(cu.MemUnmap(mapped, size));
    CHECK_EQ(out[0], round);
    CHECK_EQ(read_word(stream, plain, BY_KERNEL), 0);
    GPU_CHECK(cu.MemFree(plain));
  }
  end_stream(stream);
}

TEST_WITH(ON_STANDIN, a_peers_memory_that_kernels_cannot_reach_is_copied) {
  use_device(1);
  uint32_t *remote = new_word(5);
  use_device(0);
  CHECK_OK(fvm_prepare_with(test_device, FVM_PREPARE_KERNEL_BATCHES));
  const uint64_t before = kernel_reads();
  CHECK_EQ(read_word(NULL, remote, BY_KERNEL), 5);
  CHECK_EQ(kernel_reads(), before);
}

TEST_WITH(ON_CUDA | ISOLATED, with_no_kernel_loaded_or_after_a_reset_the_kernel_transport_copies) {
  setenv("FVM_TRANSPORT", "kernel", 1);
  CHECK_EQ(read_word(NULL, new_word(1), NULL), 1);
  CHECK_EQ(kernel_reads(), 0);
  CHECK_OK(fvm_prepare_with(test_device, FVM_PREPARE_KERNEL_BATCHES));
  CHECK_EQ(read_word(NULL, new_word(2), NULL), 2);
  CHECK_EQ(kernel_reads(), 1);
  GPU_CHECK(cu.DevicePrimaryCtxReset(0));
  use_device(0);
  CHECK_EQ(read_word(NULL, new_word(3), NULL), 3);
  CHECK_EQ(kernel_reads(), 1);
}

TEST(an_unknown_transport_or_flag_is_refused) {
  uint32_t word = 1, out = UNTOUCHED;
  const fvm_device cpu = {FVM_DEVICE_CPU, 0};
  CHECK_ERROR(fvm_read_with(cpu, NULL, &word, 4, OPTIONS(.transport = 4), &out), FVM_ERR_INVALID_ARGUMENT,
              "`transport` is 4");
  CHECK_ERROR(fvm_read_with(cpu, NULL, &word, 4, OPTIONS(.transport = 1ull << 32), &out), FVM_ERR_INVALID_ARGUMENT, "");
  CHECK_ERROR(fvm_prepare_with(test_device, 4), FVM_ERR_UNSUPPORTED, "flags");
  CHECK_EQ(out, UNTOUCHED);
}
