// On a stream that fvm made, a read waits for its tensor's last write and not for the work behind that.
#include "fixture.h"

ASYNC_TEST(every_kind_of_read_passes_unrelated_work) {
  CHECK_OK(fvm_prepare_with(test_device, FVM_PREPARE_KERNEL_BATCHES));
  fvm_tensor *all = new_range(stream, 0, 1000), *elements[8];
  uint32_t words[1000];
  void *outs[COUNT(elements)];
  for (size_t i = 0; i < COUNT(elements); i++) elements[i] = new_element(all, i), outs[i] = &words[i];
  RUN(stream, .out = all, .a = all, .plus = 5);
  gate *slow = new_gate();
  RUN(stream, .reads = all, .gate = slow);
  await_arrival(slow);

  fvm_counters before = counters();
  CHECK_WORD(elements[1], 6);
  CHECK_EQ(GROWTH(before, reads_ahead), test_backend != ON_CPU);
  CHECK_OK(fvm_tensor_item_many(elements, NULL, COUNT(elements), NULL, outs));
  CHECK_EQ(words[7], 12);
  CHECK_OK(fvm_tensor_read(all, sizeof words, NULL, words));
  CHECK_EQ(words[999], 1004);
  fvm_pending *pending = NULL;
  CHECK_OK(fvm_tensor_item_start(&elements[2], NULL, 1, NULL, &pending));
  CHECK_OK(fvm_pending_wait(pending, NULL, outs));
  CHECK_EQ(words[0], 7);
  fvm_pending_release(pending);
}

ASYNC_TEST(a_read_waits_for_its_own_write_and_then_passes_the_rest) {
  fvm_tensor *x = new_word(stream, 1);
  gate *producer = new_gate();
  RUN(stream, .out = x, .plus = 2, .gate = producer);
  RUN(stream, .gate = new_gate());
  CHECK_BLOCKED(x);
  open_soon(producer);
  CHECK_WORD(x, 2);
}

WORKER_TEST(a_read_passes_work_that_was_queued_while_its_write_was) {
  fvm_tensor *x = new_word(stream, 1);
  gate *producer = new_gate();
  RUN(stream, .out = x, .plus = 2, .launch_gate = producer);
  RUN(stream, .launch_gate = new_gate());
  open_soon(producer);
  CHECK_WORD(x, 2);
}

ASYNC_TEST(a_read_that_waits_holds_up_no_read_of_a_ready_value) {
  fvm_tensor *ready = ready_word(stream, 1), *late = new_word(stream, 0);
  RUN(stream, .out = late, .gate = new_gate());
  RUN(stream, .name = "behind");
  CHECK_BLOCKED(late);
  CHECK_WORD(ready, 1);
}

// As when a training loop logs several values a step behind.
ASYNC_TEST(many_pending_reads_hold_up_no_read_of_a_ready_value) {
  fvm_tensor *ready = ready_word(stream, 1), *late = new_word(stream, 0);
  fvm_pending *reads[10];
  RUN(stream, .out = late, .gate = new_gate());
  RUN(stream, .name = "behind");
  for (size_t i = 0; i < COUNT(reads); i++) CHECK_OK(fvm_tensor_item_start(&late, NULL, 1, NULL, &reads[i]));
  CHECK_WORD(ready, 1);
  for (size_t i = 0; i < COUNT(reads); i++) fvm_pending_release(reads[i]);
}

VM_TEST(a_later_write_waits_for_a_read_that_went_ahead) {
  fvm_tensor *x = new_word(stream, 0), *unrelated = new_word(stream, 0);
  for (uint32_t i = 1; i <= test_rounds(100); i++) {
    fvm_pending *pending = NULL;
    uint32_t word = 0;
    RUN(stream, .out = x, .plus = i);
    RUN(stream, .out = unrelated);
    CHECK_OK(fvm_stream_flush(stream));
    CHECK_OK(fvm_tensor_item_start(&x, NULL, 1, NULL, &pending));
    RUN(stream, .out = x, .plus = 666);
    CHECK_WORD(x, 666);
    CHECK_OK(fvm_pending_wait(pending, NULL, OUTS(&word)));
    CHECK_EQ(word, i);
    fvm_pending_release(pending);
  }
}
