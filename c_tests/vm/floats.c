// Every bit pattern of every small float, against a decoder that is written from the formats' definitions.
#include <math.h>

#include "fixture.h"

typedef enum {
  IEEE,           // The top exponent is for infinities and NaNs.
  FINITE,         // Only all ones is NaN.
  UNSIGNED_ZERO,  // Only what would be -0 is NaN.
  POWER_OF_TWO    // No sign and no zero, and all ones is NaN.
} encoding;

typedef struct {
  uint8_t code, bits;
  int mantissa_bits, bias;
  encoding encoding;
} format;

static const format formats[] = {
    {FVM_DTYPE_FLOAT, 16, 10, 15, IEEE},
    {FVM_DTYPE_BFLOAT, 16, 7, 127, IEEE},
    {FVM_DTYPE_FLOAT8_E3M4, 8, 4, 3, IEEE},
    {FVM_DTYPE_FLOAT8_E4M3, 8, 3, 7, IEEE},
    {FVM_DTYPE_FLOAT8_E4M3B11FNUZ, 8, 3, 11, UNSIGNED_ZERO},
    {FVM_DTYPE_FLOAT8_E4M3FN, 8, 3, 7, FINITE},
    {FVM_DTYPE_FLOAT8_E4M3FNUZ, 8, 3, 8, UNSIGNED_ZERO},
    {FVM_DTYPE_FLOAT8_E5M2, 8, 2, 15, IEEE},
    {FVM_DTYPE_FLOAT8_E5M2FNUZ, 8, 2, 16, UNSIGNED_ZERO},
    {FVM_DTYPE_FLOAT8_E8M0FNU, 8, 0, 127, POWER_OF_TWO},
};

static fvm_dtype dtype_of(const format *f) { return (fvm_dtype){f->code, f->bits, 1}; }

static double decode(const format *f, int pattern) {
  if (f->encoding == POWER_OF_TWO) return pattern == 0xFF ? NAN : ldexp(1, pattern - f->bias);
  int sign_bit = 1 << (f->bits - 1), one = 1 << f->mantissa_bits;
  int magnitude = pattern % sign_bit, exponent = magnitude / one, mantissa = magnitude % one;
  double sign = pattern & sign_bit ? -1 : 1;
  if (f->encoding == IEEE && exponent == (sign_bit - 1) / one) return mantissa ? NAN : sign * INFINITY;
  if (f->encoding == FINITE && magnitude == sign_bit - 1) return NAN;
  if (f->encoding == UNSIGNED_ZERO && pattern == sign_bit) return NAN;
  if (exponent == 0) return sign * ldexp(mantissa, 1 - f->bias - f->mantissa_bits);
  return sign * ldexp(one + mantissa, exponent - f->bias - f->mantissa_bits);
}

static void check_same(uint8_t code, int pattern, double actual, double expected) {
  bool same = isnan(expected) ? isnan(actual) : !memcmp(&actual, &expected, sizeof actual);
  if (!same) FAIL("pattern 0x%x of type %d is %a, expected %a", pattern, code, actual, expected);
}

TEST_WITH(ON_CPU, every_pattern_converts_exactly) {
  for (const format *f = formats; f < formats + COUNT(formats); f++) {
    for (int pattern = 0; pattern < 1 << f->bits; pattern++) {
      double expected = decode(f, pattern), wide = 0;
      float narrow = 0;
      bool truth = false;
      int copy = 0;
      CHECK_OK(fvm_convert(dtype_of(f), &pattern, DTYPE(FLOAT, 64), &wide));
      CHECK_OK(fvm_convert(dtype_of(f), &pattern, DTYPE(FLOAT, 32), &narrow));
      CHECK_OK(fvm_convert(dtype_of(f), &pattern, DTYPE(BOOL, 8), &truth));
      CHECK_OK(fvm_convert(dtype_of(f), &pattern, dtype_of(f), &copy));
      check_same(f->code, pattern, wide, expected);
      check_same(f->code, pattern, narrow, expected);
      CHECK_EQ(truth, expected != 0);
      CHECK_EQ(copy, pattern);

      int32_t whole = 0;
      bool fits = expected >= INT32_MIN && expected <= INT32_MAX;
      CHECK_EQ(fvm_convert(dtype_of(f), &pattern, DTYPE(INT, 32), &whole), fits ? FVM_OK : FVM_ERR_OUT_OF_RANGE);
      CHECK_EQ(whole, fits ? (int32_t)expected : 0);
    }
  }
}

static int narrowed(const format *f, double value) {
  uint16_t pattern = 0;
  CHECK_OK(fvm_convert(DTYPE(FLOAT, 64), &value, dtype_of(f), &pattern));
  return pattern;
}

// A conversion that goes through f32 rounds twice, and gets the neighbours of a tie wrong.
TEST_WITH(ON_CPU, a_double_rounds_to_the_nearest_16_bit_float_and_ties_to_even) {
  for (const format *f = formats; f->bits == 16; f++) {
    for (int low = 0; isfinite(decode(f, low + 1)); low++) {
      double tie = (decode(f, low) + decode(f, low + 1)) / 2;
      CHECK_EQ(narrowed(f, decode(f, low)), low);
      CHECK_EQ(narrowed(f, nextafter(tie, 0)), low);
      CHECK_EQ(narrowed(f, tie), low + low % 2);
      CHECK_EQ(narrowed(f, -nextafter(tie, INFINITY)), 0x8000 + low + 1);
    }
  }
}

WORKER_TEST(every_pattern_is_read_exactly_from_a_tensor) {
  test_skip_if_kernels_are_serial(fixture_stop);
  static uint8_t bytes[2 << 16];
  static fvm_tensor *elements[1 << 16];
  static fvm_dtype dtypes[1 << 16];
  static double values[1 << 16];
  static void *outs[1 << 16];
  CHECK_OK(fvm_prepare_with(test_device, FVM_PREPARE_KERNEL_BATCHES));
  for (const format *f = formats; f < formats + COUNT(formats); f++) {
    int count = 1 << f->bits, size = f->bits / 8;
    fvm_tensor *all = new_tensor(stream, dtype_of(f), 1, DIMS(count));
    for (int i = 0; i < count; i++) {
      memcpy(bytes + i * size, &i, size);
      elements[i] = new_element(all, i);
      dtypes[i] = DTYPE(FLOAT, 64);
      outs[i] = &values[i];
    }
    CHECK_OK(fvm_tensor_write(all, bytes, count * size));
    CHECK_OK(fvm_tensor_item_many(elements, dtypes, count, NULL, outs));
    for (int i = 0; i < count; i++) check_same(f->code, i, values[i], decode(f, i));
  }
}

// These would catch a mistake that the library and the decoder above had in common.
VM_TEST(published_fp8_values_are_read) {
  const struct {
    uint8_t code, pattern;
    double value;
  } known[] = {
      {FVM_DTYPE_FLOAT8_E4M3FN, 0x01, 0.001953125}, {FVM_DTYPE_FLOAT8_E4M3FN, 0x7E, 448},
      {FVM_DTYPE_FLOAT8_E4M3FN, 0x7F, NAN},         {FVM_DTYPE_FLOAT8_E5M2, 0x7B, 57344},
      {FVM_DTYPE_FLOAT8_E5M2, 0x7C, INFINITY},      {FVM_DTYPE_FLOAT8_E4M3FNUZ, 0x7F, 240},
      {FVM_DTYPE_FLOAT8_E4M3FNUZ, 0x80, NAN},       {FVM_DTYPE_FLOAT8_E5M2FNUZ, 0x7F, 57344},
      {FVM_DTYPE_FLOAT8_E8M0FNU, 0x00, 0x1p-127},   {FVM_DTYPE_FLOAT8_E8M0FNU, 0x7F, 1},
      {FVM_DTYPE_FLOAT8_E8M0FNU, 0xFF, NAN},        {FVM_DTYPE_FLOAT8_E3M4, 0x6F, 15.5},
      {FVM_DTYPE_FLOAT8_E4M3, 0x77, 240},           {FVM_DTYPE_FLOAT8_E4M3B11FNUZ, 0x7F, 30},
  };
  for (size_t i = 0; i < COUNT(known); i++) {
    float value = 0;
    CHECK_OK(fvm_tensor_item_f32(new_scalar(stream, (fvm_dtype){known[i].code, 8, 1}, &known[i].pattern), &value));
    check_same(known[i].code, known[i].pattern, value, known[i].value);
  }
}
