// Each of the header's limits can be reached, and one more is refused with a message that gives the limit.
#include "fixture.h"

#define TEXT_OF(number) #number
#define EXCEEDS(call, limit) CHECK_ERROR(call, FVM_ERR_INVALID_ARGUMENT, TEXT_OF(limit))

WORKER_TEST(dimensions) {
  int64_t shape[FVM_MAX_DIMS + 1], strides[FVM_MAX_DIMS + 1] = {1, [FVM_MAX_DIMS - 1] = 2};
  for (size_t i = 0; i < COUNT(shape); i++) shape[i] = strides[i] ? 2 : 1;
  fvm_tensor *base = new_range(stream, 0, 4), *deep = new_tensor(stream, U32, FVM_MAX_DIMS, shape), *out = NULL;
  CHECK_OK(fvm_tensor_copy(deep, new_view(base, FVM_MAX_DIMS, shape, strides, 0)));
  CHECK_WORDS(deep, 0, 2, 1, 3);
  EXCEEDS(fvm_tensor_create(stream, U32, FVM_MAX_DIMS + 1, shape, &out), FVM_MAX_DIMS);
  EXCEEDS(fvm_tensor_view(base, SIZE_MAX, shape, strides, 0, &out), FVM_MAX_DIMS);
}

static fvm_tensor *many[FVM_MAX_BATCH + 1];

static int32_t check_operands(const fvm_op_call *call) {
  for (int i = 0; i < FVM_MAX_OPERANDS; i++) {
    CHECK(call->reads[i]->data == fvm_tensor_describe(many[i])->data);
    CHECK(call->writes[i]->data == fvm_tensor_describe(many[i + 1])->data);
  }
  return fvm_op_fail(call, "it ran");
}

VM_TEST(operands) {
  fvm_stream *host = new_stream(CPU, FVM_STREAM_INLINE);
  for (int i = 0; i <= FVM_MAX_OPERANDS; i++) many[i] = new_tensor(host, U32, 0, NULL);
  CHECK_OK(fvm_submit(stream, OP(.run = check_operands, .reads = many, .read_count = FVM_MAX_OPERANDS,
                                 .writes = many + 1, .write_count = FVM_MAX_OPERANDS)));
  CHECK_ITEM_ERROR(many[FVM_MAX_OPERANDS], NULL, FVM_ERR_OP_FAILED, "it ran");
  EXCEEDS(fvm_submit(stream, OP(.run = do_nothing, .reads = many, .read_count = FVM_MAX_OPERANDS + 1)),
          FVM_MAX_OPERANDS);
  EXCEEDS(fvm_submit(stream, OP(.run = do_nothing, .writes = many, .write_count = FVM_MAX_OPERANDS + 1)),
          FVM_MAX_OPERANDS);
}

WORKER_TEST(arguments) {
  static char args[FVM_MAX_ARGS_SIZE + 1];
  CHECK_OK(fvm_submit(stream, OP(.run = do_nothing, .args = args, .args_size = FVM_MAX_ARGS_SIZE)));
  EXCEEDS(fvm_submit(stream, OP(.run = do_nothing, .args = args, .args_size = sizeof args)), FVM_MAX_ARGS_SIZE);
}

VM_TEST_WITH(ON_CPU, queue_capacity) {
  CHECK_WORD(new_word(new_stream_with(CPU, STREAM_OPTIONS(.queue_capacity = FVM_MAX_QUEUE)), 1), 1);
  EXCEEDS(fvm_stream_create(vm, CPU, STREAM_OPTIONS(.queue_capacity = FVM_MAX_QUEUE + 1), &(fvm_stream *){NULL}),
          FVM_MAX_QUEUE);
}

WORKER_TEST(batch_of_the_widest_type) {
  static double values[FVM_MAX_BATCH + 1][2];
  static void *outs[FVM_MAX_BATCH + 1];
  CHECK_OK(fvm_prepare_with(test_device, FVM_PREPARE_KERNEL_BATCHES));
  fvm_tensor *x = new_scalar(stream, DTYPE(COMPLEX, 128), (double[]){1, 2});
  for (int i = 0; i <= FVM_MAX_BATCH; i++) many[i] = x, outs[i] = values[i];
  CHECK_OK(fvm_tensor_item_many(many, NULL, FVM_MAX_BATCH, NULL, outs));
  for (int i = 0; i < FVM_MAX_BATCH; i++) CHECK(values[i][0] == 1 && values[i][1] == 2);
  EXCEEDS(fvm_tensor_item_many(many, NULL, FVM_MAX_BATCH + 1, NULL, outs), FVM_MAX_BATCH);
  EXCEEDS(fvm_tensor_item_start(many, NULL, FVM_MAX_BATCH + 1, NULL, &(fvm_pending *){NULL}), FVM_MAX_BATCH);
}

VM_TEST(a_long_name_or_message_is_cut) {
  char text[10000] = {0}, kept[FVM_MAX_NAME + 3] = {0};
  memset(text, 'n', sizeof text - 1);
  memset(kept, 'n', FVM_MAX_NAME);
  RUN(stream, .name = text, .failure = "oops");
  CHECK_ERROR(fvm_stream_synchronize(stream), FVM_ERR_OP_FAILED, kept);
  CHECK(!strstr(fvm_last_error(), strcat(kept, "n")));
  RUN(stream, .name = "not \xFF UTF-8", .failure = text);
  CHECK_ERROR(fvm_stream_synchronize(stream), FVM_ERR_OP_FAILED, kept);
  CHECK_MESSAGE("UTF-8");
}
