// fvm_read_start, and the result that it leaves pending.
#include "fixture.h"

TEST_WITH(ON_CUDA, starting_and_testing_never_wait) {
  CUstream stream = new_stream();
  uint32_t *word = new_word(1);
  for (uint32_t route = FVM_ROUTE_POLL; route <= FVM_ROUTE_SYNC; route++) {
    gate closed = close_gate(stream);
    store(stream, word, 10 + route, 0);
    fvm_pending *pending = start_word(stream, word, OPTIONS(.route = route));
    CHECK(!is_ready(pending));
    open_gate(closed);
    AWAIT(is_ready(pending));
    CHECK_EQ(wait_word(pending), 10 + route);
    fvm_pending_release(pending);
  }
  end_stream(stream);
}

TEST_WITH(ON_CUDA, testing_alone_finds_a_value_of_any_byte) {
  uint32_t *word = new_word(0);
  for (uint32_t byte = 0; byte < 256; byte++) {
    store(NULL, word, byte * 0x01010101, 0);
    fvm_pending *pending = start_word(NULL, word, NULL);
    AWAIT(is_ready(pending));
    CHECK_EQ(wait_word(pending), byte * 0x01010101);
    fvm_pending_release(pending);
  }
}

TEST_WITH(ON_CUDA, each_result_holds_the_value_as_of_its_start) {
  CUstream stream = new_stream();
  fvm_pending *pending[300];
  for (memory_kind kind = 0; kind < PINNED_MEMORY; kind++) {
    uint32_t *word = new_word_in(kind, 0);
    for (uint32_t i = 0; i < COUNT(pending); i++) {
      pending[i] = start_word(stream, word, NULL);
      store(stream, word, i + 1, 0);
    }
    for (uint32_t i = COUNT(pending); i--;) {
      CHECK_EQ(wait_word(pending[i]), i);
      fvm_pending_release(pending[i]);
    }
  }
  end_stream(stream);
}

TEST_WITH(ON_CUDA, a_pending_batch_holds_its_values_as_of_its_start) {
  enum { WORDS = 200 };
  const size_t counts[] = {2, 64, WORDS};
  uint32_t values[WORDS] = {0}, *words = upload(values, sizeof values);
  fvm_source sources[WORDS];
  void *outs[WORDS];
  for (size_t i = 0; i < WORDS; i++) {
    sources[i] = (fvm_source){words + i, 4};
    outs[i] = values + i;
  }
  CHECK_OK(fvm_prepare_with(test_device, FVM_PREPARE_KERNEL_BATCHES));
  for (uint32_t c = 0; c < COUNT(counts); c++) {
    fvm_pending *pending;
    CHECK_OK(fvm_read_start(test_device, NULL, sources, counts[c], NULL, &pending));
    GPU_CHECK(launch_add_words(kernels(), NULL, words, words, NULL, 1, WORDS));
    GPU_CHECK(cu.CtxSynchronize());
    memset(values, 0xff, sizeof values);
    CHECK_OK(fvm_pending_wait(pending, NULL, outs));
    for (size_t i = 0; i < counts[c]; i++) CHECK_EQ(values[i], c);
    fvm_pending_release(pending);
  }
}

TEST_WITH(ON_CUDA, a_result_can_be_waited_for_again_after_a_timeout_and_after_other_reads) {
  CUstream stream = new_stream();
  uint32_t *word = new_word(5), out = UNTOUCHED;
  gate closed = close_gate(stream);
  fvm_pending *pending = start_word(stream, word, SOON);
  CHECK_ERROR(fvm_pending_wait(pending, NULL, (void *[]){&out}), FVM_ERR_TIMEOUT, "");
  CHECK_EQ(out, UNTOUCHED);
  open_gate(closed);
  CHECK_OK(fvm_pending_wait(pending, OPTIONS(.timeout_ns = FVM_DURATION_FOREVER), (void *[]){&out}));
  CHECK_EQ(out, 5);

  store(stream, word, 6, 0);
  for (int i = 0; i < 8; i++) CHECK_EQ(read_word(stream, word, NULL), 6);
  CHECK_EQ(wait_word(pending), 5);
  fvm_pending_release(pending);
  end_stream(stream);
}

static void wait_for_eight(void *pending) {
  is_ready(pending);
  CHECK_EQ(wait_word(pending), 8);
  CHECK(current_context() == NULL);
}

TEST_WITH(ON_CUDA, threads_without_a_context_can_wait_for_one_result_together) {
  uint32_t *word = new_word(1);
  store(CU_STREAM_PER_THREAD, word, 8, 5 * MILLISECOND);
  fvm_pending *pending = start_word(CU_STREAM_PER_THREAD, word, NULL);
  pthread_t threads[3];
  for (size_t i = 0; i < COUNT(threads); i++) threads[i] = spawn(wait_for_eight, pending);
  for (size_t i = 0; i < COUNT(threads); i++) join(threads[i]);
  fvm_pending_release(pending);
}

// If a dropped result's slot were reused, its copy would land in one of the results that wait behind the second gate.
TEST_WITH(ON_CUDA, a_dropped_results_slot_is_not_reused_before_its_copy_lands) {
  CUstream first = new_stream(), second = new_stream();
  uint32_t *dropped = new_word(1), *kept = new_word(2);
  gate first_gate = close_gate(first), second_gate = close_gate(second);
  const uint64_t abandoned = counters().reads_abandoned;
  fvm_pending *pending[20];
  for (size_t i = 0; i < COUNT(pending); i++) fvm_pending_release(start_word(first, dropped, NULL));
  CHECK_EQ(counters().reads_abandoned - abandoned, COUNT(pending));
  for (size_t i = 0; i < COUNT(pending); i++) pending[i] = start_word(second, kept, NULL);

  open_gate(first_gate);
  end_stream(first);
  for (size_t i = 0; i < COUNT(pending); i++) CHECK(!is_ready(pending[i]));
  open_gate(second_gate);
  for (size_t i = 0; i < COUNT(pending); i++) {
    CHECK_EQ(wait_word(pending[i]), 2);
    fvm_pending_release(pending[i]);
  }
  end_stream(second);
}

TEST_WITH(ON_CUDA, dropping_results_leaks_no_pinned_memory) {
  uint32_t *word = new_word(1);
  const uint64_t pinned = counters().pinned_bytes;
  for (int i = 1; i <= 2000; i++) {
    fvm_pending_release(start_word(NULL, word, NULL));
    if (i % 20 == 0) GPU_CHECK(cu.StreamSynchronize(NULL));
  }
  CHECK_LE(counters().pinned_bytes - pinned, 2000 * 512 / 4);
}

TEST_WITH(ON_CUDA, a_pinned_source_cannot_be_read_later) {
  fvm_pending *pending = NULL;
  const fvm_source sources[] = {{new_word(1), 4}, {new_word_in(PINNED_MEMORY, 2), 4}};
  CHECK_ERROR(fvm_read_start(test_device, NULL, sources, 2, NULL, &pending), FVM_ERR_UNSUPPORTED, "pinned");
  CHECK(pending == NULL);
}
