// A read of any size is one piece in stream order, can be timed out, and writes nothing after it has returned.
#include <stdatomic.h>
#include <sys/mman.h>

#include "fixture.h"

enum { LARGE = 4 << 20 };

#define DEADLINE OPTIONS(.timeout_ns = 30 * SECOND)

typedef struct {
  CUstream stream;
  void *words;
  uint32_t count;
  atomic_bool stop;
} writer;

static void keep_filling(void *argument) {
  writer *job = argument;
  use_device(0);
  for (uint32_t value = 1; !job->stop; value++) {
    GPU_CHECK(launch_add_words(kernels(), job->stream, job->words, NULL, NULL, value, job->count));
    if (value % 3 == 0) GPU_CHECK(cu.StreamSynchronize(job->stream));
  }
}

static void check_never_torn(memory_kind kind, size_t bytes, uint32_t reads) {
  writer job = {.stream = new_stream(), .count = bytes / 4};
  GPU_CHECK(kind == PINNED_MEMORY ? cu.MemHostAlloc(&job.words, bytes, CU_MEMHOSTALLOC_DEVICEMAP)
                                  : cu.MemAlloc(&job.words, bytes));
  GPU_CHECK(launch_add_words(kernels(), job.stream, job.words, NULL, NULL, 0, job.count));
  fvm_vm *vm = new_vm();
  fvm_stream *adopted = adopt(vm, job.stream);
  fvm_tensor *tensor;
  CHECK_OK(fvm_tensor_wrap(adopted, job.words, WORD, 1, (int64_t[]){job.count}, NULL, NULL, NULL, &tensor));
  const pthread_t thread = spawn(keep_filling, &job);
  char *out = scratch();
  for (uint32_t round = 0; round < reads; round++) {
    const fvm_read_options *options = round % 2 ? DEADLINE : NULL;
    CHECK_OK(round % 4 < 2 ? fvm_read_with(test_device, job.stream, job.words, bytes, options, out)
                           : fvm_tensor_read(tensor, bytes, options, out));
    CHECK(!memcmp(out, out + 4, bytes - 4));
  }
  job.stop = true;
  join(thread);
  END_VM(vm, adopted, tensor);
  end_stream(job.stream);
}

TEST_WITH(ON_CUDA, another_threads_writes_on_the_same_stream_tear_no_read_of_device_memory) {
  check_never_torn(DEVICE_MEMORY, 8 << 10, standin() ? 40 : test_rounds(2000));
  check_never_torn(DEVICE_MEMORY, 256 << 10, standin() ? 12 : test_rounds(2000));
  check_never_torn(DEVICE_MEMORY, LARGE, standin() ? 4 : test_rounds(200));
}

TEST_WITH(ON_CUDA, nor_any_read_of_pinned_memory) {
  check_never_torn(PINNED_MEMORY, 512, standin() ? 300 : test_rounds(40000));
  check_never_torn(PINNED_MEMORY, 64 << 10, standin() ? 40 : test_rounds(1000));
  check_never_torn(PINNED_MEMORY, 2 << 20, standin() ? 4 : test_rounds(100));
}

typedef struct {
  CUstream stream;
  uint32_t *word;
  gate first, second;
} intruder;

// Stands for another thread that enqueues a write, and a kernel that does not end, while the read waits.
static void *intrude(void *argument) {
  intruder *other = argument;
  store(other->stream, other->word, 2, 0);
  __atomic_store_n(&other->second, close_gate(other->stream), __ATOMIC_RELEASE);
  open_gate(other->first);
  return NULL;
}

TEST_WITH(ON_CUDA, a_read_with_a_deadline_neither_sees_nor_waits_for_work_that_comes_behind_it) {
  const size_t sizes[] = {4, 1 << 20, LARGE};
  for (memory_kind kind = DEVICE_MEMORY; kind <= PINNED_MEMORY; kind += PINNED_MEMORY) {
    for (size_t s = 0; s < COUNT(sizes); s++) {
      void *source;
      GPU_CHECK(kind == PINNED_MEMORY ? cu.MemHostAlloc(&source, LARGE, CU_MEMHOSTALLOC_DEVICEMAP)
                                      : cu.MemAlloc(&source, LARGE));
      intruder other = {new_stream(), source, NULL, NULL};
      store(other.stream, source, 1, 0);
      other.first = close_gate(other.stream);
      const fvm_read_options *options =
          OPTIONS(.timeout_ns = 10 * SECOND, .release_lock = intrude, .retake_lock = retake_nothing, .context = &other);
      CHECK_OK(fvm_read_with(test_device, other.stream, source, sizes[s], options, scratch()));
      CHECK_EQ(*(uint32_t *)scratch(), 1);
      open_gate(other.second);
      end_stream(other.stream);
    }
  }
}

static void open_second_gate_later(void *argument) {
  intruder *other = argument;
  AWAIT(__atomic_load_n(&other->second, __ATOMIC_ACQUIRE));
  sleep_for(20 * MILLISECOND);
  open_gate(other->second);
}

// A copy into the caller's pageable memory would block in the driver, behind the second gate.
TEST_WITH(ON_STANDIN | ISOLATED, without_a_deadline_a_read_still_does_not_go_straight_behind_work_that_has_come) {
  intruder other = {new_stream(), upload(scratch(), LARGE), NULL, NULL};
  other.first = close_gate(other.stream);
  const pthread_t thread = spawn(open_second_gate_later, &other);
  standin()->forbid_waits(true);
  const fvm_read_options *options = OPTIONS(.release_lock = intrude, .retake_lock = retake_nothing, .context = &other);
  CHECK_OK(fvm_read_with(test_device, other.stream, other.word, LARGE, options, scratch()));
  join(thread);
}

TEST_WITH(ON_CUDA, a_large_read_that_timed_out_writes_nothing_later) {
  const size_t sizes[] = {513, 64 << 10, LARGE};
  uint8_t *expected = pattern(LARGE, 2), *source = upload(expected, LARGE), *outs[] = {scratch(), NULL};
  GPU_CHECK(cu.MemHostAlloc((void **)&outs[1], LARGE, 0));
  CUstream stream = new_stream();
  for (size_t o = 0; o < COUNT(outs); o++) {
    memset(outs[o], 0x77, LARGE);
    gate closed = close_gate(stream);
    for (size_t s = 0; s < COUNT(sizes); s++) {
      CHECK_ERROR(fvm_read_with(test_device, stream, source, sizes[s], SOON, outs[o]), FVM_ERR_TIMEOUT, "stream");
    }
    open_gate(closed);
    GPU_CHECK(cu.CtxSynchronize());
    CHECK(outs[o][0] == 0x77 && !memcmp(outs[o], outs[o] + 1, LARGE - 1));
    CHECK_OK(fvm_read_with(test_device, stream, source, LARGE, o ? NULL : DEADLINE, outs[o]));
    CHECK(!memcmp(outs[o], expected, LARGE));
  }
  end_stream(stream);
  free(expected);
}

TEST_WITH(ON_STANDIN | ISOLATED, a_large_read_of_an_idle_stream_is_one_copy_and_takes_no_memory) {
  void *source = upload(scratch(), LARGE);
  const standin_stats before = standin()->stats();
  CHECK_OK(fvm_read(test_device, NULL, source, LARGE, scratch()));
  CHECK_EQ(standin()->calls("cuMemcpyDtoHAsync"), 1);
  CHECK_EQ(standin()->calls("cuMemAllocAsync"), 0);
  CHECK_EQ(standin()->stats().pinned_bytes, before.pinned_bytes);
}

static void *check_enqueued_and_open(void *closed) {
  if (standin()) CHECK_EQ(standin()->calls("cuMemcpyDtoHAsync"), 1);
  return open_gate_as_hook(closed);
}

TEST_WITH(ON_CUDA | ISOLATED, with_no_timeout_a_copy_into_pinned_memory_is_enqueued_at_once_and_waited_for) {
  uint32_t *source = upload(scratch(), 64 << 10), *out;
  GPU_CHECK(cu.MemHostAlloc((void **)&out, 64 << 10, 0));
  gate closed = close_gate(NULL);
  store(NULL, source, 7, 0);
  const fvm_read_options *options = OPTIONS(.timeout_ns = FVM_DURATION_FOREVER, .release_lock = check_enqueued_and_open,
                                            .retake_lock = retake_nothing, .context = closed);
  CHECK_OK(fvm_read_with(test_device, NULL, source, 64 << 10, options, out));
  CHECK_EQ(out[0], 7);
}

TEST_WITH(ON_CUDA, a_large_read_needs_no_multiprocessor) {
  uint8_t *expected = pattern(LARGE, 3), *source = upload(expected, LARGE);
  CUstream stream = new_stream(), full = new_stream();
  gate closed = fill_device(full);
  for (int strict = 0; strict <= 1; strict++) {
    memset(scratch(), 0, LARGE);
    CHECK_OK(fvm_read_with(test_device, stream, source, LARGE, strict ? DEADLINE : NULL, scratch()));
    CHECK(!memcmp(scratch(), expected, LARGE));
  }
  open_gate(closed);
  end_stream(full);
  end_stream(stream);
  free(expected);
}

// The uploads keep the stream busy, and need no multiprocessor either.
typedef struct {
  CUstream stream;
  void *target, *pinned;
} uploads;

static void *upload_more(void *argument) {
  const uploads *busy = argument;
  for (int i = 0; i < 20; i++) GPU_CHECK(cu.MemcpyHtoDAsync(busy->target, busy->pinned, LARGE, busy->stream));
  return NULL;
}

TEST_WITH(ON_CUDA | ISOLATED, nor_does_one_on_a_busy_stream_with_a_deadline_or_while_more_work_comes) {
  enum { BEYOND_STAGING = 17 << 20 };
  const struct {
    size_t bytes;
    int64_t timeout;
  } reads[] = {{64 << 10, 0}, {LARGE, 0}, {BEYOND_STAGING, 0}, {LARGE, 10 * SECOND}, {BEYOND_STAGING, 10 * SECOND}};
  uint8_t *expected = pattern(BEYOND_STAGING, 3), *source = upload(expected, BEYOND_STAGING), *out;
  uploads busy = {new_stream(), upload(scratch(), LARGE), NULL};
  GPU_CHECK(cu.MemHostAlloc(&busy.pinned, LARGE, 0));
  GPU_CHECK(cu.MemHostAlloc((void **)&out, BEYOND_STAGING, 0));
  gate closed = fill_device(new_stream());
  for (size_t r = 0; r < COUNT(reads); r++) {
    memset(out, 0, reads[r].bytes);
    upload_more(&busy);
    const fvm_read_options *options = OPTIONS(.timeout_ns = reads[r].timeout, .release_lock = upload_more,
                                              .retake_lock = retake_nothing, .context = &busy);
    CHECK_OK(fvm_read_with(test_device, busy.stream, source, reads[r].bytes, options, out));
    CHECK(!memcmp(out, expected, reads[r].bytes));
  }
  if (standin()) CHECK_EQ(standin()->calls("cuMemAllocAsync"), 0);
  open_gate(closed);
  free(expected);
}

TEST_WITH(ON_CUDA | ISOLATED, once_kernels_are_allowed_a_snapshot_keeps_a_large_reads_place_and_pins_nothing) {
  CHECK_OK(fvm_prepare_with(test_device, FVM_PREPARE_KERNEL_BATCHES));
  const uint64_t pinned = counters().pinned_bytes;
  a_large_read_that_timed_out_writes_nothing_later();
  a_read_with_a_deadline_neither_sees_nor_waits_for_work_that_comes_behind_it();
  check_never_torn(DEVICE_MEMORY, LARGE, standin() ? 4 : test_rounds(200));
  CHECK_LE(counters().pinned_bytes - pinned, LARGE - 1);
}

TEST_WITH(ON_CUDA | ISOLATED, an_output_that_is_partly_pinned_is_not_torn) {
  GPU_CHECK(cu.MemHostRegister(scratch(), LARGE / 2, 0));
  check_never_torn(DEVICE_MEMORY, LARGE, standin() ? 8 : test_rounds(100));
}

TEST_WITH(ON_CUDA | ISOLATED, an_output_of_which_only_a_part_is_pinned_is_filled) {
  uint8_t *expected = pattern(LARGE, 4), *source = upload(expected, LARGE);
  void *out = mmap(NULL, LARGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  GPU_CHECK(cu.MemHostRegister(out, LARGE / 2, 0));
  CHECK_OK(fvm_read(test_device, NULL, source, LARGE, out));
  CHECK(!memcmp(out, expected, LARGE));
  free(expected);
}
