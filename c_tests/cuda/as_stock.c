// In the corners of CUDA, a read gives what a copy and a stream synchronise give, by each transport.
#include <stdio.h>

#include "fixture.h"
#include "runtime_kernels_ptx.h"

// For the driver functions that only this file calls. The arguments must have the types of the parameters.
#define CALL(name, ...) ((CUresult (*)())driver_symbol(name))(__VA_ARGS__)

typedef enum { STOCK, BY_COPY, BY_KERNEL, BY_KERNEL_AND_EVENT, BY_CHOICE, IN_A_BATCH, PENDING, WAYS } way;

static uint32_t read_by(way how, CUstream stream, const uint32_t *word) {
  const fvm_source sources[] = {{word, 4}, {word, 4}, {word, 4}};
  uint32_t values[3];
  void *outs[] = {values, values + 1, values + 2};
  fvm_pending *pending;
  switch (how) {
    case BY_COPY:
      return read_word(stream, word, OPTIONS(.transport = FVM_TRANSPORT_COPY));
    case BY_KERNEL:
      return read_word(stream, word, OPTIONS(.transport = FVM_TRANSPORT_KERNEL));
    case BY_KERNEL_AND_EVENT:
      return read_word(stream, word, OPTIONS(.transport = FVM_TRANSPORT_KERNEL, .route = FVM_ROUTE_SYNC));
    case BY_CHOICE:
      return read_word(stream, word, NULL);
    case IN_A_BATCH:
      CHECK_OK(fvm_read_many(test_device, stream, sources, 3, NULL, outs));
      return values[2];
    case PENDING:
      CHECK_OK(fvm_read_start(test_device, stream, sources, 3, NULL, &pending));
      CHECK_OK(fvm_pending_wait(pending, NULL, outs));
      fvm_pending_release(pending);
      return values[2];
    default:
      GPU_CHECK(cu.MemcpyDtoHAsync(values, word, 4, stream));
      GPU_CHECK(cu.StreamSynchronize(stream));
      return values[0];
  }
}

static void allow_kernels(void) { CHECK_OK(fvm_prepare_with(test_device, FVM_PREPARE_KERNEL_READS)); }

static void need_driver_12_4(void) {
  if (!driver_symbol("cuGreenCtxCreate")) test_skip("the driver is older than 12.4");
}

TEST_WITH(ON_GPU, a_late_write_is_read_from_behind_dependent_kernels_that_never_wait) {
  const gpu_kernels early = kernels_load_triggering_early();
  CUstream stream = new_stream();
  uint32_t *word = new_word(0), *other = new_word(0), value = 0, stale[WAYS] = {0};
  int major;
  GPU_CHECK(cu.DeviceGetAttribute(&major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 0));
  if (major < 9) test_skip("dependent launches need compute capability 9.0");
  CUlaunchAttribute dependent = {.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION, .value.allowed = 1};
  const CUlaunchConfig config = {1, 1, 1, 1, 1, 1, 0, stream, &dependent, 1};
  allow_kernels();
  for (way how = STOCK; how < WAYS; how++) {
    for (uint32_t round = 0; round < test_rounds(1000); round++) {
      GPU_CHECK(launch_store_word(&early, stream, word, ++value, 60 * MICROSECOND));
      for (uint32_t i = 0; i <= round % 2; i++) {
        GPU_CHECK(cu.LaunchKernelEx(&config, early.store_word, (void *[]){&other, &value, &(uint64_t){0}}, NULL));
      }
      stale[how] += read_by(how, stream, word) != value;
    }
    if (stale[how]) printf("way %d read %u stale values\n", how, stale[how]);
  }
  for (way how = STOCK; how < WAYS; how++) CHECK_EQ(stale[how], 0);
  end_stream(stream);
}

enum { STEPS = 5 };

// One branch counts in a while node, and copies the count to `copied`. The other takes longer, and then counts its own
// runs in `slow` and in `slow_on_host`.
static void *graph_with_two_branches(uint32_t *counter, uint32_t *copied, uint32_t *slow, uint32_t *slow_on_host) {
  enum { ASSIGN_DEFAULT = 1, CONDITIONAL_NODE = 13, WHILE = 1, RELAXED = CU_STREAM_CAPTURE_MODE_RELAXED };
  struct {
    int type, reserved[3];
    unsigned long long handle;
    int kind;
    unsigned size;
    CUgraph *bodies;
    CUcontext context;
    long long zeros[26];
  } loop = {.type = CONDITIONAL_NODE, .kind = WHILE, .size = 1, .context = current_context()};
  CUfunction body = gpu_kernel(gpu_module(runtime_kernels_ptx), "count_in_loop");
  uint32_t *unused = new_word(0);
  CUstream stream = new_stream();
  CUgraph graph, same;
  void *node, *executable;
  GPU_CHECK(CALL("cuGraphCreate", &graph, 0));
  GPU_CHECK(CALL("cuGraphConditionalHandleCreate", &loop.handle, graph, loop.context, 1, ASSIGN_DEFAULT));
  GPU_CHECK(CALL("cuGraphAddNode", &node, graph, NULL, (size_t)0, &loop));

  GPU_CHECK(CALL("cuStreamBeginCaptureToGraph", stream, loop.bodies[0], NULL, NULL, (size_t)0, RELAXED));
  GPU_CHECK(gpu_launch(body, 1, 1, stream, (void *[]){&counter, &(unsigned){STEPS}, &loop.handle}));
  GPU_CHECK(cu.StreamEndCapture(stream, &same));

  GPU_CHECK(CALL("cuStreamBeginCaptureToGraph", stream, graph, &node, NULL, (size_t)1, RELAXED));
  GPU_CHECK(cu.MemcpyDtoHAsync(copied, counter, 4, stream));
  GPU_CHECK(cu.StreamEndCapture(stream, &same));

  GPU_CHECK(CALL("cuStreamBeginCaptureToGraph", stream, graph, NULL, NULL, (size_t)0, RELAXED));
  store(stream, unused, 0, 150 * MICROSECOND);
  GPU_CHECK(launch_add_words(kernels(), stream, slow, slow, NULL, 1, 1));
  GPU_CHECK(launch_add_words(kernels(), stream, slow_on_host, slow, NULL, 0, 1));
  GPU_CHECK(cu.StreamEndCapture(stream, &same));

  GPU_CHECK(CALL("cuGraphInstantiateWithFlags", &executable, graph, 0ull));
  end_stream(stream);
  return executable;
}

TEST_WITH(ON_GPU, a_read_behind_a_graph_waits_for_its_while_node_its_copy_and_its_slower_branch) {
  need_driver_12_4();
  uint32_t *counter = new_word(0), *slow = new_word(0), runs = 0;
  uint32_t *copied = new_word_in(PINNED_MEMORY, 0), *slow_on_host = new_word_in(PINNED_MEMORY, 0);
  void *graph = graph_with_two_branches(counter, copied, slow, slow_on_host);
  CUstream stream = new_stream();
  allow_kernels();
  for (way how = STOCK; how < WAYS; how++) {
    for (uint32_t round = 0; round < test_rounds(400); round++) {
      GPU_CHECK(CALL("cuGraphLaunch", graph, stream));
      runs++;
      CHECK_EQ(read_by(how, stream, round % 2 ? slow : counter), round % 2 ? runs : STEPS * runs);
      CHECK_EQ(*copied, STEPS * runs);
      CHECK_EQ(*slow_on_host, runs);
    }
  }
  end_stream(stream);
}

// No kernel of the test's may run, so a memset writes each value.
static void read_values_that_no_kernel_wrote(way first, way last) {
  CUstream stream = new_stream();
  uint32_t *word = upload(&(uint32_t){0}, 4);
  for (way how = first; how <= last; how++) {
    GPU_CHECK(cu.MemsetD32Async(word, 100 + how, 1, stream));
    CHECK_EQ(read_by(how, stream, word), 100 + how);
  }
  end_stream(stream);
}

TEST_WITH(ON_CUDA | UNOPENED, where_the_driver_may_not_compile_ptx_reads_that_ask_for_kernels_copy) {
  setenv("CUDA_DISABLE_PTX_JIT", "1", 1);
  setenv("CUDA_CACHE_DISABLE", "1", 1);  // The cache may hold the kernel from an earlier run.
  test_open_device();
  allow_kernels();
  read_values_that_no_kernel_wrote(STOCK, WAYS - 1);
  CHECK_EQ(counters().reads_by_kernel, 0);
}

static void set_limits_for_a_first_kernel(void) {
  enum { STACK, PRINTF_RING, HEAP, LIMITS };
  const size_t sizes[LIMITS] = {4 << 10, 16 << 20, 64 << 20};
  for (int limit = 0; limit < LIMITS; limit++) {
    size_t size;
    GPU_CHECK(CALL("cuCtxSetLimit", limit, sizes[limit]));
    GPU_CHECK(CALL("cuCtxGetLimit", &size, limit));
    CHECK_EQ(size, sizes[limit]);
  }
  uint32_t *had_room = upload(&(uint32_t){0}, 4);
  CUfunction kernel = gpu_kernel(gpu_module(runtime_kernels_ptx), "use_heap");
  GPU_CHECK(gpu_launch(kernel, 1, 1, NULL, (void *[]){&had_room, &(unsigned){32 << 20}}));
  CHECK_EQ(read_by(STOCK, NULL, had_room), 1);
}

TEST_WITH(ON_GPU | ISOLATED, after_reads_by_kernel_the_program_can_still_set_the_limits_for_its_first_kernel) {
  need_driver_12_4();
  read_values_that_no_kernel_wrote(STOCK, STOCK);
  set_limits_for_a_first_kernel();

  GPU_CHECK(cu.DevicePrimaryCtxReset(0));
  use_device(0);
  allow_kernels();
  read_values_that_no_kernel_wrote(BY_COPY, WAYS - 1);
  CHECK_GE(counters().reads_by_kernel, 2);
  set_limits_for_a_first_kernel();
  read_values_that_no_kernel_wrote(BY_COPY, WAYS - 1);
}

// A driver usually gives the new stream the old one's handle, at once or when the old one's work has finished.
TEST_WITH(ON_CUDA | ISOLATED, a_pending_read_outlives_its_busy_stream_and_a_new_stream_gives_its_own_values) {
  uint32_t *old_word = new_word(0), *word = new_word(0), *stock = new_word_in(PINNED_MEMORY, 0), value = 0, reused = 0;
  allow_kernels();
  for (uint32_t round = 1; round <= (standin() ? 2 * WAYS : test_rounds(200)); round++) {
    CUstream old = new_stream();
    store(old, old_word, round, MILLISECOND);
    GPU_CHECK(cu.MemcpyDtoHAsync(stock, old_word, 4, old));
    fvm_pending *pending = start_word(old, old_word, NULL);
    fvm_pending_release(start_word(old, old_word, NULL));
    GPU_CHECK(cu.StreamDestroy(old));
    if (round % 2) sleep_for(2 * MILLISECOND);

    CUstream stream = new_stream();
    reused += stream == old;
    for (int i = 0; i < 3; i++) {
      store(stream, word, ++value, 20 * MICROSECOND);
      CHECK_EQ(read_by(round % WAYS, stream, word), value);
    }
    CHECK_EQ(wait_word(pending), round);
    CHECK_EQ(*stock, round);
    fvm_pending_release(pending);
    end_stream(stream);
  }
  printf("%u new streams had the handle of the old one\n", reused);
}
