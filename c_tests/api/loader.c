// loader LIBRARY [PROBLEM]: fvm_loader.h reaches every call that needs no VM. If it cannot load LIBRARY, every
// call is unsupported and says PROBLEM.
// It is built where there is no fvm.h, as in a project that has copied the one file.
#include <pthread.h>
#include <string.h>

static const char *library;
#define FVM_LOADER_LIBRARY library
#include "fvm_loader.h"
#include "require.h"

#ifdef FVM_H
#error "this test is of the loader's own definitions"
#endif

static const fvm_device cpu = {FVM_DEVICE_CPU, 0};
static const int32_t first = 17, second = 25;
static const fvm_source sources[] = {{&first, sizeof first}, {&second, sizeof second}};
static const char *problem;

static int32_t produce(void *dst, void *stream, void *value) {
  memcpy(dst, value, sizeof first);
  return stream != NULL;
}

static bool third_time(void *count) { return ++*(int *)count == 3; }

// Each of these gives `status`, and does its work only if that is FVM_OK.
static void the_typed_calls_and_callbacks_give(fvm_status status) {
  const bool works = status == FVM_OK;
  int32_t sent = 3, received = 0;
  REQUIRE(fvm_loader_prepare_with(cpu, FVM_PREPARE_KERNEL_READS) == status);
  REQUIRE(fvm_loader_receive(cpu, NULL, sizeof sent, 0, produce, &sent, NULL, &received) == status);
  REQUIRE(received == (works ? sent : 0));

  const fvm_dtype int32 = {FVM_DTYPE_INT, 32, 1}, float64 = {FVM_DTYPE_FLOAT, 64, 1};
  const struct {
    const void *data;
    fvm_device device;
    int32_t ndim;
    fvm_dtype dtype;
    int64_t *shape, *strides;
    uint64_t byte_offset;
  } dl_tensor = {&second, cpu, 0, int32, NULL, NULL, 0};
  double a = 0, b = 0;
  REQUIRE(fvm_loader_read_scalar(cpu, NULL, &first, int32, float64, NULL, &a) == status);
  REQUIRE(fvm_loader_read_scalar_dltensor(&dl_tensor, NULL, float64, NULL, &b) == status);
  REQUIRE(a == (works ? first : 0) && b == (works ? second : 0));

  int asked = 0;
  REQUIRE(fvm_loader_wait_until(third_time, &asked, NULL) == status);
  REQUIRE(asked == (works ? 3 : 0));

  REQUIRE(fvm_loader_can_fall_back(status) == !works);
  REQUIRE(!fvm_loader_can_fall_back(FVM_ERR_TIMEOUT));
}

static void every_call_works(void) {
  int32_t a = 0, b = 0;
  void *outs[] = {&a, &b}, *swapped[] = {&b, &a};
  fvm_read_options options = {.struct_size = sizeof options, .policy = FVM_WAIT_SPIN};

  REQUIRE(fvm_loader_read(cpu, NULL, &first, sizeof a, &a) == FVM_OK && a == first);
  REQUIRE(fvm_loader_available());
  REQUIRE(fvm_loader_prepare(cpu) == FVM_OK);
  REQUIRE(fvm_loader_read_with(cpu, NULL, &second, sizeof a, &options, &a) == FVM_OK && a == second);
  REQUIRE(fvm_loader_read_many(cpu, NULL, sources, 2, &options, outs) == FVM_OK && a == first && b == second);

  fvm_pending *pending = NULL;
  bool ready = false;
  REQUIRE(fvm_loader_read_start(cpu, NULL, sources, 2, &options, &pending) == FVM_OK);
  REQUIRE(fvm_loader_pending_wait(pending, NULL, swapped) == FVM_OK && b == first && a == second);
  REQUIRE(fvm_loader_pending_test(pending, &ready) == FVM_OK && ready);
  fvm_loader_pending_release(pending);

  the_typed_calls_and_callbacks_give(FVM_OK);

  options.policy = 99;
  REQUIRE(fvm_loader_read_with(cpu, NULL, &first, sizeof a, &options, &a) == FVM_ERR_INVALID_ARGUMENT);
  REQUIRE(fvm_loader_can_fall_back(FVM_ERR_INVALID_ARGUMENT));
  REQUIRE(strstr(fvm_loader_last_error(), "99"));
  REQUIRE(fvm_loader_last_native_error() == 0);
}

static void every_call_is_unsupported(void) {
  int32_t a = 0, b = 0;
  void *outs[] = {&a, &b};
  fvm_pending *pending = NULL;
  bool ready = false;

  REQUIRE(fvm_loader_read(cpu, NULL, &first, sizeof a, &a) == FVM_ERR_UNSUPPORTED);
  REQUIRE(!fvm_loader_available());
  REQUIRE(fvm_loader_prepare(cpu) == FVM_ERR_UNSUPPORTED);
  REQUIRE(fvm_loader_read_with(cpu, NULL, &first, sizeof a, NULL, &a) == FVM_ERR_UNSUPPORTED);
  REQUIRE(fvm_loader_read_many(cpu, NULL, sources, 2, NULL, outs) == FVM_ERR_UNSUPPORTED);
  REQUIRE(fvm_loader_read_start(cpu, NULL, sources, 2, NULL, &pending) == FVM_ERR_UNSUPPORTED);
  REQUIRE(fvm_loader_pending_test(pending, &ready) == FVM_ERR_UNSUPPORTED);
  REQUIRE(fvm_loader_pending_wait(pending, NULL, outs) == FVM_ERR_UNSUPPORTED);
  fvm_loader_pending_release(pending);

  the_typed_calls_and_callbacks_give(FVM_ERR_UNSUPPORTED);

  REQUIRE(a == 0 && b == 0 && !pending && !ready);
  REQUIRE(strstr(fvm_loader_last_error(), problem) && strstr(fvm_loader_last_error(), library));
  REQUIRE(fvm_loader_last_native_error() == 0);
}

static void *race_to_load(void *start) {
  pthread_barrier_wait(start);
  problem ? every_call_is_unsupported() : every_call_works();
  return NULL;
}

int main(int argc, char **argv) {
  REQUIRE(argc == 2 || argc == 3);
  library = argv[1];
  problem = argv[2];

  enum { THREADS = 8 };
  pthread_t threads[THREADS];
  pthread_barrier_t start;
  pthread_barrier_init(&start, NULL, THREADS);
  for (int i = 0; i < THREADS; i++) REQUIRE(pthread_create(&threads[i], NULL, race_to_load, &start) == 0);
  for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
  return 0;
}
