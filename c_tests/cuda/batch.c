// fvm_read_many: by copies until kernels are allowed, and then by the gather kernel.
#include "fixture.h"

// Reads `count` scattered, unaligned values of up to `largest` bytes, behind a kernel that rewrites them all.
static void check_batch(CUstream stream, size_t count, size_t largest, const fvm_read_options *options) {
  enum { POOL = 1 << 16 };
  static uint32_t seed;
  uint8_t *expected = pattern(POOL, ++seed), *out = calloc(count, largest + 1);
  void *fresh = upload(expected, POOL), *pool;
  GPU_CHECK(cu.MemAlloc(&pool, POOL));
  fvm_source *sources = malloc(count * sizeof *sources);
  void **outs = malloc(count * sizeof *outs);
  for (size_t i = 0; i < count; i++) {
    sources[i] = (fvm_source){(char *)pool + i * 7919 % (POOL - largest), largest - i * 5 % largest};
    outs[i] = out + i * (largest + 1);
  }

  store(stream, pool, 0, 300 * MICROSECOND);
  GPU_CHECK(launch_add_words(kernels(), stream, pool, fresh, NULL, 0, POOL / 4));
  CHECK_OK(fvm_read_many(test_device, stream, sources, count, options, outs));
  for (size_t i = 0; i < count; i++) {
    CHECK(!memcmp(outs[i], expected + ((const char *)sources[i].data - (char *)pool), sources[i].bytes));
    CHECK_EQ(((uint8_t *)outs[i])[sources[i].bytes], 0);
  }
  free(expected);
  free(out);
  free(sources);
  free(outs);
}

static void check_batches(uint64_t transport) {
  const size_t counts[] = {1, 2, 3, 4, 63, 64, 65, 300};
  CUstream stream = new_stream();
  for (uint32_t route = FVM_ROUTE_POLL; route <= FVM_ROUTE_SYNC; route++) {
    const fvm_read_options *options = OPTIONS(.route = route, .transport = transport);
    for (size_t c = 0; c < COUNT(counts); c++) check_batch(stream, counts[c], 8, options);
    check_batch(stream, 64, 16, options);
    check_batch(stream, 5, 3000, options);
    check_batch(stream, 40, 20000, options);
  }
  end_stream(stream);
}

TEST_WITH(ON_CUDA | ISOLATED, a_batch_uses_copies_until_prepared_and_then_the_gather_kernel) {
  check_batches(0);
  CHECK_EQ(counters().reads_gathered, 0);
  CHECK_OK(fvm_prepare_with(test_device, FVM_PREPARE_KERNEL_BATCHES));
  check_batches(0);
  // A slow stand-in may look like a full device, which sends later batches to copies.
  const uint64_t gathered = counters().reads_gathered;
  CHECK_GE(gathered, 1);
  check_batches(FVM_TRANSPORT_KERNEL);
  CHECK_EQ(counters().reads_gathered - gathered, 16);
}

TEST_WITH(ON_CUDA, a_batch_mixes_every_kind_of_memory) {
  CUstream stream = new_stream();
  uint32_t *words[MEMORY_KINDS], values[MEMORY_KINDS];
  fvm_source sources[MEMORY_KINDS];
  void *outs[MEMORY_KINDS];
  for (memory_kind kind = 0; kind < MEMORY_KINDS; kind++) {
    words[kind] = new_word_in(kind, 0);
    sources[kind] = (fvm_source){words[kind], 4};
    outs[kind] = &values[kind];
  }
  CHECK_OK(fvm_prepare_with(test_device, FVM_PREPARE_KERNEL_BATCHES));
  for (uint32_t count = 1; count <= MEMORY_KINDS; count++) {
    for (uint32_t i = 0; i < count; i++) store(stream, words[i], 100 * count + i, 200 * MICROSECOND);
    CHECK_OK(fvm_read_many(test_device, stream, sources, count, NULL, outs));
    for (uint32_t i = 0; i < count; i++) CHECK_EQ(values[i], 100 * count + i);
  }
  end_stream(stream);
}

TEST_WITH(ON_CUDA, a_gathered_value_may_be_any_byte) {
  uint8_t bytes[256], out[16];
  fvm_source sources[COUNT(out)];
  void *outs[COUNT(out)];
  for (size_t i = 0; i < sizeof bytes; i++) bytes[i] = (uint8_t)i;
  const uint8_t *on_device = upload(bytes, sizeof bytes);
  CHECK_OK(fvm_prepare_with(test_device, FVM_PREPARE_KERNEL_BATCHES));
  for (size_t first = 0; first < sizeof bytes; first += COUNT(out)) {
    for (size_t i = 0; i < COUNT(out); i++) {
      sources[i] = (fvm_source){on_device + first + i, 1};
      outs[i] = &out[i];
    }
    CHECK_OK(fvm_read_many(test_device, NULL, sources, COUNT(out), NULL, outs));
    CHECK(!memcmp(out, bytes + first, sizeof out));
  }
}

TEST_WITH(ON_CUDA, a_batch_of_nothing_is_still_a_barrier) {
  uint32_t *on_host = new_word_in(PINNED_MEMORY, 0), *word = new_word(0), out = UNTOUCHED;
  store(NULL, on_host, 1, 2 * MILLISECOND);
  CHECK_OK(fvm_read_many(test_device, NULL, NULL, 0, NULL, NULL));
  CHECK_EQ(*on_host, 1);
  store(NULL, on_host, 2, 2 * MILLISECOND);
  CHECK_OK(fvm_read_many(test_device, NULL, &(fvm_source){word, 0}, 1, NULL, (void *[]){&out}));
  CHECK_EQ(*on_host, 2);
  CHECK_EQ(out, UNTOUCHED);
}

TEST_WITH(ON_CUDA, a_batch_may_reach_its_limits_but_not_pass_them) {
  test_skip_if_kernels_are_serial(NULL);
  enum { EACH = FVM_MAX_BATCH_BYTES / FVM_MAX_BATCH };
  static fvm_source sources[FVM_MAX_BATCH + 1];
  static void *outs[FVM_MAX_BATCH + 1];
  static uint8_t out[FVM_MAX_BATCH_BYTES + 1];
  uint8_t *expected = pattern(sizeof out, 5), *on_device = upload(expected, sizeof out);
  for (size_t i = 0; i <= FVM_MAX_BATCH; i++) {
    sources[i] = (fvm_source){on_device + i * EACH, i < FVM_MAX_BATCH ? EACH : 0};
    outs[i] = out + i * EACH;
  }
  CHECK_OK(fvm_prepare_with(test_device, FVM_PREPARE_KERNEL_BATCHES));
  CHECK_OK(fvm_read_many(test_device, NULL, sources, FVM_MAX_BATCH, NULL, outs));
  CHECK(!memcmp(out, expected, FVM_MAX_BATCH_BYTES));

  CHECK_ERROR(fvm_read_many(test_device, NULL, sources, FVM_MAX_BATCH + 1, NULL, outs), FVM_ERR_INVALID_ARGUMENT,
              "65536");
  sources[0].bytes++;
  CHECK_ERROR(fvm_read_many(test_device, NULL, sources, FVM_MAX_BATCH, NULL, outs), FVM_ERR_INVALID_ARGUMENT,
              "1048576");
  free(expected);
}
