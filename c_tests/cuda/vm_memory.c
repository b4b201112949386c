// The VM's memory on a device: allocated and freed in stream order, wrapped, and imported by DLPack.
#include "fixture.h"

// One element is among the stream's own scalars, and more are in the driver's pool. Gives a view of the first.
static fvm_tensor *first_of(fvm_stream *stream, int64_t length) {
  fvm_tensor *all, *first;
  CHECK_OK(fvm_tensor_create(stream, WORD, 1, &length, &all));
  CHECK_OK(fvm_tensor_view(all, 0, NULL, NULL, 0, &first));
  fvm_tensor_release(all);
  return first;
}

static void *address(const fvm_tensor *tensor) { return fvm_tensor_describe(tensor)->data; }

TEST_WITH(ON_CUDA | BOTH_STREAM_KINDS, allocating_and_releasing_never_wait_for_the_stream) {
  fvm_vm *vm = new_vm();
  fvm_stream *stream = vm_stream(vm, test_device);
  fvm_tensor *last = new_scalar(stream);
  CHECK_OK(submit_store(stream, last, 0, 0));
  gate closed = submit_gate(stream);
  for (int i = 0; i < 40; i++) {
    fvm_tensor *next = first_of(stream, 1 + i % 2);
    CHECK_OK(submit_add(stream, next, last, 1));
    fvm_tensor_release(last);
    last = next;
  }
  CHECK_OK(fvm_stream_flush(stream));
  open_gate(closed);
  CHECK_EQ(item(last), 40);
  END_VM(vm, stream, last);
}

TEST_WITH(ON_CUDA | BOTH_STREAM_KINDS, memory_is_not_freed_while_another_stream_has_yet_to_use_it) {
  for (int64_t length = 1; length <= 2; length++) {
    fvm_vm *vm = new_vm();
    fvm_stream *owner = vm_stream(vm, test_device), *user = vm_stream(vm, test_device);
    fvm_tensor *term = first_of(owner, length), *sum = new_scalar(user);
    CHECK_OK(submit_store(owner, term, 1, 0));
    gate closed = submit_gate(user);
    CHECK_OK(submit_add(user, sum, term, 1));
    CHECK_OK(fvm_stream_flush(user));
    fvm_tensor_release(term);

    // It would get the same address.
    fvm_tensor *successor = first_of(owner, length);
    CHECK_OK(submit_store(owner, successor, 100, 0));
    CHECK_OK(fvm_stream_flush(owner));
    sleep_for(5 * MILLISECOND);
    open_gate(closed);
    CHECK_EQ(item(sum), 2);
    fvm_stream_release(user);
    END_VM(vm, owner, sum, successor);
  }
}

TEST_WITH(ON_CUDA | BOTH_STREAM_KINDS, a_scalar_that_its_stream_has_yet_to_use_is_reused_there_alone) {
  fvm_vm *vm = new_vm();
  fvm_stream *owner = vm_stream(vm, test_device), *other = vm_stream(vm, test_device);
  fvm_tensor *released = new_scalar(owner);
  const void *freed = address(released);
  gate closed = submit_gate(owner);
  CHECK_OK(submit_store(owner, released, 1, 0));
  CHECK_OK(fvm_stream_flush(owner));
  fvm_tensor_release(released);

  fvm_tensor *elsewhere = new_scalar(other), *successor = new_scalar(owner);
  CHECK(address(elsewhere) != freed);
  CHECK(address(successor) == freed);
  CHECK_OK(submit_store(other, successor, 2, 0));
  open_gate(closed);
  CHECK_OK(fvm_stream_synchronize(owner));
  CHECK_EQ(item(successor), 2);
  fvm_stream_release(other);
  END_VM(vm, owner, elsewhere, successor);
}

// Makes a stream and a scalar, and releases both while a gate of the host's own is on that stream.
static gate release_a_busy_stream(fvm_vm *vm, const void **scalar_address) {
  fvm_stream *brief = vm_stream(vm, test_device);
  fvm_tensor *scalar = new_scalar(brief);
  *scalar_address = address(scalar);
  void *native;
  CHECK_OK(fvm_stream_native(brief, &native));
  CHECK_OK(fvm_stream_synchronize(brief));
  gate closed = close_gate(native);
  fvm_tensor_release(scalar);
  fvm_stream_release(brief);
  return closed;
}

TEST_WITH(ON_CUDA, a_scalar_is_not_reused_while_the_hosts_own_work_is_on_its_released_stream) {
  fvm_vm *vm = new_vm();
  fvm_stream *other = vm_stream(vm, test_device);
  const void *freed;
  gate closed = release_a_busy_stream(vm, &freed);
  fvm_tensor *next = new_scalar(other);
  CHECK(address(next) != freed);
  open_gate(closed);
  END_VM(vm, other, next);
}

TEST_WITH(ON_STANDIN | ISOLATED, the_scalars_of_a_stream_that_was_busy_when_it_ended_are_reused) {
  fvm_vm *vm = new_vm();
  for (int round = 0; round < 5; round++) {
    open_gate(release_a_busy_stream(vm, &(const void *){NULL}));
    GPU_CHECK(cu.CtxSynchronize());
  }
  CHECK_EQ(standin()->stats().device_bytes, 16);
  CHECK_OK(fvm_vm_destroy(vm));
}

TEST_WITH(ON_STANDIN | ISOLATED, a_scalar_comes_from_the_pool_if_only_that_has_memory) {
  fvm_vm *vm = new_vm();
  fvm_stream *stream = vm_stream(vm, test_device);
  standin()->fail("cuMemAlloc", 1, CUDA_ERROR_OUT_OF_MEMORY);
  fvm_tensor *tensor = new_scalar(stream);
  CHECK_EQ(standin()->stats().pooled_bytes, 4);
  END_VM(vm, stream, tensor);
}

TEST_WITH(ON_CUDA | ISOLATED, scalars_beyond_those_that_a_context_keeps_come_from_the_pool) {
  enum { KEPT = 2048, MORE = 100 };
  static fvm_tensor *tensors[KEPT + MORE];
  fvm_vm *vm = new_vm();
  fvm_stream *stream = vm_stream(vm, test_device);
  for (uint32_t i = 0; i < COUNT(tensors); i++) CHECK_OK(submit_store(stream, tensors[i] = new_scalar(stream), i, 0));
  for (uint32_t i = 0; i < COUNT(tensors); i++) CHECK_EQ(item(tensors[i]), i);
  if (standin()) CHECK_EQ(standin()->stats().pooled_bytes, MORE * 4);
  end_vm(vm, stream, tensors, COUNT(tensors));
  if (standin()) CHECK_EQ(standin()->stats().pooled_bytes, 0);
}

TEST_WITH(ON_CUDA | BOTH_STREAM_KINDS, another_stream_waits_for_a_tensors_allocation) {
  fvm_vm *vm = new_vm();
  fvm_stream *owner = vm_stream(vm, test_device), *user = vm_stream(vm, test_device);
  gate closed = submit_gate(owner);
  CHECK_OK(fvm_stream_flush(owner));
  fvm_tensor *tensor = new_scalar(owner);
  uint32_t out;
  CHECK_OK(submit_store(user, tensor, 1, 0));
  CHECK_ERROR(fvm_tensor_item(tensor, WORD, SOON, &out), FVM_ERR_TIMEOUT, "");
  open_gate(closed);
  CHECK_EQ(item(tensor), 1);
  fvm_stream_release(user);
  END_VM(vm, owner, tensor);
}

TEST_WITH(ON_STANDIN | ISOLATED | BOTH_STREAM_KINDS, device_memory_and_streams_are_given_back) {
  fvm_vm *vm = new_vm();
  fvm_stream *stream = vm_stream(vm, test_device);
  fvm_tensor *survivor = new_scalar(stream);
  for (uint32_t round = 0; round < 100; round++) {
    fvm_stream *brief = vm_stream(vm, test_device);
    fvm_tensor *tensor;
    CHECK_OK(fvm_tensor_create(round % 2 ? brief : stream, WORD, 1, (int64_t[]){1024}, &tensor));
    CHECK_OK(submit_store(brief, tensor, round, 0));
    CHECK_OK(submit_add(stream, survivor, tensor, 0));
    fvm_tensor_release(tensor);
    fvm_stream_release(brief);
    CHECK_OK(fvm_stream_synchronize(stream));
  }
  CHECK_LE(standin()->stats().device_bytes, 25 * 4096);
  CHECK_LE(standin()->stats().streams, 25);
  CHECK_EQ(item(survivor), 99);

  CHECK_OK(fvm_vm_destroy(vm));
  fvm_tensor_release(survivor);
  fvm_stream_release(stream);
  CHECK_EQ(standin()->stats().pooled_bytes, 0);
  CHECK_EQ(standin()->stats().device_bytes, 16);  // The context keeps the one scalar.
  CHECK_EQ(standin()->stats().streams, 0);
}

TEST_WITH(ON_STANDIN | BOTH_STREAM_KINDS, a_tensor_larger_than_the_device_is_refused_and_the_stream_lives_on) {
  fvm_vm *vm = new_vm();
  fvm_stream *stream = vm_stream(vm, test_device);
  fvm_tensor *tensor;
  CHECK_ERROR(fvm_tensor_create(stream, WORD, 1, (int64_t[]){1ll << 40}, &tensor), FVM_ERR_OUT_OF_MEMORY, "");
  tensor = new_scalar(stream);
  CHECK_OK(submit_store(stream, tensor, 1, 0));
  CHECK_EQ(item(tensor), 1);
  END_VM(vm, stream, tensor);
}

TEST_WITH(ON_CUDA | BOTH_STREAM_KINDS, every_kind_of_memory_can_be_wrapped_written_and_read) {
  fvm_vm *vm = new_vm();
  fvm_stream *stream = vm_stream(vm, test_device);
  fvm_tensor *other = new_scalar(stream);
  void *native;
  CHECK_OK(fvm_stream_native(stream, &native));
  for (memory_kind kind = 0; kind < MEMORY_KINDS; kind++) {
    uint32_t *word = new_word_in(kind, 0);
    store(native, word, 1, 2 * MILLISECOND);
    fvm_tensor *tensor = wrap_word(stream, word);
    CHECK_EQ(item(tensor), 1);
    CHECK_OK(submit_store(stream, tensor, 2, MILLISECOND));
    CHECK_EQ(item(tensor), 2);
    CHECK_OK(fvm_tensor_fill(tensor, &(uint32_t){3}, 4));
    CHECK_EQ(item(tensor), 3);
    CHECK_OK(fvm_tensor_write(tensor, &(uint32_t){4}, 4));
    CHECK_OK(fvm_tensor_copy(other, tensor));
    CHECK_OK(submit_add(stream, other, other, 1));
    CHECK_OK(fvm_tensor_copy(tensor, other));

    uint32_t values[2];
    CHECK_OK(fvm_tensor_item_many((fvm_tensor *[]){tensor, other}, NULL, 2, NULL, (void *[]){values, values + 1}));
    CHECK(values[0] == 5 && values[1] == 5);
    fvm_pending *pending = NULL;
    const fvm_status later = kind == PINNED_MEMORY ? FVM_ERR_UNSUPPORTED : FVM_OK;
    CHECK_ERROR(fvm_tensor_item_start(&tensor, NULL, 1, NULL, &pending), later, "");
    if (pending) CHECK_EQ(wait_word(pending), 5);
    fvm_pending_release(pending);
    fvm_tensor_release(tensor);
  }
  END_VM(vm, stream, other);
}

typedef struct {
  fvm_stream *stream;
  fvm_tensor *tensor;
} writer;

enum { WIDE = 2048, WRITES = 200 };

static void keep_filling(void *argument) {
  const writer *job = argument;
  for (uint32_t value = 1; value <= WRITES; value++) {
    CHECK_OK(fvm_tensor_fill(job->tensor, &value, 4));
    if (value % 4 == 0) CHECK_OK(fvm_stream_synchronize(job->stream));
  }
}

// The host itself loads a pinned source, so only fvm can keep the device from writing to it meanwhile.
TEST_WITH(ON_CUDA | BOTH_STREAM_KINDS, a_read_of_a_pinned_tensor_sees_no_part_of_a_later_write) {
  static uint32_t out[WIDE];
  void *pinned;
  GPU_CHECK(cu.MemHostAlloc(&pinned, sizeof out, CU_MEMHOSTALLOC_DEVICEMAP));
  memset(pinned, 0, sizeof out);
  fvm_vm *vm = new_vm();
  writer job = {vm_stream(vm, test_device), NULL};
  CHECK_OK(fvm_tensor_wrap(job.stream, pinned, WORD, 1, (int64_t[]){WIDE}, NULL, NULL, NULL, &job.tensor));
  const pthread_t thread = spawn(keep_filling, &job);
  do {
    CHECK_OK(fvm_tensor_read(job.tensor, sizeof out, NULL, out));
    CHECK(!memcmp(out, out + 1, sizeof out - 4));
  } while (out[0] != WRITES);
  join(thread);
  END_VM(vm, job.stream, job.tensor);
}

// DLPack 1.0's struct, with its DLTensor as fvm's twin of it.
struct DLManagedTensorVersioned {
  uint32_t major, minor;
  void *manager_ctx;
  void (*deleter)(struct DLManagedTensorVersioned *self);
  uint64_t flags;
  fvm_tensor_info dl_tensor;
};
enum { kDLCUDA = 2, kDLCUDAHost = 3, kDLCUDAManaged = 13 };

static void count_deletion(struct DLManagedTensorVersioned *self) { ++*(int *)self->manager_ctx; }

static struct DLManagedTensorVersioned dlpack_word(uint32_t *word, fvm_device device, int *deletions) {
  return (struct DLManagedTensorVersioned){1, 0, deletions, count_deletion, 0, {word, device, .dtype = WORD}};
}

TEST_WITH(ON_CUDA | BOTH_STREAM_KINDS, an_imported_tensor_is_deleted_only_after_the_device_has_finished_with_it) {
  const struct {
    memory_kind kind;
    int32_t device_type;
  } imports[] = {{DEVICE_MEMORY, kDLCUDA}, {PINNED_MEMORY, kDLCUDAHost}, {MANAGED_MEMORY, kDLCUDAManaged}};
  fvm_vm *vm = new_vm();
  fvm_stream *stream = vm_stream(vm, test_device);
  fvm_tensor *sum = new_scalar(stream), *imported;
  void *native;
  CHECK_OK(fvm_stream_native(stream, &native));
  for (uint32_t i = 0; i < COUNT(imports); i++) {
    int deletions = 0;
    uint32_t *word = new_word_in(imports[i].kind, 0);
    struct DLManagedTensorVersioned source = dlpack_word(word, (fvm_device){imports[i].device_type, 0}, &deletions);
    store(native, word, 10 + i, 2 * MILLISECOND);
    CHECK_OK(fvm_tensor_from_dlpack(stream, &source, &imported));
    CHECK_EQ(item(imported), 10 + i);

    gate closed = submit_gate(stream);
    CHECK_OK(submit_add(stream, sum, imported, 1));
    CHECK_OK(fvm_stream_flush(stream));
    fvm_tensor_release(imported);
    CHECK_OK(submit_add(stream, sum, sum, 1));
    CHECK_EQ(deletions, 0);
    open_gate(closed);
    CHECK_OK(fvm_stream_synchronize(stream));
    CHECK_EQ(deletions, 1);
    CHECK_EQ(item(sum), 12 + i);
  }
  END_VM(vm, stream, sum);
}

TEST_WITH(ON_CUDA, a_stream_imports_only_memory_that_is_its_to_use) {
  int deletions = 0;
  struct DLManagedTensorVersioned on_device = dlpack_word(new_word(1), test_device, &deletions);
  struct DLManagedTensorVersioned elsewhere = dlpack_word(new_word(2), (fvm_device){kDLCUDA, 1}, &deletions);
  struct DLManagedTensorVersioned pinned =
      dlpack_word(new_word_in(PINNED_MEMORY, 3), (fvm_device){kDLCUDAHost, 0}, &deletions);
  fvm_vm *vm = new_vm();
  fvm_stream *device = vm_stream(vm, test_device), *host = vm_stream(vm, (fvm_device){FVM_DEVICE_CPU, 0});
  fvm_tensor *tensor;
  CHECK_ERROR(fvm_tensor_from_dlpack(host, &on_device, &tensor), FVM_ERR_INVALID_ARGUMENT, "");
  CHECK_ERROR(fvm_tensor_from_dlpack(device, &elsewhere, &tensor), FVM_ERR_INVALID_ARGUMENT, "");
  CHECK_OK(fvm_tensor_from_dlpack(host, &pinned, &tensor));
  CHECK_EQ(item(tensor), 3);
  fvm_stream_release(device);
  END_VM(vm, host, tensor);
  CHECK_EQ(deletions, 1);
}
