// Deleters and release_args run once, after every use has finished, and only in the calls that say so.
#include "fixture.h"

typedef struct {
  atomic_int runs;
  pthread_t thread;
} deletion;

static void note_deletion(void *context) {
  deletion *noted = context;
  noted->thread = pthread_self();
  noted->runs++;
}

static void note_release(void *args) { note_deletion(*(deletion **)args); }

static fvm_tensor *wrap_with(void (*deleter)(void *), void *context) {
  fvm_tensor *wrapped = NULL;
  CHECK_OK(fvm_tensor_wrap(stream, new_memory(&(uint32_t){1}, 4), U32, 0, NULL, NULL, deleter, context, &wrapped));
  return wrapped;
}

#define CHECK_DELETED_HERE(noted) CHECK((noted).runs == 1 && pthread_equal((noted).thread, pthread_self()))

VM_TEST(a_deleter_waits_for_the_last_view) {
  deletion noted = {0};
  fvm_tensor *x = wrap_with(note_deletion, &noted), *view = new_element(x, 0);
  fvm_tensor_release(x);
  CHECK_OK(fvm_stream_synchronize(stream));
  CHECK_EQ(noted.runs, 0);
  release(view);
  CHECK_DELETED_HERE(noted);
  CHECK_OK(destroy_vm());
  CHECK_EQ(noted.runs, 1);
}

ASYNC_TEST(a_deleter_waits_until_a_use_on_any_stream_has_finished) {
  fvm_stream *other = new_stream(test_device, test_stream_flags);
  for (int writes = 0; writes < 2; writes++) {
    deletion noted = {0};
    fvm_tensor *x = wrap_with(note_deletion, &noted);
    gate *slow = new_gate();
    RUN(other, .reads = writes ? NULL : x, .writes = writes ? x : NULL, .gate = slow);
    await_arrival(slow);
    fvm_tensor_release(x);
    CHECK_OK(fvm_stream_synchronize(stream));
    CHECK_EQ(noted.runs, 0);
    open_gate(slow);
    CHECK_OK(fvm_stream_synchronize(other));
    CHECK_DELETED_HERE(noted);
  }
}

ASYNC_TEST(a_deleter_waits_for_a_read_that_was_dropped) {
  deletion noted = {0};
  fvm_tensor *x = wrap_with(note_deletion, &noted);
  fvm_pending *pending = NULL;
  gate *slow = new_gate();
  RUN(stream, .writes = x, .gate = slow);
  CHECK_OK(fvm_tensor_item_start(&x, NULL, 1, NULL, &pending));
  fvm_pending_release(pending);
  fvm_tensor_release(x);
  CHECK_EQ(noted.runs, 0);
  open_gate(slow);
  CHECK_OK(destroy_vm());
  CHECK_DELETED_HERE(noted);
}

// Leaves a deleter due: its tensor's last use has finished, but no call that runs deleters has been made since.
static void make_due(deletion *noted, fvm_tensor *witness) {
  fvm_tensor *x = wrap_with(note_deletion, noted);
  gate *slow = new_gate();
  RUN(stream, .reads = x, .gate = slow);
  RUN(stream, .out = witness, .plus = 5);
  fvm_tensor_release(x);
  open_gate(slow);
  CHECK_OK(fvm_stream_flush(stream));
  CHECK_WORD(witness, 5);
}

ASYNC_TEST(no_read_runs_a_deleter) {
  deletion noted = {0};
  fvm_tensor *x = new_word(stream, 0), *strided = new_view(new_range(stream, 0, 4), 1, DIMS(2), DIMS(2), 0);
  make_due(&noted, x);
  uint32_t word = 0;
  fvm_pending *pending = NULL;
  CHECK_WORDS(strided, 0, 2);
  CHECK_OK(fvm_tensor_item_many(&x, NULL, 1, NULL, OUTS(&word)));
  CHECK_OK(fvm_tensor_item_start(&x, NULL, 1, NULL, &pending));
  CHECK_OK(fvm_pending_test(pending, &(bool){false}));
  CHECK_OK(fvm_pending_wait(pending, NULL, OUTS(&word)));
  fvm_pending_release(pending);
  CHECK_EQ(noted.runs, 0);
  CHECK_OK(fvm_stream_synchronize(stream));
  CHECK_DELETED_HERE(noted);
}

ASYNC_TEST(submit_release_and_destroy_each_run_deleters) {
  deletion noted[4] = {0};
  fvm_tensor *x = new_word(stream, 0), *spare_tensor = new_word(stream, 0);
  fvm_stream *spare_stream = new_stream(test_device, 0);
  make_due(&noted[0], x);
  RUN(stream, .reads = x);
  CHECK_DELETED_HERE(noted[0]);
  make_due(&noted[1], x);
  release(spare_tensor);
  CHECK_DELETED_HERE(noted[1]);
  make_due(&noted[2], x);
  release(spare_stream);
  CHECK_DELETED_HERE(noted[2]);
  make_due(&noted[3], x);
  CHECK_OK(destroy_vm());
  CHECK_DELETED_HERE(noted[3]);
}

typedef struct {
  fvm_tensor *tensor;
  deletion *noted;
} release_in_op;

static int32_t release_tensor(const fvm_op_call *call) {
  const release_in_op *args = call->args;
  fvm_tensor_release(args->tensor);
  CHECK_EQ(args->noted->runs, 0);
  return 0;
}

VM_TEST(a_release_in_a_callback_leaves_the_deleter_for_later) {
  deletion noted = {0};
  release_in_op args = {wrap_with(note_deletion, &noted), &noted};
  CHECK_OK(fvm_stream_synchronize(stream));
  CHECK_OK(fvm_submit(stream, OP(.run = release_tensor, .args = &args, .args_size = sizeof args)));
  CHECK_OK(fvm_stream_synchronize(stream));
  CHECK_DELETED_HERE(noted);
}

static void use_the_vm(void *inner) {
  fvm_tensor *x = new_word(stream, 1);
  RUN(stream, .out = x, .a = x, .b = inner);
  fvm_tensor_release(inner);
  CHECK_WORD(x, 2);
  CHECK_OK(fvm_stream_synchronize(stream));
}

VM_TEST(a_deleter_may_call_fvm) {
  deletion noted = {0};
  fvm_tensor_release(wrap_with(use_the_vm, wrap_with(note_deletion, &noted)));
  for (int i = 0; i < 2; i++) CHECK_OK(fvm_stream_synchronize(stream));
  CHECK_DELETED_HERE(noted);
}

VM_TEST(a_tensor_that_outlives_its_vm_is_deleted_when_it_is_released) {
  deletion noted = {0};
  fvm_tensor *x = wrap_with(note_deletion, &noted);
  RUN(stream, .out = x);
  CHECK_OK(destroy_vm());
  CHECK_EQ(noted.runs, 0);
  fvm_tensor_release(x);
  CHECK_DELETED_HERE(noted);
}

WORKER_TEST(a_call_that_fails_runs_neither_its_deleter_nor_release_args) {
  deletion noted = {0}, *address = &noted;
  fvm_tensor *out = NULL;
  void *memory = new_memory(&(uint32_t){1}, 4);
  CHECK_ERROR(fvm_tensor_wrap(stream, memory, DTYPE(INT, 7), 0, NULL, NULL, note_deletion, &noted, &out),
              FVM_ERR_UNSUPPORTED, "");
  CHECK_OK(destroy_vm());
  CHECK_ERROR(fvm_tensor_wrap(stream, memory, U32, 0, NULL, NULL, note_deletion, &noted, &out), FVM_ERR_CLOSED, "");
  CHECK_ERROR(fvm_submit(stream, OP(.run = do_nothing, .args = &address, .args_size = sizeof address,
                                    .release_args = note_release)),
              FVM_ERR_CLOSED, "");
  release(stream);
  CHECK_EQ(noted.runs, 0);
}

typedef struct {
  deletion *noted;
  gate *slow;
  int32_t result;
} owning_args;

static int32_t run_owning(const fvm_op_call *call) {
  const owning_args *args = call->args;
  if (args->slow) hold(call->native_stream, args->slow);
  return args->result;
}

static void submit_owning(owning_args args, fvm_tensor *written) {
  CHECK_OK(fvm_submit(stream, OP(.run = run_owning, .args = &args, .args_size = sizeof args,
                                 .release_args = note_release, .writes = &written, .write_count = written != NULL)));
}

VM_TEST(release_args_runs_once_whether_the_op_ran_failed_or_was_skipped) {
  deletion noted[3] = {0};
  fvm_tensor *x = new_word(stream, 0);
  submit_owning((owning_args){.noted = &noted[0]}, x);
  submit_owning((owning_args){.noted = &noted[1], .result = 1}, x);
  submit_owning((owning_args){.noted = &noted[2]}, x);
  CHECK_ERROR(fvm_stream_synchronize(stream), FVM_ERR_OP_FAILED, "");
  for (int i = 0; i < 3; i++) CHECK_DELETED_HERE(noted[i]);
  CHECK_OK(destroy_vm());
  for (int i = 0; i < 3; i++) CHECK_EQ(noted[i].runs, 1);
}

ASYNC_TEST(release_args_waits_until_the_op_has_finished) {
  test_skip_if_kernels_are_serial(fixture_stop);  // Its gate is closed in a callback, which is too late to skip.
  deletion noted = {0};
  gate *slow = new_gate();
  submit_owning((owning_args){.noted = &noted, .slow = slow}, NULL);
  await_arrival(slow);
  CHECK_OK(fvm_stream_synchronize(new_stream(test_device, 0)));
  CHECK_EQ(noted.runs, 0);
  open_gate(slow);
  CHECK_OK(fvm_stream_synchronize(stream));
  CHECK_DELETED_HERE(noted);
}

static int32_t write_args(const fvm_op_call *call) {
  *(atomic_int **)call->args += 1;
  return 0;
}

static void count_at_args(void *args) { ++**(atomic_int **)args; }

VM_TEST(release_args_gets_the_copy_that_the_callback_changed) {
  atomic_int counts[2] = {0}, *first = counts;
  CHECK_OK(fvm_submit(stream,
                      OP(.run = write_args, .args = &first, .args_size = sizeof first, .release_args = count_at_args)));
  CHECK_OK(fvm_stream_synchronize(stream));
  CHECK(counts[0] == 0 && counts[1] == 1);
}

enum { THREADS = 4, TENSORS_EACH = 100 };
static atomic_int deletions[THREADS][TENSORS_EACH];
static void *shared_memory;

static void count_deletion(void *count) { ++*(atomic_int *)count; }

static void wrap_use_and_release(int thread) {
  for (int i = 0; i < TENSORS_EACH; i++) {
    fvm_tensor *x = NULL;
    deletions[thread][i] = 0;
    CHECK_OK(fvm_tensor_wrap(stream, shared_memory, U32, 0, NULL, NULL, count_deletion, &deletions[thread][i], &x));
    RUN(stream, .reads = x);
    fvm_tensor_release(x);
  }
}

VM_TEST(threads_that_race_to_run_deleters_run_each_once) {
  shared_memory = new_memory(&(uint32_t){1}, 4);
  in_parallel(THREADS, wrap_use_and_release);
  CHECK_OK(fvm_stream_synchronize(stream));
  for (int i = 0; i < THREADS * TENSORS_EACH; i++) CHECK_EQ(deletions[i / TENSORS_EACH][i % TENSORS_EACH], 1);
}

static bool release_in_condition(void *tensor) {
  fvm_tensor_release(tensor);
  return true;
}

static int32_t release_in_producer(void *dst, void *native_stream, void *tensor) {
  (void)dst, (void)native_stream;
  return !release_in_condition(tensor);
}

static void count_up(void *count) { ++*(int *)count; }

VM_TEST_WITH(ON_CPU, no_deleter_runs_in_a_condition_or_a_producer) {
  uint32_t word;
  int runs = 0;
  fvm_tensor *tensors[2];
  for (int i = 0; i < 2; i++)
    CHECK_OK(fvm_tensor_wrap(stream, &word, U32, 0, NULL, NULL, count_up, &runs, tensors + i));
  CHECK_OK(fvm_wait_until(release_in_condition, tensors[0], NULL));
  CHECK_OK(fvm_receive(test_device, NULL, 4, 0, release_in_producer, tensors[1], NULL, &word));
  CHECK_EQ(runs, 0);
  CHECK_OK(fvm_stream_synchronize(stream));
  CHECK_EQ(runs, 2);
}
