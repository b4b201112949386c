// fvm_read gives the right bytes, from every kind of memory and behind every kind of stream.
#include "fixture.h"

static const uint32_t routes[] = {FVM_ROUTE_POLL, FVM_ROUTE_SYNC};

TEST_WITH(ON_CUDA, every_route_and_policy_follows_a_changing_value) {
  const uint32_t policies[] = {FVM_WAIT_ADAPTIVE, FVM_WAIT_SPIN, FVM_WAIT_BLOCK};
  const uint64_t delays[] = {0, 0, 20 * MICROSECOND, 400 * MICROSECOND};
  CUstream stream = new_stream();
  uint32_t *word = new_word(0), value = 0;
  for (size_t r = 0; r < COUNT(routes); r++) {
    for (size_t p = 0; p < COUNT(policies); p++) {
      for (size_t round = 0; round < 24; round++) {
        store(stream, word, value += 0x01030507, delays[round % COUNT(delays)]);
        CHECK_EQ(read_word(stream, word, OPTIONS(.route = routes[r], .policy = policies[p])), value);
      }
    }
  }
  end_stream(stream);
}

TEST_WITH(ON_CUDA, every_size_and_alignment_fills_exactly_the_output) {
  enum { LARGEST = (5 << 20) + 3 };
  const size_t sizes[] = {1, 2, 3, 4, 7, 8, 9, 16, 63, 511, 512, 513, 4096, 65537, LARGEST};
  uint8_t *expected = pattern(LARGEST + 3, 1), *out = malloc(LARGEST + 2);
  const uint8_t *source = upload(expected, LARGEST + 3);
  for (size_t s = 0; s < COUNT(sizes); s++) {
    for (size_t offset = 0; offset < 4; offset++) {
      memset(out, 0x77, sizes[s] + 2);
      CHECK_OK(
          fvm_read_with(test_device, NULL, source + offset, sizes[s], OPTIONS(.route = routes[offset / 2]), out + 1));
      CHECK(!memcmp(out + 1, expected + offset, sizes[s]));
      CHECK(out[0] == 0x77 && out[sizes[s] + 1] == 0x77);
    }
  }
  free(expected);
  free(out);
}

// Whatever the sentinel is, some of these values hold it in all of their bytes, and some in only one.
TEST_WITH(ON_CUDA, no_value_is_mistaken_for_one_that_has_not_arrived) {
  CUstream stream = new_stream();
  uint32_t *word = new_word(0);
  const fvm_read_options *polled = OPTIONS(.route = FVM_ROUTE_POLL, .timeout_ns = 10 * SECOND);
  for (uint32_t byte = 0; byte < 256; byte++) {
    const uint32_t everywhere = byte * 0x01010101, in_one_place = everywhere ^ ~(0xffu << byte % 4 * 8);
    store(stream, word, in_one_place, 0);
    CHECK_EQ(read_word(stream, word, polled), in_one_place);
    store(stream, word, everywhere, 0);
    CHECK_EQ(read_word(stream, word, polled), everywhere);

    uint8_t alone = (uint8_t)~byte;
    CHECK_OK(fvm_read_with(test_device, stream, word, 1, polled, &alone));
    CHECK_EQ(alone, byte);
  }
  end_stream(stream);
}

// The earlier work writes many words to host memory, so that a read which overtook any part of it would show.
TEST_WITH(ON_CUDA, a_read_of_any_size_is_a_barrier_for_its_stream) {
  enum { WORDS = 1024 };
  const size_t sizes[] = {0, 4, 512, 2048, 64 << 10};
  CUstream stream = new_stream();
  CUevent earlier;
  GPU_CHECK(cu.EventCreate(&earlier, CU_EVENT_DISABLE_TIMING));
  const void *source = upload(scratch(), 64 << 10);
  uint32_t *on_host, *word = new_word(0), value = 0;
  GPU_CHECK(cu.MemHostAlloc((void **)&on_host, WORDS * 4, CU_MEMHOSTALLOC_DEVICEMAP));
  CHECK_OK(fvm_prepare_with(test_device, FVM_PREPARE_KERNEL_BATCHES));
  for (uint32_t round = 0; round < (standin() ? 20 : test_rounds(1000)); round++) {
    for (uint32_t way = 0; way < 4 * COUNT(sizes); way++) {
      const uint64_t transport = way & 2 ? FVM_TRANSPORT_KERNEL : FVM_TRANSPORT_COPY;
      const fvm_read_options *options = OPTIONS(.route = routes[way % 2], .transport = transport);
      store(stream, word, 0, round % 4 * 10 * MICROSECOND);
      GPU_CHECK(launch_add_words(kernels(), stream, on_host, NULL, NULL, ++value, WORDS));
      if (round % 2) GPU_CHECK(cu.EventRecord(earlier, stream));
      CHECK_OK(fvm_read_with(test_device, stream, source, sizes[way / 4], options, scratch()));
      for (size_t i = WORDS; i--;) CHECK_EQ(on_host[i], value);
      CHECK_EQ(cu.EventQuery(earlier), CUDA_SUCCESS);
    }
  }
  end_stream(stream);
}

TEST_WITH(ON_CUDA, every_kind_of_memory_is_read_behind_every_kind_of_stream) {
  CUstream blocking, non_blocking = new_stream();
  GPU_CHECK(cu.StreamCreate(&blocking, CU_STREAM_DEFAULT));
  const CUstream streams[] = {NULL, CU_STREAM_LEGACY, CU_STREAM_PER_THREAD, blocking, non_blocking};
  uint32_t value = 0;
  for (memory_kind kind = 0; kind < MEMORY_KINDS; kind++) {
    uint32_t *word = new_word_in(kind, 0);
    for (size_t s = 0; s < COUNT(streams); s++) {
      for (size_t r = 0; r < COUNT(routes); r++) {
        store(streams[s], word, ++value, MILLISECOND);
        CHECK_EQ(read_word(streams[s], word, OPTIONS(.route = routes[r])), value);
      }
    }
  }
  end_stream(blocking);
  end_stream(non_blocking);
}

TEST_WITH(ON_CUDA, the_legacy_stream_is_behind_the_blocking_streams) {
  uint32_t *word = new_word(1);
  store(CU_STREAM_PER_THREAD, word, 2, 5 * MILLISECOND);
  CHECK_EQ(read_word(NULL, word, NULL), 2);
}

TEST_WITH(ON_CUDA, a_large_pinned_source_is_read_behind_its_stream) {
  enum { WORDS = 4096 };
  static uint32_t out[WORDS];
  void *source;
  GPU_CHECK(cu.MemHostAlloc(&source, sizeof out, CU_MEMHOSTALLOC_DEVICEMAP));
  store(NULL, source, 0, 2 * MILLISECOND);
  GPU_CHECK(launch_add_words(kernels(), NULL, source, NULL, NULL, 9, WORDS));
  CHECK_OK(fvm_read(test_device, NULL, source, sizeof out, out));
  for (size_t i = 0; i < WORDS; i++) CHECK_EQ(out[i], 9);
}

static void read_on_own_stream(void *word) {
  use_device(0);
  store(CU_STREAM_PER_THREAD, word, 2, MILLISECOND);
  CHECK_EQ(read_word(CU_STREAM_PER_THREAD, word, NULL), 2);
}

TEST_WITH(ON_CUDA, the_per_thread_handle_names_the_calling_threads_stream) {
  uint32_t *word = new_word(1);
  gate closed = close_gate(CU_STREAM_PER_THREAD);
  join(spawn(read_on_own_stream, word));
  open_gate(closed);
  CHECK_EQ(read_word(CU_STREAM_PER_THREAD, word, NULL), 2);
}

static void follow_own_word(void *word) {
  use_device(0);
  CUstream stream = new_stream();
  uint32_t value = read_word(stream, word, NULL);
  for (uint32_t round = 0; round < test_rounds(200); round++) {
    store(stream, word, ++value, 0);
    CHECK_EQ(read_word(stream, word, NULL), value);
  }
  end_stream(stream);
}

TEST_WITH(ON_CUDA, threads_never_get_each_others_values) {
  uint32_t *words[6];
  pthread_t threads[COUNT(words)];
  for (size_t i = 0; i < COUNT(words); i++) words[i] = new_word((uint32_t)i << 24);
  for (size_t i = 0; i < COUNT(words); i++) threads[i] = spawn(follow_own_word, words[i]);
  for (size_t i = 0; i < COUNT(words); i++) join(threads[i]);
}
