// Work that no ticket covers is still waited for: the host's own launches, and the ops before a callback that uses a
// second VM.
#include "fixture.h"

enum { SLOW = 5 * MILLISECOND };

static void check_consumers_of(fvm_vm *vm, fvm_stream *producer, CUstream native) {
  fvm_stream *consumer = vm_stream(vm, test_device);
  uint32_t *word = new_word(0);
  fvm_tensor *term = wrap_word(producer, word), *sum = new_scalar(consumer);
  CHECK_OK(fvm_stream_synchronize(producer));

  store(native, word, 40, SLOW);
  CHECK_OK(submit_add(consumer, sum, term, 2));
  CHECK_EQ(item(sum), 42);

  store(native, word, 7, SLOW);
  CHECK_OK(fvm_tensor_copy(sum, term));
  CHECK_EQ(item(sum), 7);

  store(native, word, 9, SLOW);
  CHECK_OK(submit_store(consumer, term, 10, 0));
  CHECK_OK(fvm_stream_synchronize(consumer));
  CHECK_EQ(item(term), 10);
  fvm_tensor_release(term), fvm_tensor_release(sum), fvm_stream_release(consumer);
}

TEST_WITH(ON_CUDA | BOTH_STREAM_KINDS, an_op_on_another_stream_follows_what_the_host_launched_on_its_operands) {
  CUstream own = new_stream();
  fvm_vm *vm = new_vm();
  fvm_stream *made = vm_stream(vm, test_device), *adopted = adopt(vm, own);
  check_consumers_of(vm, made, native_of(made));
  check_consumers_of(vm, adopted, own);
  fvm_stream_release(adopted);
  END_VM(vm, made, NULL);
  end_stream(own);
}

TEST_WITH(ON_CUDA, the_hosts_stream_does_not_wait_for_its_consumers_and_stays_flushed) {
  fvm_vm *vm = new_vm();
  fvm_stream *producer = vm_stream(vm, test_device), *consumer = vm_stream(vm, test_device);
  fvm_tensor *term = new_scalar(producer), *sum = new_scalar(consumer);
  CUstream native = native_of(producer);
  host_gate opened = false;
  CHECK_OK(submit_store(producer, term, 40, 0));
  CHECK_OK(submit_host_gate(consumer, sum, &opened));
  for (uint32_t round = 0; round < 20; round++) {
    CHECK_OK(fvm_stream_synchronize(producer));
    CHECK_OK(submit_add(consumer, sum, term, 2));
  }
  begin_capture(native);
  opened = true;
  CHECK_EQ(item(sum), 42);
  end_capture(native);
  fvm_stream_release(producer);
  END_VM(vm, consumer, term, sum);
}

TEST_WITH(ON_CUDA, a_submit_to_a_worker_waits_for_neither_a_turn_nor_room_on_the_hosts_stream) {
  fvm_vm *vm = new_vm();
  fvm_stream *producer, *consumer = vm_stream(vm, test_device);
  CHECK_OK(fvm_stream_create(vm, test_device, &(fvm_stream_options){sizeof(fvm_stream_options), .queue_capacity = 1},
                             &producer));
  fvm_tensor *term = new_scalar(producer), *sum = new_scalar(consumer), *other = new_scalar(producer);
  host_gate opened = false;
  CHECK(native_of(producer));
  CHECK_OK(submit_store(producer, term, 40, 0));
  CHECK_OK(submit_host_gate(producer, other, &opened));
  for (int i = 0; i < 300; i++) CHECK_OK(submit_add(consumer, sum, term, 2));
  CHECK_EQ(item(sum), 42);
  opened = true;
  fvm_stream_release(producer);
  END_VM(vm, consumer, term, sum, other);
}

TEST_WITH(ON_CUDA, a_timeout_behind_the_hosts_stream_names_the_op_that_is_stuck_there) {
  fvm_vm *vm = new_vm();
  fvm_stream *producer = vm_stream(vm, test_device), *consumer = vm_stream(vm, test_device);
  fvm_tensor *term = new_scalar(producer), *sum = new_scalar(consumer);
  CHECK(native_of(producer));
  CHECK_OK(submit_store(producer, term, 40, 0));
  CHECK_OK(submit_add(consumer, sum, term, 2));
  CHECK_OK(fvm_stream_synchronize(consumer));
  gate closed = submit_oldest_gate(producer);
  CHECK_OK(submit_add(consumer, sum, term, 3));
  CHECK_OK(fvm_stream_flush(consumer));
  const fvm_read_options *briefly = OPTIONS(.timeout_ns = 20 * MILLISECOND);
  CHECK_ERROR(fvm_tensor_item(sum, WORD, briefly, &(uint32_t){0}), FVM_ERR_TIMEOUT, "op 'gate'");
  open_gate(closed);
  CHECK_EQ(item(sum), 43);
  fvm_stream_release(producer);
  END_VM(vm, consumer, term, sum);
}

static struct {
  fvm_stream *stream;
  fvm_tensor *term, *sum;
  _Atomic bool stop;
} adder;

static void add_until_stopped(void *context) {
  GPU_CHECK(cu.CtxSetCurrent(context));
  for (int i = 0; !adder.stop; i++) {
    if (i == 400) FAIL("the other thread's wait has outlasted 400 submits");
    CHECK_OK(submit_add(adder.stream, adder.sum, adder.term, 2));
    sleep_for(25 * MILLISECOND);
  }
}

TEST_WITH(ON_CUDA, ops_that_pile_up_behind_the_hosts_stream_do_not_put_off_a_timeout_there) {
  CUstream own = new_stream();
  fvm_vm *vm = new_vm();
  fvm_stream *adopted = adopt(vm, own), *consumer = vm_stream(vm, test_device);
  fvm_tensor *sum = new_scalar(consumer);
  adder.stream = vm_stream(vm, test_device), adder.stop = false;
  adder.term = wrap_word(adopted, new_word(40)), adder.sum = new_scalar(adder.stream);
  CHECK_OK(submit_add(consumer, sum, adder.term, 2));
  CHECK_OK(fvm_stream_synchronize(consumer));
  gate closed = close_gate(own);
  CHECK_OK(submit_add(consumer, sum, adder.term, 3));
  CHECK_OK(fvm_stream_flush(consumer));
  pthread_t thread = spawn(add_until_stopped, current_context());
  CHECK_ERROR(fvm_tensor_item(sum, WORD, OPTIONS(.timeout_ns = 300 * MILLISECOND), &(uint32_t){0}), FVM_ERR_TIMEOUT,
              "the host's own work");
  adder.stop = true;
  join(thread);
  open_gate(closed);
  CHECK_EQ(item(sum), 43);
  fvm_stream_release(adopted), fvm_stream_release(adder.stream);
  END_VM(vm, consumer, sum, adder.term, adder.sum);
  end_stream(own);
}

static struct {
  fvm_stream *stream;
  fvm_tensor *term, *sum;
  uint32_t seen;
} inner;

static int32_t submit_the_sum(const fvm_op_call *call) {
  (void)call;
  return submit_add(inner.stream, inner.sum, inner.term, 2);
}

TEST_WITH(ON_CUDA | BOTH_STREAM_KINDS, an_op_that_a_callback_of_the_hosts_stream_submits_follows_that_stream_too) {
  CUstream own = new_stream();
  uint32_t *word = new_word(0);
  fvm_vm *vm = new_vm();
  fvm_stream *adopted = adopt(vm, own);
  inner.stream = vm_stream(vm, test_device);
  inner.term = wrap_word(adopted, word), inner.sum = new_scalar(inner.stream);
  store(own, word, 40, SLOW);
  CHECK_OK(fvm_submit(adopted, &(fvm_op){sizeof(fvm_op), .run = submit_the_sum}));
  CHECK_EQ(item(inner.sum), 42);
  fvm_stream_release(adopted);
  END_VM(vm, inner.stream, inner.term, inner.sum);
  end_stream(own);
}

static void read_the_term(void *unused) { (void)unused, inner.seen = item(inner.term); }

static int32_t read_an_older_wrap(const fvm_op_call *call) {
  read_the_term(call->args);
  return 0;
}

static int32_t copy_an_older_wrap(const fvm_op_call *call) {
  (void)call;
  CHECK_OK(fvm_tensor_copy(inner.sum, inner.term));
  inner.seen = item(inner.sum);
  return 0;
}

static int32_t wrap_for_a_helper_thread(const fvm_op_call *call) {
  fvm_tensor_release(inner.term);
  inner.term = wrap_word(inner.stream, call->reads[0]->data);
  join(spawn(read_the_term, NULL));
  return 0;
}

static void check_what_is_seen(fvm_stream *stream, int32_t (*run)(const fvm_op_call *), fvm_tensor *input,
                               uint32_t value) {
  CHECK_OK(fvm_submit(stream, &(fvm_op){sizeof(fvm_op), .run = run, .reads = &input, .read_count = input != NULL}));
  CHECK_OK(fvm_stream_synchronize(stream));
  CHECK_EQ(inner.seen, value);
}

TEST_WITH(ON_CUDA | BOTH_STREAM_KINDS, a_second_vm_in_a_callback_sees_the_writes_before_that_op) {
  int32_t (*const callbacks[])(const fvm_op_call *) = {read_an_older_wrap, copy_an_older_wrap,
                                                       wrap_for_a_helper_thread};
  uint32_t *words[] = {new_word(0), new_word_in(PINNED_MEMORY, 0)}, value = 0;
  fvm_vm *vm = new_vm(), *second_vm = new_vm();
  fvm_stream *streams[] = {vm_stream(vm, test_device), vm_stream(vm, test_device)};
  inner.stream = vm_stream(second_vm, test_device), inner.sum = new_scalar(inner.stream);
  for (size_t w = 0; w < COUNT(words); w++) {
    fvm_tensor *x = wrap_word(streams[0], words[w]);
    inner.term = wrap_word(inner.stream, words[w]);
    for (size_t i = 0; i < COUNT(streams) * COUNT(callbacks); i++) {
      CHECK_OK(submit_store(streams[i % COUNT(streams)], x, ++value, SLOW));
      check_what_is_seen(streams[0], callbacks[i / COUNT(streams)], x, value);
    }
    // A write that has been launched is waited for even if the op does not list the memory.
    CHECK_OK(submit_store(streams[1], x, ++value, SLOW));
    CHECK_OK(fvm_stream_flush(streams[1]));
    check_what_is_seen(streams[0], read_an_older_wrap, NULL, value);
    fvm_tensor_release(x), fvm_tensor_release(inner.term);
  }
  // The host has never asked for this tensor's address.
  fvm_tensor *own = new_scalar(streams[0]);
  inner.term = NULL;
  CHECK_OK(submit_store(streams[1], own, ++value, SLOW));
  check_what_is_seen(streams[0], wrap_for_a_helper_thread, own, value);
  fvm_tensor_release(own), fvm_tensor_release(inner.term);
  END_VM(second_vm, inner.stream, inner.sum);
  fvm_stream_release(streams[1]);
  END_VM(vm, streams[0], NULL);
}

static int32_t store_the_second_word(const fvm_op_call *call) {
  store(call->native_stream, (uint32_t *)call->writes[0]->data + 1, 42, SLOW);
  return 0;
}

TEST_WITH(ON_CUDA | BOTH_STREAM_KINDS, it_sees_a_write_of_which_the_op_lists_only_another_part) {
  uint32_t *words = upload((uint32_t[]){1, 1}, 2 * sizeof *words);
  fvm_vm *vm = new_vm(), *second_vm = new_vm();
  fvm_stream *stream = vm_stream(vm, test_device);
  fvm_tensor *both, *first = wrap_word(stream, words);
  CHECK_OK(fvm_tensor_wrap(stream, words, WORD, 1, (int64_t[]){2}, NULL, NULL, NULL, &both));
  inner.stream = vm_stream(second_vm, test_device), inner.term = wrap_word(inner.stream, words + 1);
  CHECK_OK(submit_store(stream, first, 2, 0));
  CHECK_EQ(item(inner.term), 1);
  CHECK_OK(
      fvm_submit(stream, &(fvm_op){sizeof(fvm_op), .run = store_the_second_word, .writes = &both, .write_count = 1}));
  check_what_is_seen(stream, read_an_older_wrap, first, 42);
  END_VM(second_vm, inner.stream, inner.term);
  END_VM(vm, stream, both, first);
}

// With this many operands, fvm merges the ranges of some, together with the gaps between them.
TEST_WITH(ON_CUDA | BOTH_STREAM_KINDS, it_sees_a_write_to_a_gap_between_the_ops_many_operands) {
  enum { OPERANDS = 24, WORDS = 4 * OPERANDS };
  uint32_t *words = upload((uint32_t[WORDS]){1, 1}, WORDS * sizeof *words);
  fvm_vm *vm = new_vm(), *second_vm = new_vm();
  fvm_stream *stream = vm_stream(vm, test_device);
  fvm_tensor *all, *operands[OPERANDS];
  CHECK_OK(fvm_tensor_wrap(stream, words, WORD, 1, (int64_t[]){WORDS}, NULL, NULL, NULL, &all));
  for (int i = 0; i < OPERANDS; i++) operands[i] = wrap_word(stream, words + (i ? 4 * i - 2 : 0));
  inner.stream = vm_stream(second_vm, test_device), inner.term = wrap_word(inner.stream, words + 1);
  CHECK_OK(submit_store(stream, operands[0], 2, 0));
  CHECK_EQ(item(inner.term), 1);
  CHECK_OK(
      fvm_submit(stream, &(fvm_op){sizeof(fvm_op), .run = store_the_second_word, .writes = &all, .write_count = 1}));
  CHECK_OK(fvm_submit(
      stream, &(fvm_op){sizeof(fvm_op), .run = read_an_older_wrap, .writes = operands, .write_count = OPERANDS}));
  CHECK_OK(fvm_stream_synchronize(stream));
  CHECK_EQ(inner.seen, 42);
  for (int i = 0; i < OPERANDS; i++) fvm_tensor_release(operands[i]);
  END_VM(second_vm, inner.stream, inner.term);
  END_VM(vm, stream, all);
}
