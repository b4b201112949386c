// Handles are released in any order, and those that outlive their VM say so.
#include "fixture.h"

WORKER_TEST(queued_ops_run_after_their_stream_is_released) {
  atomic_int runs = 0;
  gate *slow = new_gate();
  RUN(stream, .launch_gate = slow);
  RUN(stream, .runs = &runs);
  release(stream);
  open_gate(slow);
  AWAIT(runs == 1);
}

VM_TEST(a_tensor_keeps_its_stream_alive) {
  fvm_tensor *x = new_word(stream, 1);
  release(stream);
  CHECK_OK(fvm_tensor_fill(x, &(uint32_t){2}, 4));
  CHECK_WORD(x, 2);
}

ASYNC_TEST(a_write_is_waited_for_after_its_stream_is_released) {
  fvm_stream *writer = new_stream(test_device, test_stream_flags);
  fvm_tensor *x = new_word(stream, 1), *y = new_word(stream, 0);
  gate *slow = new_gate();
  RUN(writer, .out = x, .plus = 2, .gate = slow);
  release(writer);
  RUN(stream, .out = y, .a = x);
  CHECK_BLOCKED(x);
  open_gate(slow);
  CHECK_WORD(x, 2);
  CHECK_WORD(y, 2);
}

ASYNC_TEST(destroy_finishes_the_queued_work) {
  uint32_t *word = new_pinned_memory(&(uint32_t){0}, 4);
  fvm_tensor *x = wrap_scalar(stream, word, U32);
  fvm_stream *other = new_stream(test_device, test_stream_flags);
  gate *slow = new_gate();
  RUN(stream, .gate = slow);
  for (int i = 0; i < 20; i++) RUN(i % 2 ? other : stream, .out = x, .a = x, .plus = 1);
  release(other);
  open_soon(slow);
  CHECK_OK(destroy_vm());
  CHECK_EQ(*word, 20);
}

VM_TEST(handles_that_outlive_their_vm_are_closed) {
  fvm_tensor *x = new_word(stream, 1), *out = NULL;
  fvm_pending *pending = NULL;
  uint32_t word = 0;
  CHECK_OK(destroy_vm());
#define CHECK_CLOSED(call) CHECK_ERROR(call, FVM_ERR_CLOSED, "destroyed")
  CHECK_CLOSED(fvm_submit(stream, OP(.run = do_nothing)));
  CHECK_CLOSED(fvm_stream_flush(stream));
  CHECK_CLOSED(fvm_stream_synchronize(stream));
  CHECK_CLOSED(fvm_stream_native(stream, &(void *){NULL}));
  CHECK_CLOSED(fvm_tensor_create(stream, U32, 0, NULL, &out));
  CHECK_CLOSED(fvm_tensor_view(x, 0, NULL, NULL, 0, &out));
  CHECK_CLOSED(fvm_tensor_write(x, &word, 4));
  CHECK_CLOSED(fvm_tensor_fill(x, &word, 4));
  CHECK_CLOSED(fvm_tensor_copy(x, x));
  CHECK_CLOSED(fvm_tensor_item(x, U32, NULL, &word));
  CHECK_CLOSED(fvm_tensor_read(x, 4, NULL, &word));
  CHECK_CLOSED(fvm_tensor_item_many(&x, NULL, 1, NULL, OUTS(&word)));
  CHECK_CLOSED(fvm_tensor_item_start(&x, NULL, 1, NULL, &pending));
  CHECK(!out && !pending && word == 0);
  CHECK_EQ(fvm_tensor_describe(x)->dtype.bits, 32);
}

static fvm_tensor *shared;
static atomic_int rounds;

static void use_until_closed(int index) {
  if (index == 0) {
    AWAIT(rounds > 20);
    CHECK_OK(destroy_vm());
    return;
  }
  fvm_status status = FVM_OK;
  for (uint32_t word; status == FVM_OK; rounds++) {
    status = index % 2 ? TRY_RUN(stream, .out = shared, .a = shared, .plus = 1) : FVM_OK;
    if (status == FVM_OK) status = fvm_tensor_item(shared, U32, NULL, &word);
  }
  CHECK_ERROR(status, FVM_ERR_CLOSED, "");
}

VM_TEST(a_vm_is_destroyed_under_threads_that_use_its_handles) {
  for (int i = 0; i < 10; i++) {
    restart_vm(NULL);
    shared = new_word(stream, 0);
    rounds = 0;
    in_parallel(4, use_until_closed);
  }
}

TEST(releasing_null_does_nothing) {
  fvm_tensor_release(NULL);
  fvm_stream_release(NULL);
  fvm_pending_release(NULL);
  CHECK_OK(fvm_vm_destroy(NULL));
}

static void live_briefly(void) {
  fvm_stream *brief = new_stream(test_device, test_stream_flags);
  fvm_tensor *x = new_word(brief, 1);
  RUN(brief, .out = x, .a = x, .plus = 1);
  CHECK_WORD(x, 2);
  release(brief), release(x);
}

// The stand-in has a thread for each native stream, so this counts those too.
VM_TEST_WITH(ON_CPU | ON_STANDIN | ISOLATED | BOTH_STREAM_KINDS, a_stream_that_nothing_uses_gives_its_threads_back) {
  int threads = thread_count();
  for (int i = 0; i < 40; i++) live_briefly();
  while (thread_count() > threads + 4) {
    CHECK_OK(fvm_stream_synchronize(stream));
    sleep_for(MILLISECOND);
  }
}

VM_TEST_WITH(ON_STANDIN | ISOLATED | BOTH_STREAM_KINDS, a_vm_leaves_nothing_in_the_driver) {
  standin_stats after[2];
  for (int round = 0; round < 2; round++) {
    for (int i = 0; i < 10; i++) {
      restart_vm(NULL);
      live_briefly();
      release(stream);
    }
    CHECK_OK(destroy_vm());
    GPU_CHECK(cu.CtxSynchronize());
    after[round] = standin()->stats();
  }
  CHECK_EQ(after[1].pooled_bytes, 0);
  CHECK_LE(after[1].device_bytes, after[0].device_bytes + 4 * 16);
  CHECK_EQ(after[1].pinned_bytes, after[0].pinned_bytes);
  CHECK_LE(after[1].streams, after[0].streams + 2);
  CHECK_LE(after[1].events, after[0].events + 4);
}

// The tensor cannot be freed when it is released, and the stream that it was allocated on is gone when it can.
VM_TEST_WITH(ON_STANDIN | ISOLATED, a_tensor_is_freed_after_the_host_has_destroyed_its_adopted_stream) {
  for (int captures = 0; captures < 2; captures++) {
    CUstream native = NULL;
    CUgraph graph = NULL;
    GPU_CHECK(cu.StreamCreate(&native, CU_STREAM_NON_BLOCKING));
    restart_vm(NULL);
    fvm_stream *adopted =
        new_stream_with(test_device, STREAM_OPTIONS(.flags = FVM_STREAM_ADOPT, .native_stream = native));
    fvm_tensor *x = ready_word(adopted, 1);
    release(adopted);
    if (captures) {
      GPU_CHECK(cu.StreamBeginCapture(native, CU_STREAM_CAPTURE_MODE_RELAXED));
      release(x);
      GPU_CHECK(cu.StreamEndCapture(native, &graph));
      GPU_CHECK(cu.GraphDestroy(graph));
    } else {
      RUN(stream, .reads = x, .gate = new_gate());
      release(x);
    }
    GPU_CHECK(cu.StreamDestroy(native));
    open_all_gates();
    CHECK_OK(destroy_vm());
    GPU_CHECK(cu.CtxSynchronize());
    CHECK_EQ(standin()->stats().device_bytes, 0);
  }
}
