// Importing DLPack tensors.
#include "dl_structs.h"
#include "fixture.h"

static const uint32_t six[] = {0, 1, 2, 3, 4, 5};
static const int64_t two_by_three[] = {2, 3};
static int deletions;

static void delete_legacy(legacy *self) { ++*(int *)self->manager; }
static void delete_versioned(versioned *self) { ++*(int *)self->manager; }

// Static, since a tensor that a case leaves behind is deleted after the case has returned.
static versioned *export_as(void *data, int32_t device_type) {
  static versioned exported[128];
  static size_t count;
  CHECK(count < COUNT(exported));
  deletions = 0;
  exported[count] = (versioned){
      1, 0, &deletions, delete_versioned, 0, {data, device_type, 0, 2, FVM_DTYPE_UINT, 32, 1, two_by_three, NULL, 0}};
  return &exported[count++];
}

static versioned *export_six(void) { return export_as(new_memory(six, sizeof six), test_device.type); }

static fvm_tensor *import_to(fvm_stream *owner, versioned *source) {
  fvm_tensor *imported = NULL;
  CHECK_OK(fvm_tensor_from_dlpack(owner, source, &imported));
  return keep(imported);
}

VM_TEST(an_import_shares_the_memory_and_deletes_its_source_once) {
  versioned *source = export_six();
  source->minor = 99;
  fvm_tensor *x = import_to(stream, source);
  CHECK(fvm_tensor_describe(x)->data == source->tensor.data && fvm_tensor_describe(x)->strides[0] == 3);
  RUN(stream, .out = x, .a = x, .plus = 10);
  CHECK_WORDS(x, 10, 11, 12, 13, 14, 15);
  CHECK_EQ(deletions, 0);
  release(x);
  CHECK_OK(destroy_vm());
  CHECK_EQ(deletions, 1);
}

VM_TEST(the_legacy_struct_is_imported_too) {
  legacy source = {export_six()->tensor, &deletions, delete_legacy};
  fvm_tensor *x = NULL;
  CHECK_OK(fvm_tensor_from_dlpack_legacy(stream, &source, &x));
  CHECK_OK(fvm_tensor_fill(x, &(uint32_t){7}, 4));
  CHECK_WORDS(x, 7, 7, 7, 7, 7, 7);
  fvm_tensor_release(x);
  CHECK_OK(destroy_vm());
  CHECK_EQ(deletions, 1);
}

WORKER_TEST(a_byte_offset_and_negative_strides_are_followed) {
  versioned *source = export_six();
  source->tensor.strides = DIMS(-1, -2);
  source->tensor.byte_offset = 20;
  fvm_tensor *x = import_to(stream, source);
  CHECK_EQ(fvm_tensor_describe(x)->byte_offset, 0);
  CHECK_WORDS(x, 5, 3, 1, 4, 2, 0);
}

// CuPy divides the stride in bytes by the element's size as if it were unsigned.
WORKER_TEST(cupys_negative_strides_are_understood) {
  versioned *source = export_six();
  source->tensor.strides = DIMS((uint64_t)-12 / 4, 1);
  source->tensor.byte_offset = 12;
  CHECK_WORDS(import_to(stream, source), 3, 4, 5, 0, 1, 2);
}

WORKER_TEST(a_scalar_or_an_empty_tensor_may_have_null_fields) {
  versioned *scalar = export_six(), *empty = export_as(NULL, test_device.type);
  scalar->deleter = NULL;
  scalar->tensor.ndim = 0;
  scalar->tensor.shape = NULL;
  scalar->tensor.byte_offset = 8;
  CHECK_WORD(import_to(stream, scalar), 2);
  empty->tensor.shape = DIMS(0, 3);
  CHECK_OK(fvm_tensor_read(import_to(stream, empty), 0, NULL, NULL));
}

WORKER_TEST(a_read_only_tensor_and_its_views_refuse_writes) {
  versioned *source = export_six();
  source->flags = DL_READ_ONLY;
  fvm_tensor *x = import_to(stream, source), *copy = new_tensor(stream, U32, 2, two_by_three);
  CHECK_ERROR(fvm_tensor_write(x, six, sizeof six), FVM_ERR_INVALID_ARGUMENT, "read-only");
  CHECK_ERROR(fvm_tensor_fill(new_element(x, 1), six, 4), FVM_ERR_INVALID_ARGUMENT, "read-only");
  CHECK_ERROR(fvm_tensor_copy(x, copy), FVM_ERR_INVALID_ARGUMENT, "read-only");
  CHECK_ERROR(TRY_RUN(stream, .out = x), FVM_ERR_INVALID_ARGUMENT, "read-only");
  RUN(stream, .out = copy, .a = x, .plus = 1);
  CHECK_WORDS(copy, 1, 2, 3, 4, 5, 6);
  CHECK_WORDS(new_view(x, 1, DIMS(2), DIMS(5), 0), 0, 5);
}

#define CHECK_REFUSED(change, text)                                                       \
  do {                                                                                    \
    versioned source = *good;                                                             \
    fvm_tensor *out = NULL;                                                               \
    source.change;                                                                        \
    fvm_status status = fvm_tensor_from_dlpack(stream, &source, &out);                    \
    CHECK(!out && (status == FVM_ERR_INVALID_ARGUMENT || status == FVM_ERR_UNSUPPORTED)); \
    CHECK_MESSAGE(text);                                                                  \
  } while (0)

WORKER_TEST(a_source_that_is_refused_stays_the_callers) {
  versioned *good = export_six();
  CHECK_REFUSED(major = 2, "2");
  CHECK_REFUSED(tensor.device_type = DL_OPENCL, "4");
  CHECK_REFUSED(tensor.device_type = test_backend == ON_CPU ? DL_CUDA : DL_CPU, "stream");
  if (test_backend != ON_CPU) CHECK_REFUSED(tensor.device_id = 1, "1");
  CHECK_REFUSED(tensor.lanes = 4, "4");
  CHECK_REFUSED(tensor.ndim = -1, "-1");
  CHECK_REFUSED(tensor.ndim = FVM_MAX_DIMS + 1, "65");
  CHECK_REFUSED(tensor.shape = NULL, "shape");
  CHECK_REFUSED(tensor.shape = DIMS(2, -3), "-3");
  CHECK_REFUSED(tensor.data = NULL, "null");
  CHECK_OK(destroy_vm());
  CHECK_EQ(deletions, 0);
}

VM_TEST_WITH(ON_CUDA | BOTH_STREAM_KINDS, pinned_and_managed_memory_are_imported) {
  void *pinned = new_pinned_memory(six, sizeof six), *managed = NULL;
  GPU_CHECK(cu.MemAllocManaged(&managed, sizeof six, CU_MEM_ATTACH_GLOBAL));
  memcpy(managed, six, sizeof six);
  CHECK_WORDS(import_to(new_stream(CPU, 0), export_as(pinned, DL_CUDA_HOST)), 0, 1, 2, 3, 4, 5);
  fvm_tensor *x = import_to(stream, export_as(pinned, DL_CUDA_HOST)),
             *y = import_to(stream, export_as(managed, DL_CUDA_MANAGED));
  RUN(stream, .out = x, .a = x, .b = y);
  RUN(stream, .out = y, .a = x, .plus = 1);
  CHECK_WORDS(x, 0, 2, 4, 6, 8, 10);
  CHECK_WORD(new_element(y, 5), 11);
  CHECK_OK(destroy_vm());
  GPU_CHECK(cu.MemFree(managed));
}

// What a producer does when it is given the consumer's stream.
VM_TEST_WITH(ON_CUDA | BOTH_STREAM_KINDS, an_import_is_ordered_behind_the_producers_event) {
  versioned *source = export_six();
  CUstream producer = new_native_stream();
  CUevent produced = NULL;
  gate *slow = new_gate();
  hold(producer, slow);
  GPU_CHECK(launch_store_word(current_kernels(), producer, source->tensor.data, 9, 0));
  GPU_CHECK(cu.EventCreate(&produced, CU_EVENT_DISABLE_TIMING));
  GPU_CHECK(cu.EventRecord(produced, producer));
  GPU_CHECK(cu.StreamWaitEvent(native_of(stream), produced, 0));
  GPU_CHECK(cu.EventDestroy(produced));
  fvm_tensor *first = new_element(import_to(stream, source), 0);
  CHECK_BLOCKED(first);
  open_gate(slow);
  CHECK_WORD(first, 9);
}
