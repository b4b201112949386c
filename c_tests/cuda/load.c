// Many threads, floods of reads and contexts that come and go: trouble stays where it is, and memory stays flat.
#include "fixture.h"

enum { THREADS = 64, QUEUED_COPIES = 1021 };

static struct {
  CUstream native;
  uint32_t *word;
  fvm_stream *stream;
  fvm_tensor *tensor;
} own[THREADS];
static pthread_barrier_t all_have_read;

static void launch_and_read(int thread) {
  static _Thread_local uint32_t out[1024];
  use_device(0);
  for (uint32_t round = 1; round <= 8; round++) {
    store(own[thread].native, own[thread].word, round, 0);
    CHECK_EQ(read_word(own[thread].native, own[thread].word, NULL), round);
    CHECK_OK(fvm_read(test_device, own[thread].native, own[thread].word, sizeof out, out));
    CHECK_EQ(out[0], round);
    CHECK_OK(submit_store(own[thread].stream, own[thread].tensor, round, 0));
    CHECK_EQ(item(own[thread].tensor), round);
    // A GPU finishes an event microseconds after its value. On a busy machine the stand-in can take whole rounds, and
    // then the pool has to grow.
    if (standin()) GPU_CHECK(cu.CtxSynchronize());
  }
  pthread_barrier_wait(&all_have_read);
}

// On the stand-in, a thread that made an event or pinned memory would never return.
TEST_WITH(ON_CUDA | ISOLATED, threads_that_start_reading_while_others_launch_set_nothing_up) {
  static uint32_t zeros[1024];
  test_skip_if_kernels_are_serial(NULL);
  test_stream_flags = FVM_STREAM_INLINE;
  fvm_vm *vm = new_vm();
  for (int i = 0; i < THREADS; i++) {
    own[i].native = new_stream();
    own[i].word = upload(zeros, sizeof zeros);
    own[i].tensor = new_scalar(own[i].stream = vm_stream(vm, test_device));
  }
  CHECK_EQ(read_word(NULL, new_word(1), NULL), 1);
  const uint64_t pinned = counters().pinned_bytes;
  CHECK_LE(pinned, (192 << 10) + 64);  // The two smallest pools, and the bytes that show a context to be alive.

  pthread_barrier_init(&all_have_read, NULL, THREADS);
  if (standin()) standin()->hold_set_up(true);
  in_parallel(THREADS, launch_and_read);
  if (standin()) standin()->hold_set_up(false);
  CHECK_EQ(counters().pinned_bytes, pinned);
  for (int i = 0; i < THREADS; i++) fvm_tensor_release(own[i].tensor), fvm_stream_release(own[i].stream);
  CHECK_OK(fvm_vm_destroy(vm));
}

static void hold_many_results(void *word) {
  fvm_pending *pending[300];
  for (size_t i = 0; i < COUNT(pending); i++) pending[i] = start_word(NULL, word, NULL);
  for (size_t i = 0; i < COUNT(pending); i++) fvm_pending_release(pending[i]);
}

static void read_one(void *word) { CHECK_EQ(read_word(NULL, word, NULL), 1); }

TEST_WITH(ON_STANDIN | ISOLATED, while_one_thread_is_stuck_growing_the_pool_new_threads_read) {
  uint32_t *word = new_word(1);
  read_one(word);
  const uint64_t pins = standin()->calls("cuMemHostAlloc");
  standin()->hold_set_up(true);
  const pthread_t flood = spawn(hold_many_results, word);
  AWAIT(standin()->calls("cuMemHostAlloc") > pins);
  for (int i = 0; i < 20; i++) join(spawn(read_one, word));
  CHECK_EQ(standin()->calls("cuMemHostAlloc"), pins + 1);
  standin()->hold_set_up(false);
  join(flood);
}

static pthread_key_t flood_at_exit;

static void exit_with_a_flood(void *word) { pthread_setspecific(flood_at_exit, word); }

// A lock that sets anything up for a thread at its first wait would leak it here, and the leak check would say so.
TEST_WITH(ON_STANDIN | ISOLATED, a_threads_destructor_waits_for_the_thread_that_grows_the_pool) {
  uint32_t *word = new_word(1);
  read_one(word);
  CHECK_EQ(pthread_key_create(&flood_at_exit, hold_many_results), 0);
  const uint64_t pins = standin()->calls("cuMemHostAlloc");
  standin()->hold_set_up(true);
  const pthread_t flood = spawn(hold_many_results, word);
  AWAIT(standin()->calls("cuMemHostAlloc") > pins);
  const pthread_t exiting = spawn(exit_with_a_flood, word);
  sleep_for(100 * MILLISECOND);
  CHECK_EQ(standin()->calls("cuMemHostAlloc"), pins + 1);
  standin()->hold_set_up(false);
  join(flood);
  join(exiting);
}

// Streams that share one of a GPU's few hardware queues hold each other up, as the first one and the legacy one do.
TEST_WITH(ON_CUDA | ISOLATED, reads_dropped_behind_one_streams_kernel_fail_no_read_of_another) {
  CUstream stuck = new_stream(), other = new_stream();
  uint32_t *word = new_word(1);
  gate closed = close_gate(stuck);
  for (int i = 0; i < QUEUED_COPIES; i++) fvm_pending_release(start_word(stuck, word, NULL));
  CHECK_EQ(read_word(other, word, NULL), 1);
  if (standin()) join(spawn(read_one, word));
  for (int i = 0; i < 2 * QUEUED_COPIES; i++) {
    fvm_pending *pending = start_word(other, word, NULL);
    CHECK_EQ(wait_word(pending), 1);
    fvm_pending_release(pending);
  }
  open_gate(closed);
  end_stream(stuck);
  end_stream(other);
}

static void read_small_and_large(CUstream stream, uint32_t *word, uint32_t value) {
  static uint32_t out[1 << 16];
  store(stream, word, value, 0);
  CHECK_EQ(read_word(stream, word, NULL), value);
  CHECK_OK(fvm_read_with(test_device, stream, word, sizeof out, OPTIONS(.timeout_ns = 30 * SECOND), out));
  CHECK_EQ(out[0], value);
}

static uint32_t *new_array(void) {
  void *array;
  GPU_CHECK(cu.MemAlloc(&array, 1 << 18));
  return array;
}

TEST_WITH(ON_CUDA | ISOLATED, the_pinned_memory_of_destroyed_contexts_is_not_counted) {
  // A GPU takes a fifth of a second for each.
  const int rounds = standin() ? 200 : 6;
  int64_t heap = 0;
  for (int round = 0; round < rounds; round++) {
    CUcontext context;
    GPU_CHECK(cu.CtxCreate(&context, 0, 0));
    CHECK_OK(fvm_read_with(test_device, NULL, new_array(), 1 << 18, OPTIONS(.timeout_ns = 30 * SECOND), scratch()));
    CHECK_GE(counters().pinned_bytes, 1 << 18);
    GPU_CHECK(cu.CtxDestroy(context));
    CHECK_EQ(counters().pinned_bytes, 0);
    if (round == 1) heap = heap_bytes();
  }
  if (standin()) CHECK_LE(heap_bytes() - heap, rounds * 2048);
}

static void use_green_contexts(uint32_t rounds) {
  uint32_t *word = new_array();
  CHECK_OK(fvm_prepare_with(test_device, FVM_PREPARE_KERNEL_BATCHES));
  read_small_and_large(NULL, word, 0);
  const uint64_t pinned = counters().pinned_bytes;
  const gpu_kernels *loaded = kernels();
  for (uint32_t round = 1; round <= rounds; round++) {
    CUcontext context;
    const CUgreenCtx green = new_green_context(&context);
    GPU_CHECK(cu.CtxPushCurrent(context));
    CUstream stream = new_stream();
    GPU_CHECK(launch_store_word(loaded, NULL, word, round, 100 * MICROSECOND));
    CHECK_EQ(read_word(NULL, word, OPTIONS(.transport = FVM_TRANSPORT_KERNEL)), round);
    fvm_vm *vm = new_vm();
    fvm_stream *queue = vm_stream(vm, test_device);
    fvm_tensor *tensor = wrap_word(queue, word);
    CHECK_EQ(item(tensor), round);
    END_VM(vm, queue, tensor);
    CHECK(current_context() == context);
    GPU_CHECK(cu.CtxPopCurrent(NULL));

    read_small_and_large(stream, word, ~round);
    end_stream(stream);
    GPU_CHECK(cu.GreenCtxDestroy(green));
  }
  CHECK_EQ(counters().pinned_bytes, pinned);
  if (standin()) CHECK_EQ(standin()->stats().pinned_bytes, pinned);
  if (standin()) CHECK_LE(standin()->stats().events, 768);
}

TEST_WITH(ON_CUDA | ISOLATED, green_contexts_come_and_go_and_pin_nothing) { use_green_contexts(test_rounds(200)); }

TEST_WITH(ON_STANDIN | UNOPENED, a_green_contexts_stream_is_read_on_a_driver_whose_older_call_refuses_it) {
  setenv("STANDIN_VERSION", "12080", 1);
  test_open_device();
  use_green_contexts(2);
}

TEST_WITH(ON_STANDIN | UNOPENED, a_device_without_memory_pools_reads_and_wraps_and_says_why_it_cannot_allocate) {
  setenv("STANDIN_MEMORY_POOLS", "0", 1);
  test_open_device();
  enum { LARGE = 2 << 20 };
  uint8_t *expected = pattern(LARGE, 1);
  CHECK_OK(fvm_read_with(test_device, NULL, upload(expected, LARGE), LARGE, OPTIONS(.timeout_ns = SECOND), scratch()));
  CHECK(!memcmp(scratch(), expected, LARGE));
  free(expected);
  uint32_t *pinned = new_word_in(PINNED_MEMORY, 1);
  store(NULL, pinned, 2, 2 * MILLISECOND);
  CHECK_EQ(read_word(NULL, pinned, NULL), 2);

  fvm_vm *vm = new_vm();
  fvm_stream *stream = vm_stream(vm, test_device);
  fvm_tensor *wrapped = wrap_word(stream, new_word(3)), *refused = NULL;
  CHECK_ERROR(fvm_tensor_create(stream, WORD, 1, (int64_t[]){8}, &refused), FVM_ERR_UNSUPPORTED, "no memory pools");
  CHECK_EQ(item(wrapped), 3);
  END_VM(vm, stream, wrapped);
}
