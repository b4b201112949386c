// Tensors whose memory overlaps are ordered with each other, however they were made and whichever VM they are in.
#include "fixture.h"

enum { WORDS = 64 };

static uint32_t *new_zeros(void) { return new_memory((uint32_t[WORDS]){0}, WORDS * sizeof(uint32_t)); }

static fvm_tensor *wrap(fvm_stream *owner, uint32_t *first, int64_t count) {
  fvm_tensor *made = NULL;
  CHECK_OK(fvm_tensor_wrap(owner, first, U32, 1, &count, NULL, NULL, NULL, &made));
  return keep(made);
}

static fvm_vm *other_vm;

static fvm_stream *open_other_vm(void) {
  fvm_vm *first = vm;
  CHECK_OK(fvm_vm_create(NULL, &other_vm));
  vm = other_vm;
  fvm_stream *made = new_stream(test_device, test_stream_flags);
  vm = first;
  return made;
}

// The stream that a case's second tensor is on: the first one's, another, or another VM's.
static void on_each_stream(void (*check)(fvm_stream *second)) {
  check(stream);
  check(new_stream(test_device, test_stream_flags));
  check(open_other_vm());
  CHECK_OK(fvm_vm_destroy(other_vm));
}

static void check_read_after_write(fvm_stream *second) {
  for (int wraps_late = 0; wraps_late < 2; wraps_late++) {
    uint32_t *words = new_zeros();
    fvm_tensor *a = wrap(stream, words, 2), *b = wraps_late ? NULL : wrap(second, words + 1, 1);
    gate *slow = new_gate();
    RUN(stream, .out = a, .plus = 7, .gate = slow);
    if (wraps_late) b = wrap(second, words + 1, 1);
    CHECK_BLOCKED(b);
    open_gate(slow);
    CHECK_WORD(b, 7);
  }
}

ASYNC_TEST(a_read_waits_for_a_write_through_another_wrap) { on_each_stream(check_read_after_write); }

static void check_write_after_read(fvm_stream *second) {
  uint32_t *words = new_zeros();
  fvm_tensor *a = wrap(stream, words, 1), *b = wrap(second, words, 1), *seen = ready_word(stream, 1);
  gate *slow = new_gate();
  RUN(stream, .out = seen, .a = a, .gate = slow);
  RUN(second, .out = b, .plus = 7);
  CHECK_BLOCKED(b);
  open_gate(slow);
  CHECK_WORD(seen, 0);
  CHECK_WORD(a, 7);
}

ASYNC_TEST(a_write_waits_for_a_read_through_another_wrap) { on_each_stream(check_write_after_read); }

ASYNC_TEST(a_wrap_of_a_described_tensor_is_ordered_with_it) {
  fvm_tensor *own = ready_word(stream, 0);
  gate *slow = new_gate();
  RUN(stream, .out = own, .plus = 7, .gate = slow);
  fvm_tensor *wrapped = wrap(new_stream(test_device, 0), fvm_tensor_describe(own)->data, 1);
  CHECK_BLOCKED(wrapped);
  open_gate(slow);
  CHECK_WORD(wrapped, 7);
}

ASYNC_TEST(a_released_wrap_still_orders_its_unfinished_write) {
  uint32_t *words = new_zeros();
  fvm_tensor *a = wrap(stream, words, 1);
  gate *slow = new_gate();
  RUN(stream, .out = a, .plus = 7, .gate = slow);
  release(a);
  fvm_tensor *b = wrap(new_stream(test_device, 0), words, 1);
  CHECK_BLOCKED(b);
  open_gate(slow);
  CHECK_WORD(b, 7);
}

ASYNC_TEST(wraps_that_do_not_overlap_each_other_stay_independent) {
  uint32_t *words = new_zeros();
  fvm_stream *other = new_stream(test_device, test_stream_flags);
  fvm_tensor *left = wrap(stream, words, 1), *right = wrap(other, words + 1, 1);
  RUN(stream, .out = left, .gate = new_gate());
  CHECK_WORD(right, 0);
  fvm_tensor *both = wrap(other, words, 2);
  RUN(other, .out = right, .plus = 3);
  CHECK_WORD(right, 3);
  CHECK_BLOCKED(new_element(both, 1));
}

ASYNC_TEST(a_wrap_that_bridges_two_groups_of_wraps_waits_for_both) {
  uint32_t *words = new_zeros();
  fvm_stream *streams[] = {stream, new_stream(test_device, test_stream_flags)}, *third = new_stream(test_device, 0);
  fvm_tensor *twins[2];
  gate *slow[2];
  for (int i = 0; i < 2; i++) {
    twins[i] = wrap(third, words + i, 1);
    RUN(streams[i], .out = wrap(streams[i], words + i, 1), .plus = 5 + i, .gate = slow[i] = new_gate());
  }
  fvm_tensor *bridge = wrap(third, words, 2);
  for (int i = 0; i < 2; i++) {
    CHECK_BLOCKED(twins[i]);
    CHECK_BLOCKED(new_element(bridge, 0));
    open_gate(slow[i]);
  }
  CHECK_WORDS(bridge, 5, 6);
}

// There are more of them than are kept apart.
ASYNC_TEST(each_of_many_unfinished_writes_is_waited_for) {
  uint32_t *words = new_zeros();
  fvm_stream *other = new_stream(test_device, 0);
  fvm_tensor *written[WORDS], *read[WORDS];
  wrap(other, words, WORDS);
  for (int i = 0; i < WORDS; i++) written[i] = wrap(stream, words + i, 1), read[i] = wrap(other, words + i, 1);
  gate *slow = new_gate();
  for (int i = 0; i < WORDS; i++) RUN(stream, .out = written[i], .plus = i + 1, .gate = i ? NULL : slow);
  for (int i = 0; i < WORDS; i += 9) CHECK_BLOCKED(read[i]);
  open_gate(slow);
  for (int i = 0; i < WORDS; i++) CHECK_WORD(read[i], i + 1);
}

ASYNC_TEST(many_unfinished_writes_hold_up_no_read_of_memory_far_from_them) {
  uint32_t *words = new_zeros();
  fvm_stream *other = new_stream(test_device, 0);
  fvm_tensor *written[20], *between = wrap(other, words + 40, 1);
  wrap(other, words, WORDS);
  for (int i = 0; i < 20; i++) written[i] = wrap(stream, words + (i ? i : WORDS - 1), 1);
  for (int i = 0; i < 20; i++) RUN(stream, .out = written[i], .gate = i ? NULL : new_gate());
  CHECK_WORD(between, 0);
}

// If each wrap, or each failure, visited every other wrap, this would run for many minutes.
VM_TEST_WITH(ON_CPU, failed_ops_do_not_make_many_wraps_of_one_arena_quadratic) {
  const int count = test_is_sanitized() ? 1000 : 100000;
  uint32_t *words = calloc(count + 1, 4);
  fvm_tensor **slices = calloc(count, sizeof *slices), *arena = wrap(stream, words, count + 1);
  RUN(stream, .out = wrap(stream, words + count, 1), .failure = "singular");
  CHECK_ERROR(fvm_stream_synchronize(stream), FVM_ERR_OP_FAILED, "singular");
  for (int i = 0; i < count; i++)
    CHECK_OK(fvm_tensor_wrap(stream, words + i, U32, 0, NULL, NULL, NULL, NULL, &slices[i]));
  CHECK_WORD(slices[0], 0);
  for (int i = 0; i < count / 4; i++) RUN(stream, .out = slices[i], .failure = "again");
  CHECK_ERROR(fvm_stream_synchronize(stream), FVM_ERR_OP_FAILED, "again");
  CHECK_WORD(slices[count - 1], 0);
  for (int i = 0; i < count; i++) fvm_tensor_release(slices[i]);
  release(arena);
  restart_vm(NULL);
  free(slices), free(words);
}

// Destroys a VM whose worker is stuck in an op, with a write of `word` queued behind that op.
static gate *abandon_a_write(uint32_t *word, bool stuck_op_writes_too) {
  fvm_vm *doomed;
  fvm_stream *queue;
  fvm_tensor *x;
  gate *stuck = new_gate();
  CHECK_OK(fvm_vm_create(VM_OPTIONS(.defaults = BRIEFLY), &doomed));
  CHECK_OK(fvm_stream_create(doomed, CPU, NULL, &queue));
  CHECK_OK(fvm_tensor_wrap(queue, word, U32, 0, NULL, NULL, NULL, NULL, &x));
  RUN(queue, .writes = stuck_op_writes_too ? x : NULL, .launch_gate = stuck);
  RUN(queue, .out = x, .plus = 1);
  await_arrival(stuck);
  CHECK_ERROR(fvm_vm_destroy(doomed), FVM_ERR_TIMEOUT, "");
  fvm_tensor_release(x);
  fvm_stream_release(queue);
  return stuck;
}

VM_TEST_WITH(ON_CPU, a_new_wrap_owes_nothing_to_the_skipped_ops_of_a_destroyed_vm) {
  uint32_t *word = new_zeros();
  gate *stuck = abandon_a_write(word, false);
  *word = 7;
  fvm_tensor *x = wrap(stream, word, 1);
  CHECK_WORD(x, 7);
  const int threads = thread_count();
  open_gate(stuck);
  AWAIT(thread_count() < threads);
  CHECK_WORD(x, 7);
}

VM_TEST_WITH(ON_CPU, but_it_waits_for_that_vms_running_op_and_an_older_wrap_learns_of_the_skipped_write) {
  uint32_t *words = new_zeros();
  abandon_a_write(words, true);
  CHECK_BLOCKED(wrap(stream, words, 1));
  fvm_tensor *older = wrap(stream, words + 1, 1);
  open_gate(abandon_a_write(words + 1, false));
  CHECK_ITEM_ERROR(older, NULL, FVM_ERR_OP_FAILED, "never ran");
}

VM_TEST(poison_reaches_the_wraps_that_overlap_and_overwriting_clears_it) {
  uint32_t *words = new_zeros();
  fvm_tensor *a = wrap(stream, words, 1), *twin = wrap(stream, words, 1), *beside = wrap(stream, words + 1, 1);
  fvm_tensor *all = new_element(wrap(stream, words, 2), 0);
  RUN(stream, .out = a, .failure = "singular");
  CHECK_ITEM_ERROR(twin, NULL, FVM_ERR_OP_FAILED, "singular");
  CHECK_ITEM_ERROR(all, NULL, FVM_ERR_OP_FAILED, "singular");
  CHECK_ITEM_ERROR(wrap(stream, words, 1), NULL, FVM_ERR_OP_FAILED, "singular");
  CHECK_WORD(beside, 0);
  CHECK_WORD(wrap(stream, words + 1, 1), 0);
  RUN(stream, .out = twin, .plus = 4, .flags = FVM_OP_OVERWRITES);
  CHECK_WORD(a, 4);
  CHECK_WORD(all, 4);
}

VM_TEST(poison_ends_with_the_last_tensor_that_had_it) {
  uint32_t *words = new_zeros();
  fvm_tensor *a = wrap(stream, words, 1);
  RUN(stream, .out = a, .failure = "singular");
  CHECK_ITEM_ERROR(a, NULL, FVM_ERR_OP_FAILED, "singular");
  release(a);
  CHECK_ERROR(fvm_stream_synchronize(stream), FVM_ERR_OP_FAILED, "singular");
  CHECK_WORD(wrap(stream, words, 1), 0);
}

static int32_t add_one_in_another_vm(const fvm_op_call *call) {
  fvm_stream *inner = *(fvm_stream **)call->args;
  fvm_tensor *x = wrap(inner, call->writes[0]->data, 1);
  RUN(inner, .out = x, .a = x, .plus = 1);
  CHECK_WORD(x, 1);
  release(x);
  return 0;
}

VM_TEST_WITH(ON_CPU | BOTH_STREAM_KINDS, an_op_can_run_another_vm_on_its_own_operand) {
  fvm_stream *inner = open_other_vm();
  fvm_tensor *x = wrap(stream, new_zeros(), 1);
  CHECK_OK(fvm_submit(stream, OP(.run = add_one_in_another_vm, .writes = &x, .write_count = 1, .args = &inner,
                                 .args_size = sizeof inner)));
  CHECK_WORD(x, 1);
  CHECK_OK(fvm_vm_destroy(other_vm));
}

static int32_t read_in_another_vm(const fvm_op_call *call) {
  uint32_t word = UNTOUCHED;
  const fvm_status status = fvm_tensor_item(*(fvm_tensor **)call->args, U32, NULL, &word);
  CHECK_EQ(word, status == FVM_OK ? 7 : UNTOUCHED);
  return status == FVM_OK ? 0 : (fvm_op_fail(call, fvm_last_error()), status);
}

VM_TEST_WITH(ON_CPU, that_vm_is_refused_memory_that_the_op_does_not_list_until_its_write_is_launched) {
  uint32_t *word = new_zeros();
  fvm_stream *caller = new_stream(CPU, 0);
  fvm_tensor *inner = wrap(open_other_vm(), word, 1);
  gate *slow = new_gate();
  RUN(stream, .out = wrap(stream, word, 1), .plus = 7, .gate = slow);
  CHECK_OK(fvm_submit(caller, OP(.run = read_in_another_vm, .args = &inner, .args_size = sizeof inner)));
  CHECK_ERROR(fvm_stream_synchronize(caller), FVM_ERR_OP_FAILED, "list the tensor");
  open_gate(slow);
  CHECK_OK(fvm_stream_synchronize(stream));
  CHECK_OK(fvm_submit(caller, OP(.run = read_in_another_vm, .args = &inner, .args_size = sizeof inner)));
  CHECK_OK(fvm_stream_synchronize(caller));
  CHECK_OK(fvm_vm_destroy(other_vm));
}

VM_TEST_WITH(ON_CPU, listing_one_part_of_that_memory_does_not_excuse_the_rest) {
  uint32_t *words = new_zeros();
  fvm_stream *caller = new_stream(CPU, 0);
  fvm_tensor *inner = new_element(wrap(open_other_vm(), words, 2), 1), *listed = wrap(caller, words, 1);
  gate *slow = new_gate();
  RUN(stream, .out = wrap(stream, words + 1, 1), .plus = 7, .gate = slow);
  CHECK_OK(fvm_submit(caller, OP(.run = read_in_another_vm, .reads = &listed, .read_count = 1, .args = &inner,
                                 .args_size = sizeof inner)));
  CHECK_ERROR(fvm_stream_synchronize(caller), FVM_ERR_OP_FAILED, "list the tensor");
  open_gate(slow);
  CHECK_OK(fvm_vm_destroy(other_vm));
}

static fvm_tensor *wrapped_in_callback;

static void fill_with_nine(void *tensor) { CHECK_OK(fvm_tensor_fill(tensor, &(uint32_t){9}, 4)); }

static int32_t have_a_helper_fill(const fvm_op_call *call) {
  void **args = call->args;
  join(spawn(fill_with_nine, wrapped_in_callback = wrap(args[0], args[1], 1)));
  return 0;
}

VM_TEST_WITH(ON_CPU, a_helpers_write_of_memory_that_the_op_does_not_list_waits_for_an_earlier_read) {
  uint32_t *word = new_zeros();
  void *args[] = {open_other_vm(), word};
  fvm_stream *caller = new_stream(CPU, 0);
  fvm_tensor *seen = ready_word(stream, 1);
  gate *slow = new_gate();
  RUN(stream, .out = seen, .a = wrap(stream, word, 1), .gate = slow);
  CHECK_OK(fvm_submit(caller, OP(.run = have_a_helper_fill, .args = args, .args_size = sizeof args)));
  CHECK_OK(fvm_stream_synchronize(caller));
  CHECK_BLOCKED(wrapped_in_callback);
  open_gate(slow);
  CHECK_WORD(seen, 0);
  CHECK_WORD(wrapped_in_callback, 9);
  CHECK_OK(fvm_vm_destroy(other_vm));
}

static fvm_stream *inner_streams[2];
static int depth;
static int32_t delegate(const fvm_op_call *call);

static void add_one_or_go_deeper(void *x) {
  fvm_stream *inner = inner_streams[depth - 1];
  if (depth == COUNT(inner_streams))
    RUN(inner, .out = x, .a = x, .plus = 1);
  else
    CHECK_OK(fvm_submit(inner, OP(.run = delegate, .writes = TENSORS(x), .write_count = 1)));
  CHECK_WORD(x, 1);
}

static int32_t delegate(const fvm_op_call *call) {
  fvm_tensor *x = wrap(inner_streams[depth++], call->writes[0]->data, 1);
  join(spawn(add_one_or_go_deeper, x));
  return 0;
}

VM_TEST_WITH(ON_CPU | BOTH_STREAM_KINDS, a_tensor_that_a_callback_wraps_serves_its_helper_threads_and_a_third_vm) {
  fvm_vm *inner_vms[2];
  for (int i = 0; i < 2; i++) inner_streams[i] = open_other_vm(), inner_vms[i] = other_vm;
  depth = 0;
  fvm_tensor *x = wrap(stream, new_zeros(), 1);
  CHECK_OK(fvm_submit(stream, OP(.run = delegate, .writes = &x, .write_count = 1)));
  CHECK_WORD(x, 1);
  for (int i = 0; i < 2; i++) CHECK_OK(fvm_vm_destroy(inner_vms[i]));
}

static fvm_tensor *unlisted;

static int32_t read_what_is_not_listed(const fvm_op_call *call) {
  (void)call;
  uint32_t words[2];
  size_t bytes = sizeof *words * (size_t)fvm_tensor_describe(unlisted)->shape[0];
  CHECK_ERROR(fvm_tensor_read(unlisted, bytes, NULL, words), FVM_ERR_WOULD_DEADLOCK, "list the tensor");
  return 0;
}

// A later write of both words takes the place of the second word's pending write in fvm's records.
VM_TEST_WITH(ON_CPU, a_second_vm_is_refused_unlisted_memory_though_a_later_write_also_covers_an_operand) {
  fvm_stream *other = new_stream(test_device, 0), *inner = open_other_vm();
  for (int count = 1; count <= 2; count++) {
    uint32_t *words = new_zeros();
    fvm_tensor *first = wrap(stream, words, 1), *second = wrap(other, words + 1, 1), *both = wrap(other, words, 2);
    unlisted = wrap(inner, words + 2 - count, count);
    gate *write = new_gate(), *read = new_gate();
    RUN(other, .out = second, .plus = 42, .gate = write);
    RUN(stream, .gate = read);
    CHECK_OK(fvm_submit(stream, OP(.run = read_what_is_not_listed, .writes = &first, .write_count = 1)));
    RUN(other, .writes = both);
    open_gate(read);
    CHECK_OK(fvm_stream_synchronize(stream));
    open_gate(write);
  }
  CHECK_OK(fvm_vm_destroy(other_vm));
}

static fvm_stream *racers[4];
static uint32_t *counter;

static void wrap_and_count_up(int index) {
  for (uint32_t i = 0; i < test_rounds(100); i++) {
    fvm_tensor *x = NULL;
    CHECK_OK(fvm_tensor_wrap(racers[index], counter, U32, 0, NULL, NULL, NULL, NULL, &x));
    RUN(racers[index], .out = x, .a = x, .plus = 1);
    fvm_tensor_release(x);
  }
}

VM_TEST(threads_that_wrap_one_counter_in_two_vms_lose_no_update) {
  racers[0] = stream, racers[1] = new_stream(test_device, 0), racers[2] = racers[3] = open_other_vm();
  counter = new_zeros();
  in_parallel(COUNT(racers), wrap_and_count_up);
  CHECK_WORD(wrap(stream, counter, 1), COUNT(racers) * test_rounds(100));
  CHECK_OK(fvm_vm_destroy(other_vm));
}

VM_TEST(random_overlapping_wraps_match_a_serial_model) {
  fvm_stream *streams[] = {stream, new_stream(test_device, 0), open_other_vm()};
  uint64_t random = setting("SEED", 1);
  uint32_t *words = new_zeros(), model[WORDS] = {0}, seen[WORDS];
  struct {
    fvm_tensor *tensor;
    fvm_stream *owner;
    uint32_t first, count;
  } wraps[12] = {0}, *pick;
  for (uint32_t step = 1; step <= test_rounds(1000); step++) {
    pick = &wraps[random_below(&random, COUNT(wraps))];
    uint32_t kind = random_below(&random, 8);
    if (!pick->tensor || kind == 0) {
      if (pick->tensor) release(pick->tensor);
      pick->owner = streams[random_below(&random, COUNT(streams))];
      pick->count = 1 + random_below(&random, 12);
      pick->first = random_below(&random, WORDS - pick->count);
      pick->tensor = wrap(pick->owner, words + pick->first, pick->count);
    } else if (kind == 1) {
      CHECK_OK(fvm_tensor_read(pick->tensor, 4 * pick->count, NULL, seen));
      CHECK(!memcmp(seen, model + pick->first, 4 * pick->count));
    } else {
      RUN(pick->owner, .out = pick->tensor, .a = kind == 2 ? NULL : pick->tensor, .plus = step);
      for (uint32_t i = pick->first; i < pick->first + pick->count; i++) model[i] = (kind == 2 ? 0 : model[i]) + step;
    }
  }
  CHECK_OK(fvm_vm_destroy(other_vm));
}
