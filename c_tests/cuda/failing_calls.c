// Fails each driver call of a scenario in turn. Whichever call fails, fvm gives no wrong value and works again
// afterwards. It reports the failure and leaks nothing, with these exceptions:
//
// - A failure in clean-up is silent, since the result is already right or nobody is left to tell. Clean-up is putting
//   back the thread's context or capture mode, and freeing or destroying something, which then leaks.
//   Entering a context counts as clean-up from the strided read on, since that read frees its temporary.
// - So is the failure of a call that fvm can do without. Two ask whether an earlier context has gone, and fvm then
//   makes sure in another way. A worker also enters its context ahead of its ops, each of which enters it again.
#include <stdio.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "fixture.h"

#define CALL_NAME(name, suffix, parameters) "cu" #name,
static const char *const call_names[] = {DRIVER_FUNCTIONS(CALL_NAME)};

// fvm makes these before it enqueues anything, and so before it frees anything too.
static const char entering_calls[] =
    "cuCtxGetCurrent cuCtxPushCurrent cuStreamIsCapturing cuCtxGetId cuThreadExchangeStreamCaptureMode ";
// These hand on the scalars of a stream that has been released.
static const char closing_calls[] = "cuEventCreate cuEventRecord ";

// Where the scenario is. In the last two, fvm frees tensors: a strided read's temporary, and then the scenario's own.
typedef enum { AT_LEVEL_ONE, USING_A_VM, READING_A_VIEW, RELEASING } stage;
static _Atomic stage current_stage;

static struct {
  stage during;
  bool as_a_worker_started, was_relaxed;
} failure;

enum { WORDS = 256, BATCH = 4, LARGE = (1 << 20) + 4 };

static struct {
  uint32_t expected[WORDS], *words, *pinned, *large;
  CUstream native;
} host;

// What one run of the scenario holds.
typedef struct {
  fvm_pending *pending;
  fvm_vm *vm;
  fvm_stream *first, *second, *other_device;
  fvm_tensor *vector, *wrapped, *remote, *scalar, *column, *narrow[2];
} handles;

#define STEP(call)                       \
  do {                                   \
    const fvm_status status = (call);    \
    if (status != FVM_OK) return status; \
  } while (0)

static int32_t produce_nothing(void *dst, void *stream, void *context) { return !dst || !stream || context; }

static fvm_status read_at_level_one(handles *held) {
  uint32_t out[WORDS] = {0};
  fvm_source sources[BATCH];
  void *outs[BATCH];
  for (size_t i = 0; i < BATCH; i++) {
    sources[i] = (fvm_source){host.words + 10 + i, 4};
    outs[i] = out + i;
  }
  STEP(fvm_read(test_device, NULL, host.words + 1, 4, out));
  CHECK_EQ(out[0], host.expected[1]);
  STEP(fvm_read_with(test_device, host.native, host.pinned, 4, OPTIONS(.route = FVM_ROUTE_SYNC), out));
  CHECK_EQ(out[0], *host.pinned);
  STEP(fvm_read(test_device, host.native, host.words, sizeof out, out));
  CHECK(!memcmp(out, host.expected, sizeof out));
  STEP(fvm_read_many(test_device, host.native, sources, BATCH, NULL, outs));
  CHECK(!memcmp(out, host.expected + 10, 4 * BATCH));

  STEP(fvm_receive(test_device, host.native, 0, 0, produce_nothing, NULL, NULL, NULL));
  STEP(fvm_read(test_device, host.native, host.large, LARGE, scratch()));
  STEP(fvm_read_with(test_device, host.native, host.large, LARGE, OPTIONS(.timeout_ns = SECOND), scratch()));

  STEP(fvm_prepare_with(test_device, FVM_PREPARE_KERNEL_BATCHES));
  memset(out, 0, sizeof out);
  STEP(fvm_read_start(test_device, host.native, sources, BATCH, NULL, &held->pending));
  STEP(fvm_pending_wait(held->pending, NULL, outs));
  CHECK(!memcmp(out, host.expected + 10, 4 * BATCH));
  return FVM_OK;
}

static fvm_status use_a_vm(handles *held) {
  const fvm_stream_options options = {sizeof options, .flags = FVM_STREAM_INLINE};
  const fvm_stream_options adopted = {sizeof options, .flags = FVM_STREAM_ADOPT, .native_stream = host.native};
  uint32_t out[WORDS] = {0};
  current_stage = USING_A_VM;
  STEP(fvm_vm_create(NULL, &held->vm));
  STEP(fvm_stream_create(held->vm, test_device, NULL, &held->first));
  STEP(fvm_stream_create(held->vm, test_device, &adopted, &held->second));
  STEP(fvm_stream_create(held->vm, (fvm_device){FVM_DEVICE_CUDA, 1}, &options, &held->other_device));

  STEP(fvm_tensor_wrap(held->second, host.words + 2, WORD, 0, NULL, NULL, NULL, NULL, &held->wrapped));
  STEP(fvm_tensor_create(held->other_device, WORD, 0, NULL, &held->remote));
  STEP(fvm_tensor_create(held->first, WORD, 1, (int64_t[]){WORDS}, &held->vector));
  STEP(fvm_tensor_view(held->vector, 0, NULL, NULL, 0, &held->scalar));
  STEP(fvm_tensor_view(held->vector, 1, (int64_t[]){2}, (int64_t[]){2}, 0, &held->column));
  STEP(fvm_tensor_write(held->vector, host.expected, sizeof host.expected));
  STEP(fvm_tensor_fill(held->column, &(uint32_t){7}, 4));
  STEP(fvm_tensor_copy(held->scalar, held->wrapped));
  STEP(fvm_tensor_copy(held->remote, held->scalar));
  STEP(fvm_tensor_copy(held->scalar, held->remote));
  for (uint8_t i = 0; i < 2; i++) {
    STEP(fvm_tensor_create(held->first, (fvm_dtype){FVM_DTYPE_UINT, 8 << i, 1}, 0, NULL, &held->narrow[i]));
    STEP(fvm_tensor_fill(held->narrow[i], &(uint16_t){9}, 1 + i));
  }
  STEP(fvm_stream_flush(held->first));

  STEP(fvm_tensor_item(held->scalar, WORD, NULL, out));
  CHECK_EQ(out[0], host.expected[2]);
  STEP(fvm_tensor_item_many(held->narrow, (fvm_dtype[]){WORD, WORD}, 2, NULL, (void *[]){out, out + 1}));
  CHECK(out[0] == 9 && out[1] == 9);
  current_stage = READING_A_VIEW;
  STEP(fvm_tensor_read(held->column, 8, NULL, out));
  current_stage = USING_A_VM;
  CHECK(out[0] == host.expected[2] && out[1] == 7);
  STEP(fvm_stream_synchronize(held->first));
  STEP(fvm_stream_synchronize(held->second));
  return fvm_stream_synchronize(held->other_device);
}

typedef struct {
  fvm_status status;      // The first error.
  uint64_t side_streams;  // The context keeps the one that fvm_read makes.
} outcome;

static outcome run_scenario(void) {
  handles held = {0};
  const uint64_t streams_before = standin()->stats().streams;
  fvm_status status = read_at_level_one(&held);
  const uint64_t side_streams = standin()->stats().streams - streams_before;
  CHECK_LE(side_streams, 1);
  if (status == FVM_OK) status = use_a_vm(&held);
  if (status != FVM_OK) {
    CHECK(status == FVM_ERR_DEVICE || status == FVM_ERR_NO_DEVICE || status == FVM_ERR_OP_FAILED);
    CHECK_MESSAGE("CUDA_ERROR_UNKNOWN");
    CHECK_EQ(fvm_last_native_error(), CUDA_ERROR_UNKNOWN);
  }

  current_stage = RELEASING;
  fvm_tensor *tensors[] = {held.vector, held.wrapped,   held.remote,   held.scalar,
                           held.column, held.narrow[0], held.narrow[1]};
  fvm_stream *streams[] = {held.first, held.second, held.other_device};
  fvm_pending_release(held.pending);
  for (size_t i = 0; i < COUNT(tensors); i++) fvm_tensor_release(tensors[i]);
  for (size_t i = 0; i < COUNT(streams); i++) fvm_stream_release(streams[i]);
  const fvm_status end = held.vm ? fvm_vm_destroy(held.vm) : FVM_OK;
  return (outcome){status == FVM_OK ? end : status, side_streams};
}

static bool is_among(const char *calls, const char *call) {
  const char *found = strstr(calls, call);
  return found && found[strlen(call)] == ' ';
}

static void note_failure(void *unused) {
  int mode = CU_STREAM_CAPTURE_MODE_RELAXED;
  (void)unused;
  GPU_CHECK(cu.ThreadExchangeStreamCaptureMode(&mode));
  failure.was_relaxed = mode == CU_STREAM_CAPTURE_MODE_RELAXED;
  GPU_CHECK(cu.ThreadExchangeStreamCaptureMode(&mode));
  failure.during = current_stage;
  failure.as_a_worker_started = syscall(SYS_gettid) != getpid() && current_context() == NULL;
}

static bool was_clean_up(const char *call, uint64_t leaks) {
  if (is_among("cuCtxPopCurrent cuMemFreeAsync cuStreamDestroy ", call)) return true;
  if (is_among("cuThreadExchangeStreamCaptureMode ", call) && failure.was_relaxed) return true;
  // Without a VM, only the leak shows that the call was on the way to a free.
  if (is_among(entering_calls, call)) return leaks == 1 || failure.during >= READING_A_VIEW;
  return is_among(closing_calls, call) && failure.during == RELEASING;
}

static bool was_dispensable(const char *call) {
  // If the primary context does not answer, fvm retains it once more than it does for the scenario's two devices.
  if (is_among("cuCtxGetId ", call) && standin()->calls("cuDevicePrimaryCtxRetain") > 1 + 2) return true;
  if (is_among("cuPointerGetAttribute ", call)) return failure.during == USING_A_VM;  // A second context has come.
  return is_among(entering_calls, call) && failure.as_a_worker_started;
}

// Returns whether the scenario made that many such calls.
static bool run_with_failure(const char *call, uint64_t nth) {
  test_open_device();
  for (uint32_t i = 0; i < WORDS; i++) host.expected[i] = 1000 + i;
  host.words = upload(host.expected, sizeof host.expected);
  GPU_CHECK(cu.MemAlloc((void **)&host.large, LARGE));
  host.pinned = new_word_in(PINNED_MEMORY, 5);
  host.native = new_stream();
  GPU_CHECK(cu.CtxSetCurrent(NULL));  // So that fvm has to find a context and push it.
  const standin_stats before = standin()->stats();

  standin()->fail(call, nth, CUDA_ERROR_UNKNOWN);
  standin()->while_failing(note_failure, NULL);
  const outcome run = run_scenario();
  const bool failed = standin()->failed() != NULL;
  standin()->fail(NULL, 0, CUDA_SUCCESS);
  if (!failed) {
    CHECK_OK(run.status);
    return false;
  }

  const standin_stats after = standin()->stats();
  const uint64_t leaks =
      after.streams - before.streams - run.side_streams + (after.pooled_bytes != before.pooled_bytes);
  if (run.status == FVM_OK) {
    CHECK(was_clean_up(call, leaks) || was_dispensable(call));
    CHECK_LE(leaks, 1);
  } else {
    CHECK_EQ(leaks, 0);
    CHECK(current_context() == NULL);
  }
  CHECK_OK(run_scenario().status);
  CHECK_EQ(counters().pinned_bytes, standin()->stats().pinned_bytes - before.pinned_bytes);
  return true;
}

// A process for each failure, so that fvm's first use of the driver is among them.
TEST_WITH(ON_STANDIN | UNOPENED, each_driver_call_fails_in_turn) {
  enum { NOT_REACHED = 3 };
  int tried = 0, wrong = 0;
  setenv("FVM_WAIT", "block", 1);  // Spinning would add many more of the same queries.
  alarm(0);                        // Each child has a limit of its own.
  for (size_t c = 0; c < COUNT(call_names); c++) {
    // Events are made by the hundred.
    for (uint64_t nth = 1;; nth += strcmp(call_names[c], "cuEventCreate") ? 1 : 255) {
      const pid_t child = fork();
      if (child == 0) {
        alarm(10);
        exit(run_with_failure(call_names[c], nth) ? EXIT_SUCCESS : NOT_REACHED);
      }
      int status;
      CHECK_EQ(waitpid(child, &status, 0), child);
      if (WIFEXITED(status) && WEXITSTATUS(status) == NOT_REACHED) break;
      tried++;
      if (status == 0) continue;
      printf("  ...when %s failed on its call %d (wait status %d)\n", call_names[c], (int)nth, status);
      CHECK_LE(++wrong, 50);
    }
  }
  printf("failed %d calls in turn\n", tried);
  CHECK_GE(tried, 100);
  CHECK_EQ(wrong, 0);
}
