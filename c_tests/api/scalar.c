// fvm_read_scalar, and its form for a DLTensor, which is laid out as fvm_tensor_info.
#include "fixture.h"

#define TYPE(code, bits) ((fvm_dtype){FVM_DTYPE_##code, bits, 1})

enum { DL_CUDA_HOST = 3, DL_ROCM = 10, DL_CUDA_MANAGED = 13 };

static void *on_device(const void *bytes, size_t size) {
  return test_backend == ON_CPU ? (void *)bytes : upload(bytes, size);
}

static fvm_status read_as(const void *src, fvm_dtype from, fvm_dtype to, void *out) {
  return fvm_read_scalar(test_device, NULL, src, from, to, NULL, out);
}

TEST(every_pair_of_types_gives_what_fvm_convert_gives) {
  const fvm_dtype types[] = {TYPE(INT, 8),       TYPE(INT, 16),          TYPE(INT, 32),       TYPE(INT, 64),
                             TYPE(UINT, 8),      TYPE(UINT, 64),         TYPE(BOOL, 8),       TYPE(FLOAT, 16),
                             TYPE(FLOAT, 32),    TYPE(FLOAT, 64),        TYPE(BFLOAT, 16),    TYPE(COMPLEX, 64),
                             TYPE(COMPLEX, 128), TYPE(FLOAT8_E4M3FN, 8), TYPE(FLOAT8_E5M2, 8)};
  enum { SIZE = 64 };
  uint8_t *bytes = pattern(SIZE, 7);
  memset(bytes + 33, 0, SIZE - 33);  // So that the values from 32 on are small, and fit most types.
  const uint8_t *memory = on_device(bytes, SIZE);
  int converted = 0, refused = 0;
  for (size_t pair = 0; pair < COUNT(types) * COUNT(types); pair++) {
    const fvm_dtype from = types[pair / COUNT(types)], to = types[pair % COUNT(types)];
    for (size_t at = 1; at <= 32; at += 31) {
      uint8_t expected[18], actual[18];  // An odd address, with a byte on each side that must stay.
      memset(expected, 0xee, sizeof expected);
      memset(actual, 0xee, sizeof actual);
      const fvm_status status = fvm_convert(from, bytes + at, to, expected + 1);
      CHECK_EQ(read_as(memory + at, from, to, actual + 1), status);
      CHECK(!memcmp(actual, expected, sizeof actual));
      ++*(status == FVM_OK ? &converted : &refused);
    }
  }
  CHECK(converted > 200 && refused > 50);
  free(bytes);
}

TEST_WITH(ON_CUDA, it_waits_for_the_work_on_any_stream_with_one_read) {
  const CUstream streams[] = {new_stream(), NULL, CU_STREAM_PER_THREAD};
  uint32_t *word = new_word(0);
  for (uint32_t s = 0; s < COUNT(streams); s++) {
    double value = 0;
    store(streams[s], word, 10 + s, 2 * MILLISECOND);
    const fvm_counters before = counters();
    CHECK_OK(fvm_read_scalar(test_device, streams[s], word, WORD, TYPE(FLOAT, 64), NULL, &value));
    CHECK(value == 10 + s);
    CHECK_EQ(counters().reads_polled + counters().reads_synced, before.reads_polled + before.reads_synced + 1);
  }
  end_stream(streams[0]);
}

TEST_WITH(ON_CUDA, it_takes_the_options_of_a_read) {
  test_skip_if_kernels_are_serial(NULL);
  CUstream stream = new_stream();
  uint32_t *word = new_word(5), out = UNTOUCHED;
  const fvm_tensor_info tensor = {.data = word, .device = test_device, .dtype = WORD};
  gate closed = close_gate(stream);
  CHECK_ERROR(fvm_read_scalar(test_device, stream, word, WORD, WORD, SOON, &out), FVM_ERR_TIMEOUT, "4 bytes");
  CHECK_ERROR(fvm_read_scalar_dltensor(&tensor, stream, WORD, SOON, &out), FVM_ERR_TIMEOUT, "4 bytes");
  CHECK_EQ(out, UNTOUCHED);
  CHECK_OK(fvm_read_scalar(test_device, stream, word, WORD, WORD, OPENING(closed), &out));
  CHECK_EQ(out, 5);
  end_stream(stream);
}

TEST(bad_arguments_are_refused_before_the_read) {
  const uint32_t seven = 7, *word = on_device(&seven, sizeof seven);
  uint32_t out = UNTOUCHED;
  const fvm_counters before = counters();
  CHECK_ERROR(read_as(NULL, WORD, WORD, &out), FVM_ERR_INVALID_ARGUMENT, "`src`");
  CHECK_ERROR(read_as(word, WORD, WORD, NULL), FVM_ERR_INVALID_ARGUMENT, "`out`");
  CHECK_ERROR(read_as(word, TYPE(INT, 255), WORD, &out), FVM_ERR_UNSUPPORTED, "bits 255");
  CHECK_ERROR(read_as(word, WORD, TYPE(INT, 24), &out), FVM_ERR_UNSUPPORTED, "bits 24");
  CHECK_ERROR(read_as(word, WORD, TYPE(FLOAT8_E5M2, 8), &out), FVM_ERR_UNSUPPORTED, "wider float");
  const fvm_counters after = counters();
  CHECK(!memcmp(&before, &after, sizeof after));
  CHECK_EQ(out, UNTOUCHED);
}

TEST(a_dltensor_gives_its_address_and_type) {
  const int16_t values[] = {1, -2, 3};
  const fvm_tensor_info tensor = {.data = on_device(values, sizeof values),
                                  .device = test_device,
                                  .ndim = 2,
                                  .dtype = TYPE(INT, 16),
                                  .shape = (int64_t[]){1, 1},
                                  .byte_offset = 2};
  float out = 0;
  CHECK_OK(fvm_read_scalar_dltensor(&tensor, NULL, TYPE(FLOAT, 32), NULL, &out));
  CHECK(out == -2);
}

TEST_WITH(ON_CUDA, a_dltensor_in_pinned_or_managed_memory_is_read_behind_its_stream) {
  CUstream stream = new_stream();
  for (int pinned = 0; pinned < 2; pinned++) {
    uint32_t *word = new_word_in(pinned ? PINNED_MEMORY : MANAGED_MEMORY, 0), out = 0;
    const fvm_tensor_info tensor = {
        .data = word, .device = {pinned ? DL_CUDA_HOST : DL_CUDA_MANAGED, 0}, .dtype = WORD};
    store(stream, word, 9, 2 * MILLISECOND);
    CHECK_OK(fvm_read_scalar_dltensor(&tensor, stream, WORD, NULL, &out));
    CHECK_EQ(out, 9);
  }
  end_stream(stream);
}

#define CHECK_REFUSED(change, status, text)                                            \
  do {                                                                                 \
    fvm_tensor_info bad = good;                                                        \
    change;                                                                            \
    CHECK_ERROR(fvm_read_scalar_dltensor(&bad, NULL, WORD, NULL, &out), status, text); \
  } while (0)

TEST(a_bad_dltensor_is_refused_with_its_cause) {
  const uint32_t seven = 7;
  uint32_t out = UNTOUCHED;
  int64_t shape[2];
  const fvm_tensor_info good = {.data = on_device(&seven, 4), .device = test_device, .dtype = WORD, .shape = shape};
  CHECK_ERROR(fvm_read_scalar_dltensor(NULL, NULL, WORD, NULL, &out), FVM_ERR_INVALID_ARGUMENT, "`dl_tensor`");
  CHECK_REFUSED((bad.ndim = 2, shape[0] = 1, shape[1] = 2), FVM_ERR_NOT_SCALAR, "[1, 2]");
  CHECK_REFUSED((bad.ndim = 2, shape[0] = -1, shape[1] = -1), FVM_ERR_NOT_SCALAR, "[-1, -1]");
  CHECK_REFUSED((bad.ndim = 1, shape[0] = 0, bad.data = NULL), FVM_ERR_NOT_SCALAR, "[0]");
  CHECK_REFUSED(bad.ndim = -1, FVM_ERR_INVALID_ARGUMENT, "-1");
  CHECK_REFUSED(bad.ndim = 1 << 30, FVM_ERR_INVALID_ARGUMENT, "limit");
  CHECK_REFUSED((bad.ndim = 1, bad.shape = NULL), FVM_ERR_INVALID_ARGUMENT, "`shape`");
  CHECK_REFUSED((bad.data = NULL, bad.byte_offset = 8), FVM_ERR_INVALID_ARGUMENT, "`data`");
  CHECK_REFUSED(bad.dtype.lanes = 4, FVM_ERR_UNSUPPORTED, "lanes 4");
  CHECK_REFUSED(bad.device.type = DL_ROCM, FVM_ERR_UNSUPPORTED, "device type is 10");
  CHECK_EQ(out, UNTOUCHED);
}
