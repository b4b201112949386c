// A warm read and a warm submit allocate nothing, on any thread. This program replaces malloc to count.
#include <dlfcn.h>
#include <errno.h>

#include "fixture.h"

void *__libc_malloc(size_t size), *__libc_calloc(size_t count, size_t size), *__libc_realloc(void *old, size_t size);
void *__libc_memalign(size_t alignment, size_t size);

enum { ROUNDS = 300, MOST_GROWTH = 64 };

static atomic_bool counting;
static atomic_int allocations;
static bool (*inside_driver)(void);

// A driver allocates as it likes. The stand-in says when it is running, and a real one is known by its address.
static void count(void *caller) {
  // Asking the stand-in may allocate its thread-local storage.
  static _Thread_local bool asking;
  if (!counting || asking) return;
  asking = true;
  Dl_info found;
  bool drivers = inside_driver ? inside_driver() : dladdr(caller, &found) && strstr(found.dli_fname, "libcuda");
  allocations += !drivers;
  asking = false;
}

void *malloc(size_t size) {
  count(__builtin_return_address(0));
  return __libc_malloc(size);
}

void *calloc(size_t items, size_t size) {
  count(__builtin_return_address(0));
  return __libc_calloc(items, size);
}

void *realloc(void *old, size_t size) {
  count(__builtin_return_address(0));
  return __libc_realloc(old, size);
}

int posix_memalign(void **out, size_t alignment, size_t size) {
  count(__builtin_return_address(0));
  *out = __libc_memalign(alignment, size);
  return *out ? 0 : ENOMEM;
}

static int allocations_in(void (*work)(void)) {
  inside_driver = test_backend == ON_STANDIN ? standin()->inside : NULL;
  allocations = 0;
  counting = true;
  for (int i = 0; i < ROUNDS; i++) work();
  counting = false;
  return allocations;
}

// After the warm-up, a stream's lists of events still double whenever the device falls further behind than it has yet.
// Timing decides in which run that happens, but the limit on unfinished ops bounds how often.
static void check_allocates_nothing(void (*work)(void)) {
  allocations_in(work);
  for (int growth = 0, made; (made = allocations_in(work)) != 0;) CHECK_LE(growth += made, MOST_GROWTH);
}

static fvm_tensor *x, *operands[8];
static void *memory, *native;

static void make_a_view(void) {
  fvm_tensor *view = NULL;
  CHECK_OK(fvm_tensor_view(x, 0, NULL, NULL, 0, &view));
  fvm_tensor_release(view);
}

WORKER_TEST(fvms_allocations_are_seen) {
  x = new_word(stream, 1);
  CHECK_GE(allocations_in(make_a_view), ROUNDS);
}

static void read_memory(void) { CHECK_OK(fvm_read(test_device, native, memory, 4, &(uint32_t){0})); }

WORKER_TEST(fvm_read_allocates_nothing) {
  memory = new_memory(&(uint32_t){1}, 4);
  native = new_native_stream();
  check_allocates_nothing(read_memory);
}

static void read_item(void) { CHECK_OK(fvm_tensor_item_f32(x, &(float){0})); }

static void write_and_read_item(void) {
  RUN(stream, .out = x);
  read_item();
}

static void read_ahead(void) {
  RUN(stream, .out = x);
  RUN(stream, .name = "unrelated");
  read_item();
}

VM_TEST(an_item_allocates_nothing_whether_it_is_ready_queued_or_ahead) {
  x = ready_word(stream, 1);
  check_allocates_nothing(read_item);
  check_allocates_nothing(write_and_read_item);
  check_allocates_nothing(read_ahead);
}

static void submit_largest_op(void) {
  static const char args[64];
  CHECK_OK(fvm_submit(stream, OP(.name = "an op with a name", .run = do_nothing, .args = args, .args_size = sizeof args,
                                 .reads = operands, .read_count = 5, .writes = operands + 5, .write_count = 3)));
}

static void submit_and_flush(void) {
  for (int i = 0; i < 4; i++) submit_largest_op();
  CHECK_OK(fvm_stream_flush(stream));
}

VM_TEST(a_submit_of_8_operands_and_64_bytes_allocates_nothing) {
  for (size_t i = 0; i < COUNT(operands); i++) operands[i] = new_word(stream, 0);
  check_allocates_nothing(submit_and_flush);
}
