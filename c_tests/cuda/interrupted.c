// While a read waits, the context may be reset or a capture begin. Hooks stand for the other thread that does so.
#include "fixture.h"

#define MEANWHILE(hook, timeout) OPTIONS(.timeout_ns = (timeout), .release_lock = (hook), .retake_lock = retake_nothing)

enum { LARGE = 4 << 20 };

static gate closed;
static CUstream captured;

static void *reset(void *unused) {
  open_gate(closed);
  GPU_CHECK(cu.DevicePrimaryCtxReset(0));
  return unused;
}

TEST_WITH(ON_STANDIN | ISOLATED, a_reset_during_a_read_of_any_size_gives_an_error) {
  const size_t sizes[] = {4, 4096, LARGE};
  for (size_t s = 0; s < 2 * COUNT(sizes); s++) {
    use_device(0);
    CUstream stream = new_stream();
    void *source = upload(scratch(), LARGE);
    closed = close_gate(stream);
    const fvm_read_options *options = MEANWHILE(reset, s % 2 * 10 * SECOND);
    CHECK_ERROR(fvm_read_with(test_device, stream, source, sizes[s / 2], options, scratch()), FVM_ERR_DEVICE, "");
  }
}

static void *capture(void *unused) {
  GPU_CHECK(cu.StreamBeginCapture(captured, CU_STREAM_CAPTURE_MODE_RELAXED));
  return unused;
}

static void *capture_and_open(void *unused) {
  capture(unused);
  open_gate(closed);
  return unused;
}

TEST_WITH(ON_CUDA | ISOLATED, a_capture_that_begins_during_a_large_read_of_the_legacy_stream_harms_neither) {
  uint8_t *expected = pattern(LARGE, 5), *source = upload(expected, LARGE);
  GPU_CHECK(cu.StreamCreate(&captured, 0));
  for (size_t bytes = 64 << 10; bytes <= LARGE; bytes *= 64) {
    for (int64_t timeout = 0; timeout <= 10 * SECOND; timeout += 10 * SECOND) {
      memset(scratch(), 0, bytes);
      closed = close_gate(NULL);
      CHECK_OK(fvm_read_with(test_device, NULL, source, bytes, MEANWHILE(capture_and_open, timeout), scratch()));
      end_capture(captured);
      CHECK(!memcmp(scratch(), expected, bytes));
    }
  }
  GPU_CHECK(cu.CtxSynchronize());
  if (standin()) CHECK_EQ(standin()->stats().pooled_bytes, 0);
  free(expected);
}

TEST_WITH(ON_CUDA | ISOLATED, nor_does_it_when_the_read_takes_a_snapshot) {
  CHECK_OK(fvm_prepare_with(test_device, FVM_PREPARE_KERNEL_BATCHES));
  a_capture_that_begins_during_a_large_read_of_the_legacy_stream_harms_neither();
}

TEST_WITH(ON_CUDA | ISOLATED, a_read_that_times_out_after_a_capture_began_spoils_no_later_one) {
  uint32_t *source = upload(scratch(), 64 << 10);
  captured = new_stream();
  closed = close_gate(captured);
  const fvm_read_options *options = MEANWHILE(capture, 50 * MILLISECOND);
  CHECK_ERROR(fvm_read_with(test_device, captured, source, 64 << 10, options, scratch()), FVM_ERR_TIMEOUT, "");
  end_capture(captured);
  open_gate(closed);
  for (int i = 0; i < 3; i++) {
    CHECK_OK(fvm_read_with(test_device, captured, source, 64 << 10, OPTIONS(.timeout_ns = 10 * SECOND), scratch()));
  }
}
