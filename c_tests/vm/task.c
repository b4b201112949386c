// Runs a task in its callback on the CPU, and launches it on CUDA.
#include "task.h"

#include <glob.h>
#include <stdio.h>

#include "fixture.h"

enum { MAX_GATES = 4096 };

struct gate {
  uint32_t open;
  atomic_bool reached;
  bool has_opener;
  pthread_t opener;
};

// In pinned memory on CUDA. None is reused, since an op that an earlier case abandoned may still look at its gate.
static gate *gates;
static int gate_count;
static gpu_kernels kernels[2];

int cuda_device_count(void) { return test_backend == ON_STANDIN ? 2 : test_backend == ON_GPU ? 1 : 0; }

void tasks_start(void) {
  if (gates) return;
  for (int id = cuda_device_count() - 1; id >= 0; id--) {
    CHECK(gpu_open(id) == NULL);
    kernels[id] = kernels_load();
  }
  static gate host_gates[MAX_GATES];
  void *memory = host_gates;
  if (test_backend != ON_CPU) GPU_CHECK(cu.MemHostAlloc(&memory, sizeof host_gates, CU_MEMHOSTALLOC_PORTABLE));
  gates = memset(memory, 0, sizeof host_gates);
}

const gpu_kernels *current_kernels(void) {
  CUdevice device = 0;
  GPU_CHECK(cu.CtxGetDevice(&device));
  return &kernels[device];
}

gate *new_gate(void) {
  CHECK(gate_count < MAX_GATES);
  return &gates[gate_count++];
}

void open_gate(gate *opened) { __atomic_store_n(&opened->open, 1, __ATOMIC_RELEASE); }

bool is_open(const gate *asked) { return __atomic_load_n(&asked->open, __ATOMIC_ACQUIRE); }

static void sleep_and_open(void *opened) {
  sleep_for(5 * MILLISECOND);
  open_gate(opened);
}

void open_soon(gate *opened) {
  opened->has_opener = true;
  opened->opener = spawn(sleep_and_open, opened);
}

void open_all_gates(void) {
  for (gate *each = gates; each < gates + gate_count; each++) {
    if (each->has_opener) join(each->opener);
    each->has_opener = false;
    open_gate(each);
  }
}

void await_arrival(const gate *awaited) { AWAIT(awaited->reached); }

void hold(void *native_stream, gate *holder) {
  if (native_stream) {
    test_skip_if_kernels_are_serial(fixture_stop);
    GPU_CHECK(launch_gate(current_kernels(), native_stream, &holder->open));
  }
  holder->reached = true;
  AWAIT(native_stream || is_open(holder));
}

int32_t do_nothing(const fvm_op_call *call) {
  (void)call;
  return 0;
}

// Small enough for a submit that allocates nothing.
typedef struct {
  gate *launch_gate, *gate;
  const char *failure;
  atomic_int *runs;
  uint32_t plus;
  bool has_out, has_a, has_b;
} task_args;

static int32_t add(const fvm_op_call *call, const task_args *args) {
  const fvm_tensor_info *out = call->writes[0];
  const uint32_t *a = args->has_a ? call->reads[0]->data : NULL;
  const uint32_t *b = args->has_b ? call->reads[args->has_a]->data : NULL;
  uint32_t *sum = out->data, count = 1;
  for (int axis = 0; axis < out->ndim; axis++) count *= (uint32_t)out->shape[axis];
  if (call->native_stream)
    return launch_add_words(current_kernels(), call->native_stream, sum, a, b, args->plus, count);
  for (uint32_t i = 0; i < count; i++) sum[i] = (a ? a[i] : 0) + (b ? b[i] : 0) + args->plus;
  return 0;
}

static int32_t run_task(const fvm_op_call *call) {
  const task_args *args = call->args;
  if (args->launch_gate) hold(NULL, args->launch_gate);
  if (args->gate) hold(call->native_stream, args->gate);
  if (args->runs) ++*args->runs;
  if (args->failure) return fvm_op_fail(call, args->failure);
  return args->has_out ? add(call, args) : 0;
}

// Moves the tensors that are not null to the front, and counts them.
static size_t compact(fvm_tensor **tensors, size_t count) {
  size_t kept = 0;
  for (size_t i = 0; i < count; i++) {
    if (tensors[i]) tensors[kept++] = tensors[i];
  }
  return kept;
}

fvm_status submit_task(fvm_stream *target, task work) {
  if (work.gate) test_skip_if_kernels_are_serial(fixture_stop);
  fvm_tensor *reads[] = {work.a, work.b, work.reads}, *writes[] = {work.out, work.writes};
  task_args args = {work.launch_gate, work.gate, work.failure, work.runs, work.plus, work.out, work.a, work.b};
  return fvm_submit(target, OP(.name = work.name, .run = run_task, .flags = work.flags, .args = &args,
                               .args_size = sizeof args, .reads = reads, .read_count = compact(reads, COUNT(reads)),
                               .writes = writes, .write_count = compact(writes, COUNT(writes))));
}

static bool workers_are_asleep(void) {
  glob_t threads;
  CHECK_EQ(glob("/proc/self/task/*/stat", 0, NULL, &threads), 0);
  int workers = 0, asleep = 0;
  for (size_t i = 0; i < threads.gl_pathc; i++) {
    FILE *file = fopen(threads.gl_pathv[i], "r");
    char state;
    if (file && fscanf(file, "%*d (fvm-worker) %c", &state) == 1) workers++, asleep += state == 'S';
    if (file) fclose(file);
  }
  globfree(&threads);
  return workers > 0 && asleep == workers;
}

static int32_t note_worker_sleeps(const fvm_op_call *call) {
  **(uint64_t **)call->args = counters().worker_sleeps;
  return 0;
}

void await_idle_worker(fvm_stream *owner) {
  uint64_t sleeps, *address = &sleeps;
  const fvm_op note = {sizeof note, "note", note_worker_sleeps, .args = &address, .args_size = sizeof address};
  CHECK_OK(fvm_submit(owner, &note));
  CHECK_OK(fvm_stream_flush(owner));
  // A worker counts a sleep just before it begins one.
  AWAIT(counters().worker_sleeps > sleeps && workers_are_asleep());
}
