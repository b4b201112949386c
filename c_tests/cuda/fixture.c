// The helpers of fixture.h.
#include "fixture.h"

const gpu_kernels *kernels(void) {
  static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
  static struct {
    unsigned long long context_id;
    gpu_kernels kernels;
  } loaded[16];
  static size_t count;

  unsigned long long id;
  GPU_CHECK(cu.CtxGetId(current_context(), &id));
  pthread_mutex_lock(&lock);
  size_t i = 0;
  while (i < count && loaded[i].context_id != id) i++;
  if (i == count) {
    CHECK_LE(++count, COUNT(loaded));
    loaded[i].context_id = id;
    loaded[i].kernels = kernels_load();
  }
  pthread_mutex_unlock(&lock);
  return &loaded[i].kernels;
}

CUcontext current_context(void) {
  CUcontext context;
  GPU_CHECK(cu.CtxGetCurrent(&context));
  return context;
}

void use_device(int ordinal) {
  CUcontext context;
  GPU_CHECK(cu.DevicePrimaryCtxRetain(&context, ordinal));
  GPU_CHECK(cu.CtxSetCurrent(context));
}

CUgreenCtx new_green_context(CUcontext *as_context) {
  CUdevResource whole, part, rest;
  CUdevResourceDesc description = NULL;
  CUgreenCtx green;
  if (!cu.GreenCtxCreate) test_skip("this driver has no green contexts");
  GPU_CHECK(cu.DeviceGetDevResource(0, &whole, CU_DEV_RESOURCE_TYPE_SM));
  GPU_CHECK(cu.DevSmResourceSplitByCount(&part, &(unsigned){1}, &whole, &rest, 0, 16));
  GPU_CHECK(cu.DevResourceGenerateDesc(&description, &part, 1));
  GPU_CHECK(cu.GreenCtxCreate(&green, description, 0, CU_GREEN_CTX_DEFAULT_STREAM));
  GPU_CHECK(cu.CtxFromGreenCtx(as_context, green));
  return green;
}

CUstream new_stream(void) {
  CUstream stream;
  GPU_CHECK(cu.StreamCreate(&stream, CU_STREAM_NON_BLOCKING));
  return stream;
}

void begin_capture(CUstream stream) { GPU_CHECK(cu.StreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL)); }

void end_capture(CUstream stream) {
  CUgraph graph;
  GPU_CHECK(cu.StreamEndCapture(stream, &graph));
  GPU_CHECK(cu.GraphDestroy(graph));
}

void end_stream(CUstream stream) {
  GPU_CHECK(cu.StreamSynchronize(stream));
  GPU_CHECK(cu.StreamDestroy(stream));
}

char *map_half_of_a_reservation(size_t *size) {
  CUmemAllocationProp properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED, .location = {CU_MEM_LOCATION_TYPE_DEVICE}};
  GPU_CHECK(cu.CtxGetDevice(&properties.location.id));
  CUmemAccessDesc access = {properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  CUmemGenericAllocationHandle handle;
  void *start;
  GPU_CHECK(cu.MemGetAllocationGranularity(size, &properties, 0));
  GPU_CHECK(cu.MemAddressReserve(&start, 2 * *size, 0, NULL, 0));
  GPU_CHECK(cu.MemCreate(&handle, *size, &properties, 0));
  GPU_CHECK(cu.MemMap(start, *size, 0, handle, 0));
  GPU_CHECK(cu.MemSetAccess(start, *size, &access, 1));
  return start;
}

uint32_t *new_word_in(memory_kind kind, uint32_t value) {
  void *word = NULL;
  size_t size = sizeof value;
  if (kind == DEVICE_MEMORY) GPU_CHECK(cu.MemAlloc(&word, size));
  if (kind == POOL_MEMORY) GPU_CHECK(cu.MemAllocAsync(&word, size, NULL));
  if (kind == MAPPED_MEMORY) word = map_half_of_a_reservation(&size);
  if (kind == MANAGED_MEMORY) GPU_CHECK(cu.MemAllocManaged(&word, size, CU_MEM_ATTACH_GLOBAL));
  if (kind == PINNED_MEMORY) GPU_CHECK(cu.MemHostAlloc(&word, size, CU_MEMHOSTALLOC_DEVICEMAP));
  store(NULL, word, value, 0);
  GPU_CHECK(cu.CtxSynchronize());
  return word;
}

uint32_t *new_word(uint32_t value) { return new_word_in(DEVICE_MEMORY, value); }

void *upload(const void *bytes, size_t size) {
  void *copy;
  GPU_CHECK(cu.MemAlloc(&copy, size));
  GPU_CHECK(cu.MemcpyHtoD(copy, bytes, size));
  GPU_CHECK(cu.CtxSynchronize());
  return copy;
}

void *scratch(void) {
  static _Alignas(16) char bytes[4 << 20];
  return bytes;
}

uint8_t *pattern(size_t size, unsigned seed) {
  uint8_t *bytes = malloc(size);
  CHECK(bytes);
  for (size_t i = 0; i < size; i++) bytes[i] = (uint8_t)((seed = seed * 1664525 + 1013904223) >> 24);
  return bytes;
}

void store(CUstream stream, uint32_t *target, uint32_t value, uint64_t delay_ns) {
  GPU_CHECK(launch_store_word(kernels(), stream, target, value, delay_ns));
}

uint32_t read_word(CUstream stream, const uint32_t *source, const fvm_read_options *options) {
  uint32_t value = UNTOUCHED;
  CHECK_OK(options ? fvm_read_with(test_device, stream, source, sizeof value, options, &value)
                   : fvm_read(test_device, stream, source, sizeof value, &value));
  return value;
}

fvm_pending *start_word(CUstream stream, const uint32_t *source, const fvm_read_options *options) {
  fvm_pending *pending;
  CHECK_OK(fvm_read_start(test_device, stream, &(fvm_source){source, sizeof *source}, 1, options, &pending));
  return pending;
}

uint32_t wait_word(fvm_pending *pending) {
  uint32_t value = UNTOUCHED;
  CHECK_OK(fvm_pending_wait(pending, NULL, (void *[]){&value}));
  return value;
}

bool is_ready(fvm_pending *pending) {
  bool ready;
  CHECK_OK(fvm_pending_test(pending, &ready));
  return ready;
}

static gate new_gate(void) {
  test_skip_if_kernels_are_serial(NULL);
  void *flag;
  GPU_CHECK(cu.MemHostAlloc(&flag, 2 * sizeof(uint32_t), CU_MEMHOSTALLOC_DEVICEMAP));
  *(gate)flag = 0;
  return flag;
}

gate close_gate(CUstream stream) {
  gate closed = new_gate();
  GPU_CHECK(launch_gate(kernels(), stream, closed));
  return closed;
}

void open_gate(gate closed) { __atomic_store_n(closed, 1, __ATOMIC_RELEASE); }

gate fill_device(CUstream stream) {
  gate closed = new_gate();
  // The word behind the gate's says when the stream has come this far.
  closed[1] = 0;
  store(stream, closed + 1, 1, 0);
  GPU_CHECK(gpu_launch(kernels()->gate, blocks_to_fill_device(), 1024, stream, (void *[]){&closed}));
  AWAIT(cu.StreamQuery(stream) && __atomic_load_n(closed + 1, __ATOMIC_ACQUIRE));
  sleep_for(10 * MILLISECOND);
  return closed;
}

void *open_gate_as_hook(void *closed) {
  open_gate(closed);
  return NULL;
}

void retake_nothing(void *context, void *token) { (void)context, (void)token; }

fvm_vm *new_vm(void) {
  fvm_vm *vm;
  CHECK_OK(fvm_vm_create(NULL, &vm));
  return vm;
}

fvm_stream *vm_stream(fvm_vm *vm, fvm_device device) {
  fvm_stream_options options = {.struct_size = sizeof options, .name = "main", .flags = test_stream_flags};
  fvm_stream *stream;
  CHECK_OK(fvm_stream_create(vm, device, &options, &stream));
  return stream;
}

CUstream native_of(fvm_stream *stream) {
  void *native;
  CHECK_OK(fvm_stream_native(stream, &native));
  return native;
}

fvm_stream *adopt(fvm_vm *vm, CUstream native) {
  fvm_stream_options options = {.struct_size = sizeof options, .flags = FVM_STREAM_ADOPT, .native_stream = native};
  fvm_stream *stream;
  CHECK_OK(fvm_stream_create(vm, test_device, &options, &stream));
  return stream;
}

fvm_tensor *new_scalar(fvm_stream *stream) {
  fvm_tensor *tensor;
  CHECK_OK(fvm_tensor_create(stream, WORD, 0, NULL, &tensor));
  return tensor;
}

fvm_tensor *wrap_word(fvm_stream *stream, uint32_t *word) {
  fvm_tensor *tensor;
  CHECK_OK(fvm_tensor_wrap(stream, word, WORD, 0, NULL, NULL, NULL, NULL, &tensor));
  return tensor;
}

uint32_t item(const fvm_tensor *tensor) {
  uint32_t value = UNTOUCHED;
  CHECK_OK(fvm_tensor_item(tensor, WORD, NULL, &value));
  return value;
}

typedef struct {
  const gpu_kernels *kernels;
  uint32_t value;
  uint64_t delay_ns;
  gate closed;
} op_args;

static int32_t run_store(const fvm_op_call *call) {
  const op_args *args = call->args;
  return launch_store_word(args->kernels, call->native_stream, call->writes[0]->data, args->value, args->delay_ns);
}

static int32_t run_add(const fvm_op_call *call) {
  const op_args *args = call->args;
  void *sum = call->writes[0]->data, *term = call->reads[0]->data;
  return launch_add_words(args->kernels, call->native_stream, sum, term, NULL, args->value, 1);
}

static int32_t run_fault(const fvm_op_call *call) {
  const op_args *args = call->args;
  return launch_fault(args->kernels, call->native_stream);
}

static int32_t run_gate(const fvm_op_call *call) {
  const op_args *args = call->args;
  return launch_gate(args->kernels, call->native_stream, args->closed);
}

static fvm_status submit(fvm_stream *stream, const char *name, int32_t (*run)(const fvm_op_call *), fvm_tensor *read,
                         fvm_tensor *written, op_args args) {
  args.kernels = kernels();
  fvm_op op = {.struct_size = sizeof op,
               .name = name,
               .run = run,
               .reads = &read,
               .read_count = read != NULL,
               .writes = &written,
               .write_count = written != NULL,
               .args = &args,
               .args_size = sizeof args};
  return fvm_submit(stream, &op);
}

fvm_status submit_store(fvm_stream *stream, fvm_tensor *target, uint32_t value, uint64_t delay_ns) {
  return submit(stream, "store", run_store, NULL, target, (op_args){.value = value, .delay_ns = delay_ns});
}

fvm_status submit_add(fvm_stream *stream, fvm_tensor *sum, fvm_tensor *term, uint32_t addend) {
  return submit(stream, "add", run_add, term, sum, (op_args){.value = addend});
}

fvm_status submit_fault(fvm_stream *stream, fvm_tensor *target) {
  return submit(stream, "fault", run_fault, NULL, target, (op_args){0});
}

gate submit_gate(fvm_stream *stream) {
  gate closed = new_gate();
  CHECK_OK(submit(stream, "gate", run_gate, NULL, NULL, (op_args){.closed = closed}));
  return closed;
}

gate submit_oldest_gate(fvm_stream *stream) {
  CHECK_OK_IN_THE_END(fvm_stream_synchronize(stream));
  gate closed = submit_gate(stream);
  CHECK_OK_IN_THE_END(fvm_stream_flush(stream));
  return closed;
}

static int32_t await_opening(const fvm_op_call *call) {
  AWAIT(**(host_gate **)call->args);
  return 0;
}

fvm_status submit_host_gate(fvm_stream *stream, fvm_tensor *target, host_gate *opened) {
  return fvm_submit(stream, &(fvm_op){sizeof(fvm_op), "host gate", await_opening, .writes = &target, .write_count = 1,
                                      .args = &opened, .args_size = sizeof opened});
}

void end_vm(fvm_vm *vm, fvm_stream *stream, fvm_tensor *const *tensors, size_t count) {
  for (size_t i = 0; i < count; i++) fvm_tensor_release(tensors[i]);
  fvm_stream_release(stream);
  CHECK_OK(fvm_vm_destroy(vm));
}
