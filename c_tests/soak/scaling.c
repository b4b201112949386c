// Ten times the tensors, streams, threads or queued ops cost at most about ten times the time and the memory.
// It compares CPU times, which other processes disturb least. Even so, scripts/soak runs it and ctest does not.
#include <malloc.h>
#include <sched.h>

#include "fixture.h"

// Caches make the larger run dearer for each item. A cost that grew with the square would be 100 times.
enum { MOST_TIME = 25, MOST_MEMORY = 12, REPEATS = 5 };

typedef struct {
  int64_t ns, bytes;
} cost;

static int64_t peak;

static int64_t memory_in_use(void) { return heap_bytes() + (int64_t)counters().pinned_bytes; }

// Each workload calls this when it holds the most.
static void note_peak(void) { peak = memory_in_use(); }

static int ascending(const void *a, const void *b) {
  int64_t left = *(const int64_t *)a, right = *(const int64_t *)b;
  return (left > right) - (left < right);
}

// The least time and the median memory. One run pays for growing fvm's pools and the driver's, which earlier work may
// have grown enough for the small size and not for the large, so both sizes are measured warm.
static cost measure(void (*workload)(int count), int count) {
  int64_t least_ns = INT64_MAX, bytes[REPEATS];
  for (int i = 0; i < REPEATS; i++) {
    fixture_start();
    int64_t before = memory_in_use(), start = clock_ns(CLOCK_PROCESS_CPUTIME_ID);
    workload(count);
    fixture_stop();
    int64_t ns = clock_ns(CLOCK_PROCESS_CPUTIME_ID) - start;
    if (ns < least_ns) least_ns = ns;
    bytes[i] = peak - before;
  }
  qsort(bytes, REPEATS, sizeof *bytes, ascending);
  return (cost){least_ns, bytes[REPEATS / 2]};
}

static void check_scaling(const char *what, void (*workload)(int count), int count) {
  // Otherwise only the larger run would give its pages back, and fault them in again.
  mallopt(M_TRIM_THRESHOLD, 1 << 30);
  cost small = measure(workload, count), large = measure(workload, 10 * count);
  printf("%d to %d %s: %.1f to %.1f ms of CPU (%.1f times), %lld to %lld KiB\n", count, 10 * count, what,
         (double)small.ns / MILLISECOND, (double)large.ns / MILLISECOND, (double)large.ns / (double)small.ns,
         (long long)small.bytes / 1024, (long long)large.bytes / 1024);
  CHECK_LE(large.ns, MOST_TIME * small.ns);
  // Pools grow a slab at a time, and queues by powers of two.
  CHECK_LE(large.bytes, MOST_MEMORY * small.bytes + (256 << 10));
}

// Each is in an allocation of two words: a context keeps its first scalars, which would make the smaller run's free.
static void many_tensors(int count) {
  fvm_tensor **tensors = malloc(count * sizeof *tensors);
  for (int i = 0; i < count; i++) tensors[i] = new_element(new_range(stream, i, 2), 0);
  for (int i = 0; i < count; i++) CHECK_WORD(tensors[i], i);
  note_peak();
  free(tensors);
}

TEST(tensors) { check_scaling("tensors", many_tensors, test_backend == ON_CPU ? 20000 : 1000); }

static void do_not_delete(void *unused) { (void)unused; }

// Every release looks for deleters that are due, while more and more are not.
static void many_deleters(int count) {
  void *memory = new_memory(&(uint32_t){1}, 4);
  fvm_stream *deep = new_stream_with(test_device, STREAM_OPTIONS(.queue_capacity = 2 * count + 2));
  RUN(deep, .launch_gate = new_gate());
  for (int i = 0; i < count; i++) {
    fvm_tensor *x = NULL;
    CHECK_OK(fvm_tensor_wrap(deep, memory, U32, 0, NULL, NULL, do_not_delete, NULL, &x));
    RUN(deep, .reads = x);
    fvm_tensor_release(x);
  }
  note_peak();
}

TEST(deleters) { check_scaling("waiting deleters", many_deleters, 2500); }

static void many_queued_ops(int count) {
  fvm_stream *deep = new_stream_with(test_device, STREAM_OPTIONS(.queue_capacity = count + 2));
  fvm_tensor *x = ready_word(deep, 0);
  gate *slow = new_gate();
  RUN(deep, .launch_gate = slow);
  for (int i = 0; i < count; i++) RUN(deep, .out = x, .a = x, .plus = 1);
  note_peak();
  open_gate(slow);
  CHECK_WORD(x, count);
}

TEST(queued_ops) { check_scaling("queued ops", many_queued_ops, 5000); }

// They all read one tensor, which must remember each of them.
static void many_streams(int count) {
  fvm_tensor *shared = new_word(stream, 1);
  for (int i = 0; i < count; i++) {
    fvm_stream *next = new_stream(test_device, i % 2 ? FVM_STREAM_INLINE : 0);
    fvm_tensor *x = new_word(next, 0);
    for (int round = 0; round < 20; round++) RUN(next, .out = x, .a = x, .b = shared);
    CHECK_WORD(x, 20);
  }
  RUN(stream, .out = shared, .plus = 2);
  CHECK_WORD(shared, 2);
  note_peak();
}

TEST(streams) { check_scaling("streams", many_streams, 20); }

static pthread_barrier_t all_alive;

static void read_and_wait_for_the_rest(int index) {
  fvm_tensor *x = new_word(stream, index);
  for (int i = 0; i < 50; i++) CHECK_WORD(x, index);
  if (pthread_barrier_wait(&all_alive) == PTHREAD_BARRIER_SERIAL_THREAD) note_peak();
  pthread_barrier_wait(&all_alive);
}

static void many_threads(int count) {
  pthread_barrier_init(&all_alive, NULL, count);
  in_parallel(count, read_and_wait_for_the_rest);
  pthread_barrier_destroy(&all_alive);
}

// Both sizes outnumber the cores, or only the larger would pay for sharing them.
TEST(threads) {
  cpu_set_t cores;
  CHECK_EQ(sched_getaffinity(0, sizeof cores, &cores), 0);
  int count = 2 * CPU_COUNT(&cores);
  check_scaling("threads", many_threads, count < 20 ? 20 : count > 64 ? 64 : count);
}
