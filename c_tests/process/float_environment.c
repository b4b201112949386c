// The host's floating-point traps, rounding mode and flushing of denormals change nothing in fvm, and stay as they
// were.
#include <fenv.h>

#include "fixture.h"

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

static const fvm_dtype types[] = {{FVM_DTYPE_BOOL, 8, 1},      {FVM_DTYPE_INT, 8, 1},        {FVM_DTYPE_INT, 64, 1},
                                  {FVM_DTYPE_UINT, 64, 1},     {FVM_DTYPE_FLOAT, 16, 1},     {FVM_DTYPE_BFLOAT, 16, 1},
                                  {FVM_DTYPE_FLOAT, 32, 1},    {FVM_DTYPE_FLOAT, 64, 1},     {FVM_DTYPE_COMPLEX, 64, 1},
                                  {FVM_DTYPE_COMPLEX, 128, 1}, {FVM_DTYPE_FLOAT8_E5M2, 8, 1}};

// As doubles: zero, 0.1, 1e300, infinity, a quiet and a signalling NaN, and a denormal. Then the same kinds as floats
// and halves, in the low bytes. Each is read as every type.
static const uint64_t patterns[] = {
    0,     0x3fb999999999999a, 0x7e37e43c8800759c, 0x7ff0000000000000, UINT64_MAX, 0x7ff0000000000001,
    1,     0x3dcccccd,         0x7f7fffff,         0x7f800000,         0x7f800001, 0x7c00,
    0x7d00};

typedef struct {
  uint64_t status, value[2];
} results[COUNT(patterns)][COUNT(types)][COUNT(types)];

static void convert_everything(results out) {
  for (size_t p = 0; p < COUNT(patterns); p++) {
    for (size_t from = 0; from < COUNT(types); from++) {
      for (size_t to = 0; to < COUNT(types); to++) {
        const uint64_t value[2] = {patterns[p], 0};
        out[p][from][to].status = fvm_convert(types[from], value, types[to], out[p][from][to].value);
      }
    }
  }
}

static void turn_every_trap_on(void) {
  feclearexcept(FE_ALL_EXCEPT);
  if (feenableexcept(FE_ALL_EXCEPT) == -1) test_skip("this processor has no floating-point traps");
}

static void round_upwards_and_flush_denormals(void) {
  feclearexcept(FE_ALL_EXCEPT);
  fesetround(FE_UPWARD);
#ifdef __x86_64__
  _mm_setcsr(_mm_getcsr() | 0x8040);
#endif
}

static void check_conversions_after(void (*change)(void)) {
  static results expected, actual;
  fenv_t before = {0}, after = {0};
  convert_everything(expected);
  change();
  fegetenv(&before);
  convert_everything(actual);
  fegetenv(&after);
  fesetenv(FE_DFL_ENV);
  CHECK(!memcmp(expected, actual, sizeof expected));
  CHECK(!memcmp(&before, &after, sizeof before));
}

TEST_WITH(ON_CPU, no_conversion_springs_a_trap) { check_conversions_after(turn_every_trap_on); }

TEST_WITH(ON_CPU, conversions_round_to_nearest_and_keep_denormals) {
  check_conversions_after(round_upwards_and_flush_denormals);
}

// The worker inherits the traps.
TEST_WITH(ON_CPU | ON_STANDIN | ISOLATED, nor_does_a_setting_a_long_wait_a_timeouts_message_or_an_item) {
  const uint64_t nan = UINT64_MAX;
  int32_t integer;
  setenv("FVM_TIMEOUT_SECONDS", "30.1", 1);
  setenv("FVM_WORKER_ONLINE_US", "0.3", 1);
  turn_every_trap_on();
  fixture_start();
  fvm_tensor *x = ready_word(stream, 1);
  gate *closed = new_gate();
  RUN(stream, .out = x, .plus = 2, .launch_gate = closed);
  await_arrival(closed);
  for (uint32_t policy = FVM_WAIT_ADAPTIVE; policy <= FVM_WAIT_BLOCK; policy++) {
    CHECK_ITEM_ERROR(x, OPTIONS(.policy = policy, .timeout_ns = 3 * MILLISECOND), FVM_ERR_TIMEOUT, "after 0.003 s");
  }
  open_gate(closed);
  // Enough long waits for the waiter to forecast the next one.
  for (uint32_t round = 0; round < 10; round++) {
    RUN(stream, .out = x, .plus = round, .gate = closed = new_gate());
    open_soon(closed);
    CHECK_WORD(x, round);
  }
  CHECK_ERROR(fvm_tensor_item_i32(new_scalar(stream, DTYPE(FLOAT, 64), &nan), &integer), FVM_ERR_OUT_OF_RANGE, "NaN");
  fixture_stop();
  fesetenv(FE_DFL_ENV);
}
