// Times fvm's read and the usual way in alternating rounds. Each trial sets a new value and checks what comes back.
#include "latency.h"

#include <pthread.h>

#include "check.h"
#include "clock.h"
#include "gpu.h"
#include "solver.h"

enum { ROUNDS = 10, TRIALS_A_ROUND = 200, TRIALS = ROUNDS * TRIALS_A_ROUND };

static fvm_stream *stream;
static fvm_tensor *scalar;

typedef struct {
  const char *name;
  void (*prepare)(float value);  // This is not timed, and may be null.
  float (*fetch)(float value);
} way;

static double time_trial(way way) {
  const float value = (float)rand() / (float)RAND_MAX;
  if (way.prepare) way.prepare(value);
  const double start = now_us();
  const float fetched = way.fetch(value);
  const double elapsed = now_us() - start;
  if (fetched != value) {
    fprintf(stderr, "fvm-demo: %s gave %.9g, not %.9g\n", way.name, fetched, value);
    exit(EXIT_FAILURE);
  }
  return elapsed;
}

static int ascending(const void *a, const void *b) {
  const double x = *(const double *)a, y = *(const double *)b;
  return (x > y) - (x < y);
}

static double median(double *times, size_t count) {
  qsort(times, count, sizeof *times, ascending);
  return times[count / 2];
}

void print_solver_times(void) {
  enum { SIDE = 256, ITERATIONS = 200 };
  solver *whole = solver_create(SIDE);
  double times[FETCH_WAYS][ROUNDS];
  for (int round = 0; round < ROUNDS; ++round) {
    for (fetch_way way = 0; way < FETCH_WAYS; ++way) times[way][round] = solver_time(whole, way, ITERATIONS);
  }
  solver_destroy(whole);
  printf("\nAn iteration of conjugate gradient on a %d x %d grid, with two dot products on the host:\n", SIDE, SIDE);
  const double usual_us = median(times[BY_COPY_AND_SYNC], ROUNDS);
  for (fetch_way way = 0; way < FETCH_WAYS; ++way) {
    const double us = median(times[way], ROUNDS);
    printf("  %-34s %6.2f us  (%.2fx)\n", fetch_way_names[way], us, us / usual_us);
  }
}

static void compare(const char *title, way ours, way usual) {
  static double our_times[TRIALS], usual_times[TRIALS];
  for (int first = 0; first < TRIALS; first += TRIALS_A_ROUND) {
    for (int i = first; i < first + TRIALS_A_ROUND; ++i) our_times[i] = time_trial(ours);
    for (int i = first; i < first + TRIALS_A_ROUND; ++i) usual_times[i] = time_trial(usual);
  }
  const double our_us = median(our_times, TRIALS), usual_us = median(usual_times, TRIALS);
  printf("\n%s, median of %d:\n", title, TRIALS);
  printf("  %-34s %6.2f us\n", usual.name, usual_us);
  printf("  %-34s %6.2f us  (%.2fx)\n", ours.name, our_us, our_us / usual_us);
}

static float item(float unused) {
  (void)unused;
  float value;
  CHECK(fvm_tensor_item_f32(scalar, &value));
  return value;
}

// On a GPU, the usual way is PyTorch's: copy to pinned memory, and synchronise the stream.

static void *native_stream, *pinned;

static void fill_and_finish(float value) {
  CHECK(fvm_tensor_fill(scalar, &value, sizeof value));
  CHECK(fvm_stream_synchronize(stream));
}

static float copy_and_synchronize(float unused) {
  (void)unused;
  GPU_CHECK(cu.MemcpyDtoHAsync(pinned, fvm_tensor_describe(scalar)->data, sizeof(float), native_stream));
  GPU_CHECK(cu.StreamSynchronize(native_stream));
  return *(float *)pinned;
}

static void compare_on_gpu(void) {
  CHECK(fvm_stream_native(stream, &native_stream));
  GPU_CHECK(cu.MemHostAlloc(&pinned, sizeof(float), 0));
  compare("Reading a value that is ready", (way){"fvm_tensor_item_f32", fill_and_finish, item},
          (way){"pinned copy + stream sync", fill_and_finish, copy_and_synchronize});
  GPU_CHECK(cu.MemFreeHost(pinned));
}

// On the CPU, the usual way is to hand the job to a thread and wait on a condition variable.

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static bool asked;
static float question, answer;

static void *serve(void *unused) {
  for (int i = 0; i < TRIALS; ++i) {
    pthread_mutex_lock(&lock);
    while (!asked) pthread_cond_wait(&changed, &lock);
    answer = question;
    asked = false;
    pthread_mutex_unlock(&lock);
    pthread_cond_signal(&changed);
  }
  return unused;
}

static float ask_and_wait(float value) {
  pthread_mutex_lock(&lock);
  question = value;
  asked = true;
  pthread_mutex_unlock(&lock);
  pthread_cond_signal(&changed);

  pthread_mutex_lock(&lock);
  while (asked) pthread_cond_wait(&changed, &lock);
  pthread_mutex_unlock(&lock);
  return answer;
}

static float fill_and_item(float value) {
  CHECK(fvm_tensor_fill(scalar, &value, sizeof value));
  return item(value);
}

static void compare_on_cpu(void) {
  pthread_t server;
  if (pthread_create(&server, NULL, serve, NULL) != 0) {
    fputs("fvm-demo: cannot start a thread\n", stderr);
    exit(EXIT_FAILURE);
  }
  compare("Running an op on another thread and reading its result", (way){"fvm_tensor_item_f32", NULL, fill_and_item},
          (way){"a condition variable", NULL, ask_and_wait});
  pthread_join(server, NULL);
}

void print_latency(fvm_stream *on_stream, fvm_tensor *of_scalar) {
  stream = on_stream;
  scalar = of_scalar;
  if (fvm_tensor_describe(scalar)->device.type == FVM_DEVICE_CPU) {
    compare_on_cpu();
  } else if (!gpu_is_standin()) {
    compare_on_gpu();
  }
}
