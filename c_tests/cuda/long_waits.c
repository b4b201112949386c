// Reads behind a kernel that does not end: they time out or are cancelled, and they hold nobody else up.
#include "fixture.h"

TEST_WITH(ON_CUDA, a_copy_that_lands_after_its_timeout_touches_nothing_of_the_callers) {
  static uint32_t out[1024];
  CUstream stream = new_stream(), other = new_stream();
  uint32_t *word = new_word(1), *other_word = new_word(2), *pinned = new_word_in(PINNED_MEMORY, 3);
  const void *large = upload(out, sizeof out);
  const fvm_source pair[] = {{word, 4}, {other_word, 4}};
  for (size_t i = 0; i < COUNT(out); i++) out[i] = UNTOUCHED;

  gate closed = close_gate(stream);
  for (uint32_t policy = FVM_WAIT_ADAPTIVE; policy <= FVM_WAIT_BLOCK; policy++) {
    for (uint32_t route = FVM_ROUTE_POLL; route <= FVM_ROUTE_SYNC; route++) {
      const fvm_read_options *options = OPTIONS(.route = route, .policy = policy, .timeout_ns = 2 * MILLISECOND);
      CHECK_ERROR(fvm_read_with(test_device, stream, word, 4, options, out), FVM_ERR_TIMEOUT, "stream");
    }
  }
  CHECK_ERROR(fvm_read_with(test_device, stream, word, 0, SOON, out), FVM_ERR_TIMEOUT, "");
  CHECK_ERROR(fvm_read_with(test_device, stream, pinned, 4, SOON, out), FVM_ERR_TIMEOUT, "");
  CHECK_ERROR(fvm_read_with(test_device, stream, large, sizeof out, SOON, out), FVM_ERR_TIMEOUT, "");
  CHECK_ERROR(fvm_read_many(test_device, stream, pair, 2, SOON, (void *[]){out, out + 1}), FVM_ERR_TIMEOUT, "");
  CHECK_EQ(read_word(other, other_word, NULL), 2);

  // The abandoned copies, of the old value, land while this read waits for the new one.
  store(stream, word, 4, 5 * MILLISECOND);
  open_gate(closed);
  CHECK_EQ(read_word(stream, word, NULL), 4);
  for (size_t i = 0; i < COUNT(out); i++) CHECK_EQ(out[i], UNTOUCHED);
  end_stream(stream);
  end_stream(other);
}

TEST_WITH(ON_CUDA | BOTH_STREAM_KINDS, an_item_that_timed_out_on_the_device_can_be_read_again) {
  fvm_vm *vm = new_vm();
  fvm_stream *stream = vm_stream(vm, test_device);
  fvm_tensor *tensor = new_scalar(stream);
  uint32_t out = UNTOUCHED;
  gate closed = submit_oldest_gate(stream);
  CHECK_OK(submit_store(stream, tensor, 1, 0));
  CHECK_OK(fvm_stream_flush(stream));
  CHECK_ERROR(fvm_tensor_item(tensor, WORD, SOON, &out), FVM_ERR_TIMEOUT, "'main'");
  CHECK_MESSAGE("'gate'");

  CHECK_OK(submit_store(stream, tensor, 2, 5 * MILLISECOND));
  open_gate(closed);
  CHECK_EQ(item(tensor), 2);
  CHECK_EQ(out, UNTOUCHED);
  END_VM(vm, stream, tensor);
}

static bool on_third_check(void *checks) { return ++*(int *)checks == 3; }

TEST_WITH(ON_CUDA, the_cancel_check_ends_a_wait_for_the_device) {
  uint32_t *word = new_word(1), out = UNTOUCHED;
  int checks = 0;
  gate closed = close_gate(NULL);
  CHECK_ERROR(fvm_read_with(test_device, NULL, word, 4, OPTIONS(.cancelled = on_third_check, .context = &checks), &out),
              FVM_ERR_CANCELLED, "");
  CHECK_EQ(checks, 3);
  open_gate(closed);
  CHECK_EQ(read_word(NULL, word, NULL), 1);
  CHECK_EQ(out, UNTOUCHED);
}

// The gate stands for a kernel that needs something of a thread that needs the host's lock.
typedef struct {
  gate closed;
  int released, retaken;
} host_lock;

static void *release_lock(void *context) {
  host_lock *lock = context;
  lock->released++;
  open_gate(lock->closed);
  return &lock->retaken;
}

static void retake_lock(void *context, void *token) {
  CHECK(token == &((host_lock *)context)->retaken);
  ++*(int *)token;
}

#define WITH_LOCK(lock) OPTIONS(.release_lock = release_lock, .retake_lock = retake_lock, .context = (lock))

TEST_WITH(ON_CUDA, a_long_wait_for_the_device_releases_the_hosts_lock_once) {
  enum { LARGEST = 9 << 20 };
  const size_t sizes[] = {4, LARGEST};
  void *out = calloc(1, LARGEST), *source = upload(out, LARGEST);
  for (size_t s = 0; s < COUNT(sizes); s++) {
    host_lock lock = {close_gate(NULL), 0, 0};
    CHECK_OK(fvm_read_with(test_device, NULL, source, sizes[s], WITH_LOCK(&lock), out));
    CHECK(lock.released == 1 && lock.retaken == 1);
  }
  free(out);
}

typedef struct {
  CUstream stream;
  uint32_t *word;
  fvm_tensor *tensor;
} stuck_reads;

static void read_stuck_word(void *argument) {
  const stuck_reads *stuck = argument;
  CHECK_EQ(read_word(stuck->stream, stuck->word, NULL), 1);
}

static void read_stuck_tensor(void *tensor) { CHECK_EQ(item(tensor), 2); }

TEST_WITH(ON_CUDA | BOTH_STREAM_KINDS, other_threads_launch_and_read_while_some_wait_on_a_long_kernel) {
  fvm_vm *vm = new_vm();
  fvm_stream *slow = vm_stream(vm, test_device), *fast = vm_stream(vm, test_device);
  stuck_reads stuck = {new_stream(), new_word(1), new_scalar(slow)};
  fvm_tensor *tensor = new_scalar(fast);
  uint32_t *word = new_word(0);
  const gate gates[] = {close_gate(stuck.stream), submit_gate(slow)};
  CHECK_OK(submit_store(slow, stuck.tensor, 2, 0));
  const pthread_t threads[] = {spawn(read_stuck_word, &stuck), spawn(read_stuck_tensor, stuck.tensor)};

  for (uint32_t round = 0; round < 50; round++) {
    sleep_for(100 * MICROSECOND);
    store(NULL, word, round, 0);
    CHECK_EQ(read_word(NULL, word, NULL), round);
    CHECK_OK(submit_store(fast, tensor, round, 0));
    CHECK_EQ(item(tensor), round);
  }
  for (int i = 0; i < 2; i++) open_gate(gates[i]);
  for (int i = 0; i < 2; i++) join(threads[i]);
  end_stream(stuck.stream);
  fvm_stream_release(slow);
  END_VM(vm, fast, tensor, stuck.tensor);
}

// The gate stands for a collective that waits for a peer. A call that waited for the whole device would never return.
TEST_WITH(ON_CUDA | ISOLATED, nothing_waits_for_the_whole_device_not_even_a_first_use) {
  static uint32_t out[1 << 18];
  CUstream stream = new_stream(), collective = new_stream();
  uint32_t *word = new_word(1), *pinned = new_word_in(PINNED_MEMORY, 2), *large = upload(out, sizeof out);
  fvm_source sources[32];
  void *outs[COUNT(sources)];
  for (size_t i = 0; i < COUNT(sources); i++) {
    sources[i] = (fvm_source){word, 4};
    outs[i] = out + i;
  }
  gate closed = close_gate(collective);
  if (standin()) standin()->forbid_waits(true);

  CHECK_EQ(read_word(stream, word, NULL), 1);
  CHECK_EQ(read_word(stream, pinned, NULL), 2);
  for (size_t size = 1024; size <= sizeof out; size *= 4) CHECK_OK(fvm_read(test_device, stream, large, size, out));
  CHECK_OK(fvm_read_many(test_device, stream, sources, COUNT(sources), NULL, outs));
  fvm_pending_release(start_word(stream, word, NULL));

  fvm_vm *vm = new_vm();
  fvm_stream *queue = vm_stream(vm, test_device);
  fvm_tensor *scalar = new_scalar(queue), *wrapped = wrap_word(queue, pinned), *vector;
  CHECK_OK(fvm_tensor_create(queue, WORD, 1, (int64_t[]){COUNT(out)}, &vector));
  CHECK_OK(fvm_tensor_write(vector, out, sizeof out));
  CHECK_OK(fvm_tensor_read(vector, sizeof out, NULL, out));
  CHECK_OK(fvm_tensor_fill(scalar, &(uint32_t){3}, 4));
  CHECK_EQ(item(scalar), 3);
  CHECK_OK(fvm_tensor_copy(wrapped, scalar));
  CHECK_EQ(item(wrapped), 3);
  CHECK_OK(fvm_stream_synchronize(queue));
  END_VM(vm, queue, scalar, wrapped, vector);

  if (standin()) standin()->forbid_waits(false);
  CHECK_EQ(cu.StreamQuery(collective), CUDA_ERROR_NOT_READY);
  open_gate(closed);
  end_stream(collective);
}
