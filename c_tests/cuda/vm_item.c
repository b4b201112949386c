// What an item costs on a VM's stream, counted in driver calls, and where it must give up speed to stay right.
#include "fixture.h"

enum { ROUNDS = 50 };

static uint64_t calls(const char *name) { return standin()->calls(name); }

static uint64_t copies(void) { return calls("cuMemcpyDtoHAsync") + calls("cuMemcpyAsync") + calls("cuMemcpyDtoH"); }

static fvm_status start_item(fvm_tensor *tensor, fvm_pending **pending) {
  return fvm_tensor_item_start(&tensor, NULL, 1, NULL, pending);
}

// A wait that lasts looks at the stream's progress for its timeout, and that would record an event.
static uint32_t item_without_timeout(const fvm_tensor *tensor) {
  uint32_t value;
  CHECK_OK(
      fvm_tensor_item(tensor, WORD, OPTIONS(.timeout_ns = FVM_DURATION_FOREVER, .policy = FVM_WAIT_BLOCK), &value));
  return value;
}

TEST_WITH(ON_STANDIN | BOTH_STREAM_KINDS, a_ready_item_is_one_copy_and_one_event) {
  fvm_vm *vm = new_vm();
  fvm_stream *stream = vm_stream(vm, test_device);
  fvm_tensor *tensor = new_scalar(stream);
  CHECK_OK(submit_store(stream, tensor, 1, 0));
  CHECK_OK(fvm_stream_synchronize(stream));
  const uint64_t copies_before = copies(), events_before = calls("cuEventRecord");
  for (int round = 0; round < ROUNDS; round++) CHECK_EQ(item_without_timeout(tensor), 1);
  CHECK_EQ(copies() - copies_before, ROUNDS);
  CHECK_EQ(calls("cuEventRecord") - events_before, ROUNDS);
  END_VM(vm, stream, tensor);
}

TEST_WITH(ON_STANDIN | BOTH_STREAM_KINDS, no_event_comes_between_an_op_and_its_item) {
  fvm_vm *vm = new_vm();
  fvm_stream *stream = vm_stream(vm, test_device);
  fvm_tensor *tensor = new_scalar(stream);
  CHECK_OK(fvm_stream_synchronize(stream));
  const uint64_t before = calls("cuEventRecord");
  for (uint32_t round = 0; round < ROUNDS; round++) {
    CHECK_OK(submit_store(stream, tensor, round, 0));
    CHECK_EQ(item_without_timeout(tensor), round);
  }
  CHECK_EQ(calls("cuEventRecord") - before, ROUNDS);
  END_VM(vm, stream, tensor);
}

static int32_t note_context_queries(const fvm_op_call *call) {
  **(_Atomic uint64_t **)call->args = calls("cuCtxGetCurrent");
  return 0;
}

// Each op asks for the current context once, and records the previous op's event without asking again. The case is
// isolated so that the events which fvm makes at the start suffice, since making more would ask for the context too.
TEST_WITH(ON_STANDIN | ISOLATED | BOTH_STREAM_KINDS, recording_an_ops_event_later_needs_no_further_driver_call) {
  fvm_vm *vm = new_vm();
  fvm_stream *stream = vm_stream(vm, test_device);
  _Atomic uint64_t counts[2 + ROUNDS] = {0}, *count;
  const fvm_op note = {sizeof note, "count", note_context_queries, .args = &count, .args_size = sizeof count};
  for (count = counts; count < counts + COUNT(counts); count++) CHECK_OK(fvm_submit(stream, &note));
  // This thread waits outside fvm, because a wait of fvm's that lasts would call the driver itself.
  AWAIT(counts[1 + ROUNDS]);
  CHECK_EQ(counts[1 + ROUNDS] - counts[1], ROUNDS);
  END_VM(vm, stream, NULL);
}

// Once the host has the stream's handle, every turn ends with an event. So the events count the turns.
TEST_WITH(ON_STANDIN, a_read_that_is_queued_behind_its_op_joins_that_ops_turn) {
  fvm_vm *vm = new_vm();
  fvm_stream *stream = vm_stream(vm, test_device);
  fvm_tensor *tensor = new_scalar(stream);
  fvm_pending *pending;
  host_gate opened = false;
  CHECK_OK(submit_store(stream, tensor, 3, 0));
  CHECK(native_of(stream) != NULL);
  CHECK_OK(fvm_stream_synchronize(stream));

  const uint64_t before = calls("cuEventRecord");
  CHECK_OK(submit_host_gate(stream, tensor, &opened));
  CHECK_OK(start_item(tensor, &pending));
  opened = true;
  CHECK_OK(fvm_stream_flush(stream));
  // One is for the turn, one for the read's slot, and one counts the pending read in the launch queue.
  CHECK_EQ(calls("cuEventRecord") - before, 3);
  CHECK_EQ(wait_word(pending), 3);
  fvm_pending_release(pending);
  END_VM(vm, stream, tensor);
}

TEST_WITH(ON_STANDIN, a_reader_leaves_the_driver_to_the_worker_that_launches_its_read) {
  fvm_vm *vm = new_vm();
  fvm_stream *stream = vm_stream(vm, test_device), *other = vm_stream(vm, test_device);
  fvm_tensor *tensor = new_scalar(stream);
  fvm_pending *pending;
  host_gate opened = false;
  CHECK_OK(submit_store(stream, tensor, 3, 0));
  CHECK_OK(fvm_stream_synchronize(stream));
  // The worker of `stream` waits for this other worker, and so makes no driver call itself.
  CHECK_OK(submit_host_gate(other, tensor, &opened));
  CHECK_OK(submit_add(stream, tensor, tensor, 1));
  fvm_stream_release(other);

  const uint64_t before = calls("cuStreamIsCapturing");
  for (int round = 0; round < ROUNDS; round++) {
    CHECK_OK(start_item(tensor, &pending));
    fvm_pending_release(pending);
  }
  // The other worker asks once, before its op.
  CHECK_LE(calls("cuStreamIsCapturing") - before, 1);
  opened = true;
  CHECK_EQ(item(tensor), 4);
  END_VM(vm, stream, tensor);
}

TEST_WITH(ON_CUDA | BOTH_STREAM_KINDS, the_item_of_a_scalar_in_pinned_memory_is_a_load) {
  fvm_vm *vm = new_vm();
  fvm_stream *stream = vm_stream(vm, test_device);
  fvm_tensor *tensor = wrap_word(stream, new_word_in(PINNED_MEMORY, 0));
  const fvm_counters before = counters();
  for (uint32_t round = 1; round <= ROUNDS; round++) {
    CHECK_OK(submit_store(stream, tensor, round, round % 2 * 100 * MICROSECOND));
    CHECK_EQ(item(tensor), round);
  }
  CHECK_EQ(counters().reads_host - before.reads_host, ROUNDS);
  CHECK_EQ(counters().reads_polled + counters().reads_synced, before.reads_polled + before.reads_synced);
  if (standin()) {
    // Once the write has finished, the only question is whether the context still has its memory.
    const uint64_t calls_before = calls(NULL);
    CHECK_EQ(item(tensor), ROUNDS);
    CHECK_EQ(calls(NULL) - calls_before, 1);
  }
  END_VM(vm, stream, tensor);
}

TEST_WITH(ON_CUDA | BOTH_STREAM_KINDS, the_item_of_a_scalar_in_pinned_memory_waits_for_its_last_write_alone) {
  fvm_vm *vm = new_vm();
  fvm_stream *stream = vm_stream(vm, test_device);
  fvm_tensor *tensor = wrap_word(stream, new_word_in(PINNED_MEMORY, 0));
  gate before = submit_oldest_gate(stream);
  CHECK_OK(submit_store(stream, tensor, 7, 0));
  gate behind = submit_gate(stream);
  CHECK_ERROR(fvm_tensor_item(tensor, WORD, SOON, &(uint32_t){0}), FVM_ERR_TIMEOUT, "'gate'");
  open_gate(before);
  CHECK_EQ(item(tensor), 7);
  open_gate(behind);
  END_VM(vm, stream, tensor);
}

static int32_t refuse(const fvm_op_call *call) { return call != NULL; }

TEST_WITH(ON_CUDA | BOTH_STREAM_KINDS, a_scalar_in_pinned_memory_reports_its_failed_op) {
  fvm_vm *vm = new_vm();
  fvm_stream *stream = vm_stream(vm, test_device);
  fvm_tensor *tensor = wrap_word(stream, new_word_in(PINNED_MEMORY, 0));
  CHECK_OK(fvm_submit(stream, &(fvm_op){sizeof(fvm_op), "refuse", refuse, .writes = &tensor, .write_count = 1}));
  CHECK_ERROR(fvm_tensor_item(tensor, WORD, NULL, &(uint32_t){0}), FVM_ERR_OP_FAILED, "'refuse'");
  CHECK_ERROR(fvm_stream_synchronize(stream), FVM_ERR_OP_FAILED, "'refuse'");
  END_VM(vm, stream, tensor);
}

// Launches writes on `native` that no op declares, and reads each in another way.
static void check_reads_behind_the_hosts_writes(fvm_stream *stream, CUstream native, uint32_t *word) {
  fvm_tensor *tensor = wrap_word(stream, word), *unrelated = new_scalar(stream);
  fvm_pending *pending;
  uint32_t value;
  CHECK_OK(submit_store(stream, tensor, 1, 0));
  CHECK_OK(fvm_stream_synchronize(stream));
  store(native, word, 2, 2 * MILLISECOND);
  CHECK_EQ(item(tensor), 2);

  store(native, word, 3, 2 * MILLISECOND);
  CHECK_OK(submit_store(stream, unrelated, 0, 0));
  CHECK_OK(fvm_tensor_read(tensor, sizeof value, NULL, &value));
  CHECK_EQ(value, 3);

  CHECK_OK(fvm_stream_flush(stream));
  store(native, word, 4, 2 * MILLISECOND);
  CHECK_OK(fvm_stream_synchronize(stream));
  CHECK_EQ(read_word(NULL, word, NULL), 4);

  store(native, word, 5, 2 * MILLISECOND);
  if (start_item(tensor, &pending) == FVM_OK) {  // Pinned memory cannot be read later.
    CHECK_EQ(wait_word(pending), 5);
    fvm_pending_release(pending);
  }
  CHECK_OK(fvm_tensor_item_many(&tensor, NULL, 1, NULL, (void *[]){&value}));
  CHECK_EQ(value, 5);
  fvm_tensor_release(tensor);
  fvm_tensor_release(unrelated);
}

TEST_WITH(ON_CUDA | BOTH_STREAM_KINDS, reads_see_what_the_host_launches_on_a_stream_whose_handle_it_has) {
  uint32_t *words[] = {new_word(0), new_word_in(PINNED_MEMORY, 0)};
  CUstream own = new_stream();
  fvm_vm *vm = new_vm();
  fvm_stream *made = vm_stream(vm, test_device), *adopted = adopt(vm, own);
  for (size_t i = 0; i < COUNT(words); i++) {
    check_reads_behind_the_hosts_writes(made, native_of(made), words[i]);
    check_reads_behind_the_hosts_writes(adopted, own, words[i]);
  }
  fvm_stream_release(adopted);
  END_VM(vm, made, NULL);
  end_stream(own);
}

TEST_WITH(ON_CUDA | BOTH_STREAM_KINDS, so_does_a_large_read) {
  enum { WORDS = 1024 };
  const uint32_t zeros[WORDS] = {0};
  uint32_t *words = upload(zeros, sizeof zeros), values[WORDS];
  fvm_vm *vm = new_vm();
  fvm_stream *stream = vm_stream(vm, test_device);
  fvm_tensor *tensor;
  CHECK_OK(fvm_tensor_wrap(stream, words, WORD, 1, &(int64_t){WORDS}, NULL, NULL, NULL, &tensor));
  CHECK_OK(fvm_stream_synchronize(stream));
  store(native_of(stream), &words[WORDS - 1], 9, 2 * MILLISECOND);
  CHECK_OK(fvm_tensor_read(tensor, sizeof values, NULL, values));
  CHECK_EQ(values[WORDS - 1], 9);
  END_VM(vm, stream, tensor);
}
