// What fvm relies on the driver to do, and the traps that it avoids. None of these calls fvm: they keep the stand-in
// driver true to a real one.
#include "fixture.h"

TEST_WITH(ON_CUDA, a_copy_from_a_bad_pointer_is_refused_and_the_stream_lives_on) {
  uint32_t *slot = new_word_in(PINNED_MEMORY, 0), *word = new_word(1), pageable = 0;
  CHECK_EQ(cu.MemcpyDtoHAsync(slot, NULL, 4, NULL), CUDA_ERROR_INVALID_VALUE);
  CHECK_EQ(cu.MemcpyDtoHAsync(slot, (void *)0x123456789000, 4, NULL), CUDA_ERROR_INVALID_VALUE);
  CHECK_EQ(cu.MemcpyDtoHAsync(slot, &pageable, 4, NULL), CUDA_ERROR_INVALID_VALUE);
  GPU_CHECK(cu.MemcpyDtoHAsync(slot, word, 4, NULL));
  GPU_CHECK(cu.StreamSynchronize(NULL));
  CHECK_EQ(*slot, 1);
}

TEST_WITH(ON_CUDA, a_copy_from_pinned_memory_to_pinned_memory_waits_for_its_stream) {
  uint32_t *slot = new_word_in(PINNED_MEMORY, 0), *source = new_word_in(PINNED_MEMORY, 0);
  store(NULL, source, 1, 20 * MILLISECOND);
  GPU_CHECK(cu.MemcpyDtoHAsync(slot, source, 4, NULL));
  CHECK_EQ(*slot, 1);
}

TEST_WITH(ON_CUDA, a_small_copy_from_pageable_memory_is_staged_without_waiting) {
  static uint32_t words[16384];
  CUstream stream = new_stream();
  void *target = upload(words, sizeof words);
  gate closed = close_gate(stream);
  words[0] = 1;
  GPU_CHECK(cu.MemcpyHtoDAsync(target, words, sizeof words, stream));
  words[0] = 2;
  open_gate(closed);
  end_stream(stream);
  GPU_CHECK(cu.MemcpyDtoH(words, target, 4));
  CHECK_EQ(words[0], 1);
}

TEST_WITH(ON_CUDA, a_plain_allocation_does_not_wait_for_the_device) {
  static void *allocations[5000];  // More than fit in one of the driver's blocks.
  CUstream stream = new_stream();
  gate closed = close_gate(stream);
  for (size_t i = 0; i < COUNT(allocations); i++) GPU_CHECK(cu.MemAlloc(&allocations[i], 16));
  CHECK_EQ(cu.StreamQuery(stream), CUDA_ERROR_NOT_READY);
  open_gate(closed);
  end_stream(stream);
  for (size_t i = 0; i < COUNT(allocations); i++) GPU_CHECK(cu.MemFree(allocations[i]));
}

typedef struct {
  int type, access, managed;
  char *start;
  size_t size;
} attributes;

static attributes attributes_of(const void *pointer) {
  attributes found = {0};
  int names[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_ACCESS_FLAGS, CU_POINTER_ATTRIBUTE_IS_MANAGED,
                 CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, CU_POINTER_ATTRIBUTE_RANGE_SIZE};
  void *values[] = {&found.type, &found.access, &found.managed, &found.start, &found.size};
  GPU_CHECK(cu.PointerGetAttributes(COUNT(names), names, values, pointer));
  return found;
}

TEST_WITH(ON_CUDA, a_pointers_attributes_tell_its_kind_and_its_range) {
  for (memory_kind kind = 0; kind < MEMORY_KINDS; kind++) {
    const char *word = (char *)new_word_in(kind, 0);
    const attributes found = attributes_of(word + 1);
    CHECK_EQ(found.type, kind == PINNED_MEMORY ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE);
    CHECK_EQ(found.access, CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
    CHECK_EQ(found.managed, kind == MANAGED_MEMORY);
    CHECK(found.start <= word && word + 4 <= found.start + found.size);
  }
  CHECK_EQ(attributes_of(&test_device).type, 0);
}

TEST_WITH(ON_CUDA, the_range_of_mapped_memory_includes_what_is_only_reserved) {
  size_t size;
  const char *mapped = map_half_of_a_reservation(&size);
  CHECK_EQ(attributes_of(mapped).size, 2 * size);
  CHECK_EQ(attributes_of(mapped + size).access, 0);
}

static void use_streams_without_a_context(void *stream) {
  CHECK_EQ(cu.StreamQuery(NULL), CUDA_ERROR_INVALID_CONTEXT);
  CHECK_EQ(cu.StreamQuery(stream), CUDA_SUCCESS);
}

TEST_WITH(ON_CUDA, without_a_context_only_a_created_stream_works) {
  CUstream stream = new_stream();
  join(spawn(use_streams_without_a_context, stream));
  end_stream(stream);
}

static void get_per_thread_id(void *id) {
  use_device(0);
  GPU_CHECK(cu.StreamGetId(CU_STREAM_PER_THREAD, id));
}

TEST_WITH(ON_CUDA, no_two_streams_share_an_id_though_they_share_a_handle) {
  unsigned long long ids[5];
  for (size_t i = 0; i < 2; i++) {
    CUstream stream = new_stream();
    GPU_CHECK(cu.StreamGetId(stream, &ids[i]));
    end_stream(stream);
    join(spawn(get_per_thread_id, &ids[2 + i]));
  }
  GPU_CHECK(cu.StreamGetId(NULL, &ids[4]));
  for (size_t i = 0; i < COUNT(ids); i++) {
    for (size_t j = 0; j < i; j++) CHECK(ids[i] != ids[j]);
  }
}

static void query_event(void *event) { CHECK_EQ(cu.EventQuery(event), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED); }

TEST_WITH(ON_CUDA, a_captured_copy_never_arrives_and_another_threads_query_breaks_the_capture) {
  uint32_t *slot = new_word_in(PINNED_MEMORY, 0), *word = new_word(1);
  CUstream stream;
  CUevent event;
  CUgraph graph;
  int status;
  GPU_CHECK(cu.StreamCreate(&stream, CU_STREAM_DEFAULT));
  GPU_CHECK(cu.EventCreate(&event, CU_EVENT_DISABLE_TIMING));
  GPU_CHECK(cu.EventRecord(event, stream));
  GPU_CHECK(cu.StreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
  GPU_CHECK(cu.MemcpyDtoHAsync(slot, word, 4, stream));
  CHECK_EQ(cu.StreamIsCapturing(NULL, &status), CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
  join(spawn(query_event, event));
  CHECK_EQ(cu.StreamEndCapture(stream, &graph), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
  end_stream(stream);
  CHECK_EQ(*slot, 0);
}

TEST_WITH(ON_CUDA, a_copy_into_pageable_memory_has_finished_when_its_call_returns) {
  enum { BYTES = 4 << 20 };
  CUstream stream = new_stream();
  uint32_t *words = upload(scratch(), BYTES), *out = scratch(), last = BYTES / 4 - 1;
  for (uint32_t round = 1; round <= 5; round++) {
    store(stream, words + last, round, MILLISECOND);
    GPU_CHECK(cu.MemcpyDtoHAsync(out, words, BYTES, stream));
    CHECK_EQ(out[last], round);
  }
  end_stream(stream);
}
