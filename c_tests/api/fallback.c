// fvm_can_fall_back: it is true wherever fvm cannot serve a read that CUDA can, and only if the read did nothing.
#include <stdio.h>
#include <sys/wait.h>

#include "fixture.h"

// The recipe of the docs, which must fall back and so give the value.
static void check_falls_back(const char *reason) {
  uint32_t out = UNTOUCHED;
  CUdeviceptr word;
  GPU_CHECK(cu.MemAlloc(&word, sizeof out));
  GPU_CHECK(cu.MemsetD32Async(word, 42, 1, NULL));
  const fvm_status status = fvm_read(test_device, NULL, word, sizeof out, &out);
  CHECK(fvm_can_fall_back(status));
  CHECK_MESSAGE(reason);
  CHECK_EQ(out, UNTOUCHED);
  GPU_CHECK(cu.MemcpyDtoHAsync(&out, word, sizeof out, NULL));
  GPU_CHECK(cu.StreamSynchronize(NULL));
  CHECK_EQ(out, 42);
}

TEST_WITH(ON_STANDIN | UNOPENED, a_cuda_11_driver_falls_back) {
  setenv("STANDIN_VERSION", "11080", 1);
  test_open_device();
  check_falls_back("11.8");
}

TEST_WITH(ON_CUDA | ISOLATED, a_mistyped_variable_falls_back) {
  setenv("FVM_WAIT", "spinn", 1);
  check_falls_back("spinn");
}

TEST_WITH(ON_STANDIN | ISOLATED, a_host_that_cannot_pin_memory_falls_back) {
  standin()->fail("cuMemHostAlloc", 1, CUDA_ERROR_OUT_OF_MEMORY);
  check_falls_back("OUT_OF_MEMORY");
}

TEST_WITH(ON_STANDIN | UNOPENED, the_toolkits_stub_is_named) {
  enum { STUB_LIBRARY = 34 };
  CHECK(driver_load() == NULL);
  standin()->fail("cuDriverGetVersion", 1, (CUresult)STUB_LIBRARY);
  CHECK_ERROR(fvm_prepare(test_device), FVM_ERR_NO_DEVICE, "the CUDA toolkit's stub");
  CHECK_EQ(fvm_last_native_error(), STUB_LIBRARY);
}

TEST(success_and_the_errors_of_a_read_that_began_do_not_fall_back) {
  const fvm_status statuses[] = {FVM_OK,
                                 FVM_ERR_NOT_SCALAR,
                                 FVM_ERR_OUT_OF_RANGE,
                                 FVM_ERR_DEVICE,
                                 FVM_ERR_OP_FAILED,
                                 FVM_ERR_TIMEOUT,
                                 FVM_ERR_CANCELLED,
                                 FVM_ERR_INTERNAL,
                                 -1,
                                 1000};
  for (size_t i = 0; i < COUNT(statuses); i++) CHECK(!fvm_can_fall_back(statuses[i]));
}

static int32_t begin_a_capture(void *dst, void *stream, void *context) {
  begin_capture(stream);
  return !dst || context;
}

// Its caller would otherwise launch the producer a second time.
TEST_WITH(ON_CUDA, a_receive_whose_producer_has_run_never_falls_back) {
  CUstream stream = new_stream();
  uint32_t out = UNTOUCHED;
  CHECK_ERROR(fvm_receive(test_device, stream, 4, 0, begin_a_capture, NULL, NULL, &out), FVM_ERR_DEVICE, "captur");
  end_capture(stream);
  end_stream(stream);
}

typedef enum { BY_COPY, BY_KERNEL, FROM_PINNED, STAGED, BATCH, PENDING, WAYS } way;

static fvm_status read_by(way way, const uint32_t *words, const uint32_t *pinned, uint32_t *out) {
  const fvm_source sources[] = {{words, 4}, {words + 1, 4}};
  const fvm_read_options *copies = OPTIONS(.transport = FVM_TRANSPORT_COPY);
  fvm_pending *pending;
  switch (way) {
    case BY_COPY:
      return fvm_read_scalar(test_device, NULL, words, WORD, WORD, copies, out);
    case BY_KERNEL:
      return fvm_read_with(test_device, NULL, words, 4, OPTIONS(.transport = FVM_TRANSPORT_KERNEL), out);
    case FROM_PINNED:
      return fvm_read(test_device, NULL, pinned, 4, out);
    case STAGED:
      return fvm_read(test_device, NULL, words, 1024, out);
    case BATCH:
      return fvm_read_many(test_device, NULL, sources, 2, copies, (void *[]){out, out + 1});
    default:
      return fvm_read_start(test_device, NULL, sources, 2, copies, &pending);
  }
}

static uint64_t copies_and_kernels(void) {
  static const char *const names[] = {"cuMemcpyDtoHAsync", "cuMemcpyAsync", "cuLaunchKernelEx"};
  const char *failed = standin()->failed();
  uint64_t count = 0;
  for (size_t i = 0; i < COUNT(names); i++) count += standin()->calls(names[i]) - (failed && !strcmp(failed, names[i]));
  return count;
}

enum { FELL_BACK = 10, DID_NOT, NOT_REACHED };

static int read_with_failure(way way, uint64_t nth) {
  test_open_device();
  uint32_t out[256] = {UNTOUCHED, UNTOUCHED};
  const uint32_t *words = upload((uint32_t[256]){1, 2}, sizeof out), *pinned = new_word_in(PINNED_MEMORY, 1);
  CHECK_OK(fvm_prepare(test_device));
  const uint64_t before = copies_and_kernels();
  standin()->fail(NULL, nth, CUDA_ERROR_OUT_OF_MEMORY);
  const fvm_status status = read_by(way, words, pinned, out);
  if (!standin()->failed()) return NOT_REACHED;
  if (!fvm_can_fall_back(status)) return DID_NOT;
  CHECK_EQ(copies_and_kernels(), before);
  CHECK(out[0] == UNTOUCHED && out[1] == UNTOUCHED);
  return FELL_BACK;
}

TEST_WITH(ON_STANDIN | UNOPENED, whichever_driver_call_fails_a_read_that_falls_back_has_enqueued_nothing) {
  enum { MOST_CALLS = 40 };  // Later ones only repeat a query.
  setenv("FVM_WAIT", "block", 1);
  for (way way = 0; way < WAYS; way++) {
    int fell_back = 0, did_not = 0, outcome = 0;
    for (uint64_t nth = 1; nth <= MOST_CALLS && outcome != NOT_REACHED; nth++) {
      const pid_t child = fork();
      if (child == 0) _exit(read_with_failure(way, nth));
      int status;
      CHECK_EQ(waitpid(child, &status, 0), child);
      outcome = WIFEXITED(status) ? WEXITSTATUS(status) : 0;
      if (outcome < FELL_BACK) FAIL("way %d went wrong when its call %d failed", way, (int)nth);
      fell_back += outcome == FELL_BACK;
      did_not += outcome == DID_NOT;
    }
    CHECK(fell_back > 0 && did_not > 0);
  }
}
