// Memory and time stay bounded by the work in flight, with no synchronise, and also after a destroy that gave up.
#include "fixture.h"

enum { MIB = 1 << 20 };

static void restart_with_timeout(int64_t timeout_ns) {
  restart_vm(VM_OPTIONS(.defaults = OPTIONS(.timeout_ns = timeout_ns)));
}

// On a busy machine its idle worker may take longer than the timeout to exit.
static void end_impatient_vm(void) {
  const fvm_status status = destroy_vm();
  CHECK(status == FVM_OK || (status == FVM_ERR_TIMEOUT && strstr(fvm_last_error(), "workers to exit")));
}

static fvm_tensor *new_vector(int64_t bytes) { return new_tensor(stream, U32, 1, DIMS(bytes / 4)); }

// Submits while the worker is stuck. Returns how many calls were accepted before one had to wait.
static int count_accepted(fvm_status (*submit)(fvm_tensor *), fvm_tensor *tensor) {
  gate *stuck = new_gate();
  RUN(stream, .name = "stuck", .launch_gate = stuck);
  int accepted = 0;
  fvm_status status;
  while ((status = submit(tensor)) == FVM_OK) CHECK_LE(++accepted, 100);
  CHECK_ERROR(status, FVM_ERR_TIMEOUT, "stream 'main'");
  open_gate(stuck);
  AWAIT(submit(tensor) == FVM_OK);
  AWAIT(fvm_stream_synchronize(stream) == FVM_OK);
  return accepted;
}

static fvm_status write_zeros(fvm_tensor *tensor) {
  size_t bytes = 4 * fvm_tensor_describe(tensor)->shape[0];
  void *zeros = calloc(bytes, 1);
  fvm_status status = fvm_tensor_write(tensor, zeros, bytes);
  free(zeros);
  return status;
}

static fvm_status copy_onto_itself(fvm_tensor *tensor) { return fvm_tensor_copy(tensor, tensor); }

WORKER_TEST(the_submitter_waits_once_the_streams_copies_reach_their_limit) {
  restart_with_timeout(50 * MILLISECOND);
  fvm_tensor *batch = new_vector(16 * MIB);
  CHECK_EQ(count_accepted(write_zeros, batch), FVM_MAX_STAGED_BYTES / (16 * MIB));
  CHECK_EQ(count_accepted(copy_onto_itself, batch), FVM_MAX_STAGED_BYTES / (16 * MIB));
  end_impatient_vm();
}

VM_TEST_WITH(ON_CPU, a_write_beyond_the_limit_is_accepted_alone) {
  restart_with_timeout(50 * MILLISECOND);
  CHECK_EQ(count_accepted(write_zeros, new_vector(FVM_MAX_STAGED_BYTES + 4)), 1);
  end_impatient_vm();
}

VM_TEST_WITH(ON_CPU, one_streams_backlog_holds_up_no_other_streams_write) {
  fvm_tensor *full = new_vector(FVM_MAX_STAGED_BYTES);
  RUN(stream, .launch_gate = new_gate());
  CHECK_OK(write_zeros(full));
  CHECK_WORD(new_element(new_range(new_stream(CPU, 0), 5, MIB), 0), 5);
}

VM_TEST_WITH(ON_STANDIN | BOTH_STREAM_KINDS, a_loop_that_only_reads_a_strided_view_keeps_no_temporaries) {
  for (int64_t rows = 16; rows <= 4096; rows *= 16) {
    fvm_tensor *column = new_view(new_range(stream, 0, 2 * rows), 1, &rows, DIMS(2), 1);
    uint32_t words[4096];
    CHECK_OK(fvm_stream_synchronize(stream));
    const uint64_t before = standin()->stats().pooled_bytes;
    for (int i = 0; i < 100; i++) CHECK_OK(fvm_tensor_read(column, 4 * rows, NULL, words));
    CHECK_EQ(words[rows - 1], 2 * rows - 1);
    GPU_CHECK(cu.CtxSynchronize());
    CHECK_LE(standin()->stats().pooled_bytes, before + 4 * 4 * rows);
  }
}

WORKER_TEST(a_view_whose_elements_overlap_too_often_is_refused_at_once) {
  fvm_tensor *base = new_vector(8 * MIB), *endless = new_view(base, 2, DIMS(MIB, MIB), DIMS(1, 1), 0);
  const uint32_t seven = 7;
  CHECK_ERROR(fvm_tensor_fill(endless, &seven, 4), FVM_ERR_INVALID_ARGUMENT, "overlap");
  CHECK_ERROR(fvm_tensor_copy(endless, new_view(base, 2, DIMS(MIB, MIB), DIMS(0, 0), 0)), FVM_ERR_INVALID_ARGUMENT,
              "overlap");
  CHECK_OK(fvm_tensor_fill(new_view(base, 2, DIMS(MIB, MIB), DIMS(0, 0), 0), &seven, 4));
  CHECK_OK(fvm_tensor_fill(new_view(base, 2, DIMS(3, 3), DIMS(1, 1), 1), &seven, 4));
  CHECK_WORDS(new_view(base, 1, DIMS(6), NULL, 0), 7, 7, 7, 7, 7, 7);
}

static void count(void *deletions) { ++*(atomic_int *)deletions; }

// Leaves no handle of the VM behind.
static void give_up_on_a_vm(void *word, gate *stuck, atomic_int *deletions) {
  fvm_vm *doomed = NULL;
  fvm_stream *queue = NULL;
  fvm_tensor *x = NULL;
  CHECK_OK(fvm_vm_create(VM_OPTIONS(.defaults = OPTIONS(.timeout_ns = 2 * MILLISECOND)), &doomed));
  CHECK_OK(fvm_stream_create(doomed, test_device, NULL, &queue));
  CHECK_OK(fvm_tensor_wrap(queue, word, U32, 0, NULL, NULL, count, deletions, &x));
  RUN(queue, .writes = x, .gate = stuck);
  await_arrival(stuck);
  fvm_tensor_release(x);
  fvm_stream_release(queue);
  CHECK_ERROR(fvm_vm_destroy(doomed), FVM_ERR_TIMEOUT, "");
}

WORKER_TEST(a_later_call_frees_what_a_destroy_that_timed_out_left_behind) {
  void *word = new_memory(&(uint32_t){1}, 4);
  atomic_int deletions = 0;
  int64_t heap = 0;
  for (int round = 1; round <= 12; round++) {
    gate *stuck = new_gate();
    give_up_on_a_vm(word, stuck, &deletions);
    CHECK_OK(fvm_stream_synchronize(stream));
    CHECK_EQ(deletions, round - 1);
    open_gate(stuck);
    AWAIT(fvm_stream_synchronize(stream) == FVM_OK && deletions == round);
    if (round == 2) heap = heap_bytes();
  }
  // A stream's queue takes 400 KiB, and the last workers may not have exited yet.
  if (test_backend != ON_GPU) AWAIT(heap_bytes() < heap + MIB);
}

// Each stream is stuck, with a pending read and a released tensor. Returns the event queries that this takes.
static uint64_t count_queries(int streams) {
  fvm_stream *idle[streams];
  fvm_pending *reads[streams];
  gate *stuck = new_gate();
  fvm_tensor *late = new_word(stream, 0);
  RUN(stream, .out = late, .plus = 3, .gate = stuck);
  await_arrival(stuck);
  const uint64_t before = standin()->calls("cuEventQuery");
  for (int i = 0; i < streams; i++) {
    fvm_stream *busy = new_stream(test_device, FVM_STREAM_INLINE);
    fvm_tensor *x = new_tensor(busy, U32, 0, NULL), *wrapped = wrap_scalar(busy, new_memory(&i, 4), U32);
    RUN(busy, .out = x, .a = late, .reads = wrapped);
    CHECK_OK(fvm_tensor_item_start(&x, NULL, 1, NULL, &reads[i]));
    release(wrapped);
    idle[i] = new_stream(test_device, FVM_STREAM_INLINE);
  }
  for (int i = 0; i < streams; i++) CHECK_OK(fvm_stream_synchronize(idle[i]));
  const uint64_t queries = standin()->calls("cuEventQuery") - before;
  open_gate(stuck);
  for (int i = 0; i < streams; i++) {
    uint32_t word = 0;
    CHECK_OK(fvm_pending_wait(reads[i], NULL, OUTS(&word)));
    CHECK_EQ(word, 3);
    fvm_pending_release(reads[i]);
  }
  restart_vm(NULL);
  return queries;
}

VM_TEST_WITH(ON_STANDIN | ISOLATED, event_queries_grow_in_step_with_the_number_of_busy_streams) {
  const uint64_t few = count_queries(16), many = count_queries(160);
  CHECK_LE(many, 15 * few);
}
