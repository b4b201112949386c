// A green context may be current on only one thread at a time. The host's thread keeps it current here, so no worker
// and no other caller may.
#include "fixture.h"

static CUcontext green_context;
static fvm_tensor *shared;
static uint32_t *word;
static CUstream host_stream;

static CUgreenCtx push_green_context(void) {
  CUgreenCtx green = new_green_context(&green_context);
  GPU_CHECK(cu.CtxPushCurrent(green_context));
  return green;
}

typedef struct {
  const gpu_kernels *kernels;
  pthread_t host;
  uint32_t value;
} store_args;

static int32_t check_and_store(const fvm_op_call *call) {
  const store_args *args = call->args;
  CHECK_EQ(current_context() == green_context, pthread_equal(pthread_self(), args->host) != 0);
  return launch_store_word(args->kernels, call->native_stream, call->writes[0]->data, args->value, 100 * MICROSECOND);
}

static void *check_not_current(void *unused) {
  CHECK(current_context() != green_context);
  return unused;
}

#define CHECKING OPTIONS(.release_lock = check_not_current, .retake_lock = retake_nothing)

static void read_the_host_stream(void *unused) {
  (void)unused;
  CHECK_EQ(read_word(host_stream, word, CHECKING), 9);
}

static void read_the_tensor(void *expected) {
  uint32_t value = UNTOUCHED;
  CHECK_OK(fvm_tensor_item(shared, WORD, CHECKING, &value));
  CHECK_EQ(value, *(uint32_t *)expected);
  CHECK(!current_context());
}

TEST_WITH(ON_CUDA | ISOLATED | BOTH_STREAM_KINDS, only_the_thread_that_has_a_green_context_makes_it_current) {
  store_args args = {kernels(), pthread_self(), 0};
  word = new_word(0);
  const CUgreenCtx green = push_green_context();
  host_stream = new_stream();
  GPU_CHECK(launch_store_word(args.kernels, host_stream, word, 9, 5 * MILLISECOND));
  join(spawn(read_the_host_stream, NULL));

  fvm_vm *vm = new_vm();
  fvm_stream *stream = vm_stream(vm, test_device);
  fvm_tensor *vector = NULL;
  shared = new_scalar(stream);
  CHECK_OK(fvm_tensor_create(stream, WORD, 1, (int64_t[]){1024}, &vector));
  for (args.value = 1; args.value <= 20; args.value++) {
    CHECK_OK(fvm_submit(stream, &(fvm_op){sizeof(fvm_op), "store", check_and_store, .writes = &shared, .write_count = 1,
                                          .args = &args, .args_size = sizeof args}));
    CHECK_OK(fvm_tensor_fill(vector, &args.value, 4));
    join(spawn(read_the_tensor, &args.value));
    CHECK_OK(fvm_tensor_read(vector, 4096, NULL, scratch()));
    CHECK_EQ(((uint32_t *)scratch())[1023], args.value);
  }
  END_VM(vm, stream, shared, vector);
  end_stream(host_stream);
  GPU_CHECK(cu.CtxPopCurrent(NULL));
  GPU_CHECK(cu.GreenCtxDestroy(green));
}
