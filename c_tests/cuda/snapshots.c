// A read of pinned memory is one piece, or an error, when the device has no memory for its snapshot.
#include "fixture.h"

enum { LARGE = 2 << 20 };

typedef struct {
  CUstream stream;
  uint32_t *word;
  gate closed;
} intruder;

// Stands for another thread, whose write comes behind the read and has run before the reader looks again.
static void *write_behind(void *argument) {
  intruder *other = argument;
  store(other->stream, other->word, 2, 0);
  open_gate(other->closed);
  GPU_CHECK(cu.StreamSynchronize(other->stream));
  return NULL;
}

static fvm_status read_before_a_write(uint32_t *source, size_t bytes) {
  intruder other = {new_stream(), source, NULL};
  store(other.stream, source, 1, 0);
  other.closed = close_gate(other.stream);
  *(uint32_t *)scratch() = UNTOUCHED;
  const fvm_read_options *options =
      OPTIONS(.release_lock = write_behind, .retake_lock = retake_nothing, .context = &other);
  const fvm_status status = fvm_read_with(test_device, other.stream, source, bytes, options, scratch());
  CHECK_EQ(*(uint32_t *)scratch(), status == FVM_OK ? 1 : UNTOUCHED);
  open_gate(other.closed);
  end_stream(other.stream);
  return status;
}

static uint32_t *new_pinned(void) {
  void *source;
  GPU_CHECK(cu.MemHostAlloc(&source, LARGE, CU_MEMHOSTALLOC_DEVICEMAP));
  return source;
}

TEST_WITH(ON_STANDIN | ISOLATED, with_no_room_in_the_pool_a_read_is_whole_or_refused) {
  uint32_t *source = new_pinned();
  for (size_t bytes = 4; bytes <= LARGE; bytes = bytes == 4 ? 64 << 10 : bytes * 32) {
    standin()->fail("cuMemAllocAsync", 1, CUDA_ERROR_OUT_OF_MEMORY);
    const fvm_status status = read_before_a_write(source, bytes);
    CHECK(standin()->failed());
    CHECK_ERROR(status, bytes == LARGE ? FVM_ERR_OUT_OF_MEMORY : FVM_OK, bytes == LARGE ? "device memory" : "");
  }
  CHECK_OK(read_before_a_write(source, LARGE));
}

TEST_WITH(ON_STANDIN | UNOPENED, without_pools_snapshots_reuse_their_memory_and_a_full_device_is_an_error) {
  setenv("STANDIN_MEMORY_POOLS", "0", 1);
  test_open_device();
  uint32_t *source = new_pinned();
  standin()->fail("cuMemAlloc", 1, CUDA_ERROR_OUT_OF_MEMORY);
  CHECK_ERROR(read_before_a_write(source, 4), FVM_ERR_OUT_OF_MEMORY, "device memory");
  for (int i = 0; i < 20; i++) CHECK_OK(read_before_a_write(source, 4));
  CHECK_EQ(standin()->calls("cuMemAlloc"), 2);
}
