// Threads, time, memory use and seeded random numbers.
#ifndef FVM_TEST_HOST_H
#define FVM_TEST_HOST_H

#include <pthread.h>
#include <stdint.h>
#include <time.h>

#define MICROSECOND INT64_C(1000)
#define MILLISECOND INT64_C(1000000)
#define SECOND INT64_C(1000000000)

// The harness ends a case whose condition never comes true.
#define AWAIT(condition) \
  while (!(condition)) sleep_for(100 * MICROSECOND)
// Repeats a call of fvm's for as long as it times out, and checks that it then succeeds.
#define CHECK_OK_IN_THE_END(call)                 \
  do {                                            \
    fvm_status status_;                           \
    AWAIT((status_ = (call)) != FVM_ERR_TIMEOUT); \
    CHECK_OK(status_);                            \
  } while (0)

// The new thread has no CUDA context.
pthread_t spawn(void (*run)(void *argument), void *argument);
void join(pthread_t thread);
// Calls `run` on `count` threads at once, each with its index, and waits for them.
void in_parallel(int count, void (*run)(int index));

void sleep_for(int64_t nanoseconds);
int64_t clock_ns(clockid_t clock);

// The bytes that malloc has handed out, or 0 under a sanitizer.
int64_t heap_bytes(void);
int thread_count(void);
// The number of cores that this thread may run on.
int core_count(void);

// The number in an environment variable, such as 500 or 1e8.
uint64_t setting(const char *name, uint64_t otherwise);

uint32_t random_word(uint64_t *state);
uint32_t random_below(uint64_t *state, uint32_t bound);

#endif
