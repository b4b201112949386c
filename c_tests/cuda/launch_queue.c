// More driver calls than a launch queue holds, behind a kernel that does not end. fvm must wait in its own waiter:
// in the driver no timeout, cancel check or lock hook would reach it, and these cases would hang.
#include "fixture.h"

enum { VALUES = 2000, WORDS = 25, QUEUED_COPIES = 1021 };

#define BRIEF_TIMEOUT .timeout_ns = 50 * MILLISECOND

static bool at_once(void *unused) { return !unused; }

TEST_WITH(ON_CUDA, a_batch_of_more_copies_than_the_queue_holds_can_be_timed_out_cancelled_and_hooked) {
  static fvm_source sources[VALUES];
  static uint32_t values[VALUES][WORDS];
  static void *outs[VALUES];
  uint8_t *expected = pattern(sizeof values, 1), *on_device = upload(expected, sizeof values);
  for (size_t i = 0; i < VALUES; i++) {
    sources[i] = (fvm_source){on_device + i * sizeof *values, sizeof *values};
    outs[i] = values[i];
  }
  CUstream stream = new_stream();
  fvm_pending *pending = NULL;
  gate closed = close_gate(stream);
  CHECK_ERROR(fvm_read_many(test_device, stream, sources, VALUES, OPTIONS(BRIEF_TIMEOUT), outs), FVM_ERR_TIMEOUT,
              "stream");
  CHECK_ERROR(fvm_read_many(test_device, stream, sources, VALUES, OPTIONS(.cancelled = at_once), outs),
              FVM_ERR_CANCELLED, "");
  CHECK_ERROR(fvm_read_start(test_device, stream, sources, VALUES, OPTIONS(BRIEF_TIMEOUT), &pending), FVM_ERR_TIMEOUT,
              "");
  CHECK(pending == NULL && values[0][0] == 0);
  CHECK_OK(fvm_read_many(test_device, stream, sources, VALUES, OPENING(closed), outs));
  CHECK(!memcmp(values, expected, sizeof values));
  free(expected);
  end_stream(stream);
}

TEST_WITH(ON_CUDA, starting_a_read_waits_only_once_the_queue_is_full_and_then_with_its_options) {
  static fvm_pending *pending[VALUES];
  CUstream stream = new_stream();
  uint32_t *word = new_word(1), out;
  const fvm_read_options *never_waiting = OPTIONS(.timeout_ns = FVM_DURATION_ZERO);
  for (int i = 0; i < 10; i++) fvm_pending_release(start_word(stream, word, NULL));
  GPU_CHECK(cu.StreamSynchronize(stream));
  gate closed = close_gate(stream);
  store(stream, word, 2, 0);
  for (int i = 0; i < QUEUED_COPIES; i++) pending[i] = start_word(stream, word, never_waiting);
  CHECK_ERROR(fvm_read_start(test_device, stream, &(fvm_source){word, 4}, 1, SOON, pending), FVM_ERR_TIMEOUT, "stream");
  CHECK_ERROR(fvm_read_with(test_device, stream, word, 4, SOON, &out), FVM_ERR_TIMEOUT, "stream");

  for (int i = QUEUED_COPIES; i < VALUES; i++) pending[i] = start_word(stream, word, OPENING(closed));
  for (int i = 0; i < VALUES; i++) {
    CHECK_OK(fvm_pending_wait(pending[i], OPTIONS(.timeout_ns = 30 * SECOND), (void *[]){&out}));
    CHECK_EQ(out, 2);
    fvm_pending_release(pending[i]);
  }
  end_stream(stream);
}

TEST_WITH(ON_CUDA | ISOLATED, reads_that_keep_timing_out_hold_bounded_memory_which_comes_back) {
  static const size_t sizes[] = {0, 4, 4096, 1 << 20};
  void *source = upload(scratch(), 1 << 20);
  for (size_t s = 0; s < COUNT(sizes); s++) {
    uint64_t pinned = 0;
    for (int round = 0; round < 2; round++) {
      CUstream stream = new_stream();
      gate closed = close_gate(stream);
      for (int i = 0; i < 1200; i++) {
        const fvm_read_options *options = OPTIONS(.timeout_ns = FVM_DURATION_ZERO);
        CHECK_ERROR(fvm_read_with(test_device, stream, source, sizes[s], options, scratch()), FVM_ERR_TIMEOUT, "");
      }
      open_gate(closed);
      end_stream(stream);
      if (round == 0) pinned = counters().pinned_bytes;
    }
    CHECK_EQ(counters().pinned_bytes, pinned);
    CHECK_LE(pinned, (256 << 10) * 3 + (sizes[s] <= 512 ? 0 : sizes[s] <= 4096 ? 4 << 20 : 64 << 20));
  }
}

static fvm_vm *new_impatient_vm(void) {
  const fvm_vm_options options = {sizeof options, .defaults = OPTIONS(.timeout_ns = 300 * MILLISECOND)};
  fvm_vm *vm;
  CHECK_OK(fvm_vm_create(&options, &vm));
  return vm;
}

static fvm_tensor *new_vector(fvm_stream *stream, int64_t length, uint32_t value) {
  fvm_tensor *vector;
  CHECK_OK(fvm_tensor_create(stream, WORD, 1, &length, &vector));
  CHECK_OK(fvm_tensor_fill(vector, &value, sizeof value));
  return vector;
}

TEST_WITH(ON_CUDA | BOTH_STREAM_KINDS | ISOLATED, a_batch_of_more_tensors_than_the_queue_holds_can_be_timed_out) {
  static fvm_tensor *tensors[VALUES];
  static uint32_t values[VALUES];
  static void *outs[VALUES];
  fvm_vm *vm = new_vm();
  fvm_stream *stream = vm_stream(vm, test_device);
  fvm_tensor *tensor = new_scalar(stream);
  for (size_t i = 0; i < VALUES; i++) tensors[i] = tensor, outs[i] = &values[i];
  gate closed = submit_oldest_gate(stream);
  CHECK_OK(submit_store(stream, tensor, 7, 0));
  CHECK_OK(fvm_stream_flush(stream));
  CHECK_ERROR(fvm_tensor_item_many(tensors, NULL, VALUES, OPTIONS(BRIEF_TIMEOUT), outs), FVM_ERR_TIMEOUT, "'gate'");
  CHECK_OK(fvm_tensor_item_many(tensors, NULL, VALUES, OPENING(closed), outs));
  CHECK(values[0] == 7 && values[VALUES - 1] == 7);
  END_VM(vm, stream, tensor);
}

// Each element of a reversed source takes a call.
TEST_WITH(ON_CUDA, a_copy_of_more_calls_than_the_queue_holds_times_out_before_it_has_written_anything) {
  static uint32_t values[VALUES];
  test_stream_flags = FVM_STREAM_INLINE;
  fvm_vm *vm = new_impatient_vm();
  fvm_stream *stream = vm_stream(vm, test_device);
  fvm_tensor *src = new_vector(stream, VALUES, 1), *dst = new_vector(stream, VALUES, 2), *reversed;
  CHECK_OK(fvm_tensor_view(src, 1, (int64_t[]){VALUES}, (int64_t[]){-1}, VALUES - 1, &reversed));
  gate closed = submit_oldest_gate(stream);
  CHECK_ERROR(fvm_tensor_copy(dst, reversed), FVM_ERR_TIMEOUT, "'gate'");
  open_gate(closed);
  const fvm_read_options *patient = OPTIONS(.timeout_ns = 30 * SECOND);
  CHECK_OK(fvm_tensor_read(dst, sizeof values, patient, values));
  CHECK(values[0] == 2 && values[VALUES - 1] == 2);
  // On a busy machine the VM's short timeout can end this copy too.
  CHECK_OK_IN_THE_END(fvm_tensor_copy(dst, reversed));
  CHECK_OK(fvm_tensor_read(dst, sizeof values, patient, values));
  CHECK(values[0] == 1 && values[VALUES - 1] == 1);
  END_VM(vm, stream, src, dst, reversed);
}

// The driver puts the bytes of a small upload in the queue itself, so about sixty of these fill it.
TEST_WITH(ON_CUDA, writes_whose_bytes_would_fill_the_queue_time_out) {
  enum { BYTES = 64 << 10 };
  test_stream_flags = FVM_STREAM_INLINE;
  fvm_vm *vm = new_impatient_vm();
  fvm_stream *stream = vm_stream(vm, test_device);
  fvm_tensor *vector = new_vector(stream, BYTES / 4, 0);
  gate closed = submit_oldest_gate(stream);
  fvm_status status;
  for (int writes = 0; (status = fvm_tensor_write(vector, scratch(), BYTES)) == FVM_OK;) CHECK_LE(++writes, 62);
  CHECK_ERROR(status, FVM_ERR_TIMEOUT, "'gate'");
  open_gate(closed);
  END_VM(vm, stream, vector);
}

static struct {
  CUstream stream;
  uint32_t *word;
  _Atomic uint32_t started;
  _Atomic bool stop;
} flood;

static void keep_the_queue_full(void *unused) {
  const fvm_source sources[] = {{flood.word, 4}, {flood.word, 4}};
  use_device(0);
  for (fvm_pending *pending = unused; !flood.stop; flood.started++) {
    store(flood.stream, flood.word, 1, 300 * MICROSECOND);
    CHECK_OK(fvm_read_start(test_device, flood.stream, sources, 2, NULL, &pending));
    fvm_pending_release(pending);
  }
}

TEST_WITH(ON_STANDIN | ISOLATED, pending_reads_that_keep_a_queue_full_do_not_starve_a_blocking_one) {
  flood.stream = new_stream();
  flood.word = new_word(1);
  gate closed = close_gate(flood.stream);
  const pthread_t thread = spawn(keep_the_queue_full, NULL);
  AWAIT(flood.started >= 330);
  CHECK_EQ(read_word(flood.stream, flood.word, OPENING(closed)), 1);
  flood.stop = true;
  join(thread);
}
