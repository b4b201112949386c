// Many tensors' values with one wait.
#include "fixture.h"

enum { MOST = 300 };

// Reads `count` scattered elements of tensors whose values change with every call.
static void check_batch(fvm_stream *const *streams, int stream_count, int count) {
  static uint32_t first;
  fvm_tensor *bases[4], *elements[MOST];
  uint32_t words[MOST];
  void *outs[MOST];
  first += 0x01010101;
  for (int s = 0; s < stream_count; s++) bases[s] = new_range(streams[s], first + s * 1000, MOST);
  for (int i = 0; i < count; i++) {
    elements[i] = new_element(bases[i % stream_count], i * 7 % MOST);
    outs[i] = &words[i];
  }
  CHECK_OK(fvm_tensor_item_many(elements, NULL, count, NULL, outs));
  for (int i = 0; i < count; i++) CHECK_EQ(words[i], first + i % stream_count * 1000 + i * 7 % MOST);
}

static void check_every_size(void) {
  const int counts[] = {0, 1, 2, 3, 4, 5, 63, 64, 65, 128, 129, MOST};
  for (size_t i = 0; i < COUNT(counts); i++) check_batch(&stream, 1, counts[i]);
}

VM_TEST_WITH(ISOLATED, a_batch_is_copied_until_prepare_and_gathered_afterwards) {
  check_every_size();
  CHECK_EQ(counters().reads_gathered, 0);
  CHECK_OK(fvm_prepare_with(test_device, FVM_PREPARE_KERNEL_BATCHES));
  check_every_size();
  CHECK_EQ(counters().reads_gathered > 0, test_backend != ON_CPU);
}

VM_TEST(a_batch_spans_streams_and_devices) {
  CHECK_OK(fvm_prepare_with(test_device, FVM_PREPARE_KERNEL_BATCHES));
  fvm_device devices[3];
  fvm_stream *streams[4] = {stream};
  int count = list_devices(devices);
  for (int i = 0; i < count; i++) streams[1 + i] = new_stream(devices[i], 0);
  check_batch(streams, 1 + count, 4);
  check_batch(streams, 1 + count, MOST);
}

VM_TEST(each_value_has_its_own_type_and_conversion) {
  CHECK_OK(fvm_prepare_with(test_device, FVM_PREPARE_KERNEL_BATCHES));
  fvm_tensor *tensors[] = {new_scalar(stream, DTYPE(INT, 8), &(int8_t){-3}),
                           new_scalar(stream, DTYPE(FLOAT, 64), &(double){2.5}),
                           new_scalar(stream, DTYPE(FLOAT, 16), &(uint16_t){0x3E00}),
                           new_scalar(stream, DTYPE(COMPLEX, 128), (double[]){4, 0}), new_word(stream, 9)};
  int8_t i8 = 0;
  double f64 = 0, c128[2] = {0};
  uint16_t f16 = 0;
  uint32_t u32 = 0;
  CHECK_OK(fvm_tensor_item_many(tensors, NULL, 5, NULL, OUTS(&i8, &f64, &f16, c128, &u32)));
  CHECK(i8 == -3 && f64 == 2.5 && f16 == 0x3E00 && c128[0] == 4 && u32 == 9);

  int64_t i64 = 0;
  float f32 = 0;
  bool truth = false;
  fvm_dtype dtypes[] = {DTYPE(INT, 64), DTYPE(INT, 8), DTYPE(FLOAT, 32), DTYPE(FLOAT, 64), DTYPE(BOOL, 8)};
  CHECK_OK(fvm_tensor_item_many(tensors, dtypes, 5, NULL, OUTS(&i64, &i8, &f32, &f64, &truth)));
  CHECK(i64 == -3 && i8 == 2 && f32 == 1.5f && f64 == 4 && truth);
}

VM_TEST(one_bad_value_fails_the_batch_and_no_output_is_written) {
  fvm_tensor *good = new_word(stream, 1), *negative = new_scalar(stream, DTYPE(INT, 32), &(int32_t){-1});
  fvm_tensor *poisoned = new_word(new_stream(CPU, 0), 1), *vector = new_range(stream, 0, 2);
  RUN(stream, .writes = poisoned, .failure = "oops");
  uint32_t word = UNTOUCHED;
  const fvm_dtype dtypes[] = {U32, U32};
  CHECK_ERROR(fvm_tensor_item_many(TENSORS(good, negative), dtypes, 2, NULL, OUTS(&word, &word)), FVM_ERR_OUT_OF_RANGE,
              "-1");
  CHECK_ERROR(fvm_tensor_item_many(TENSORS(good, poisoned), dtypes, 2, NULL, OUTS(&word, &word)), FVM_ERR_OP_FAILED,
              "oops");
  CHECK_ERROR(fvm_tensor_item_many(TENSORS(good, vector), dtypes, 2, NULL, OUTS(&word, &word)), FVM_ERR_NOT_SCALAR,
              "[2]");
  CHECK_EQ(word, UNTOUCHED);
}

ASYNC_TEST(a_batch_waits_for_the_last_write_of_each_tensor) {
  fvm_tensor *x = new_word(stream, 0), *y = new_word(stream, 0);
  gate *gates[] = {new_gate(), new_gate()};
  RUN(stream, .out = x, .plus = 1, .gate = gates[0]);
  RUN(new_stream(test_device, test_stream_flags), .out = y, .plus = 2, .gate = gates[1]);
  uint32_t a = 0, b = 0;
  for (int i = 0; i < 2; i++) {
    CHECK_ERROR(fvm_tensor_item_many(TENSORS(x, y), NULL, 2, BRIEFLY, OUTS(&a, &b)), FVM_ERR_TIMEOUT, "");
    open_gate(gates[i]);
  }
  CHECK_OK(fvm_tensor_item_many(TENSORS(x, y), NULL, 2, NULL, OUTS(&a, &b)));
  CHECK(a == 1 && b == 2);
}

ASYNC_TEST(a_batch_mixes_pinned_and_device_memory) {
  fvm_tensor *pinned = wrap_scalar(stream, new_pinned_memory(&(uint32_t){0}, 4), U32), *x = new_word(stream, 1);
  gate *slow = new_gate();
  RUN(stream, .out = pinned, .plus = 2, .gate = slow);
  open_soon(slow);
  uint32_t a = 0, b = 0;
  CHECK_OK(fvm_tensor_item_many(TENSORS(x, pinned), NULL, 2, NULL, OUTS(&a, &b)));
  CHECK(a == 1 && b == 2);
}

static fvm_tensor *twins[2];

static void write_or_read_twins(int index) {
  for (uint32_t round = 0, a = 0, b = 0; round < test_rounds(200); round++) {
    if (index == 0) {
      // Between these, only the first is ahead.
      RUN(stream, .out = twins[0], .plus = round);
      RUN(stream, .out = twins[1], .plus = round);
    } else {
      CHECK_OK(fvm_tensor_item_many(twins, NULL, 2, NULL, OUTS(&a, &b)));
      CHECK(a == b || a == b + 1);
    }
  }
}

VM_TEST(one_streams_tensors_are_read_at_one_moment) {
  for (int i = 0; i < 2; i++) twins[i] = new_word(stream, 0);
  in_parallel(3, write_or_read_twins);
}
