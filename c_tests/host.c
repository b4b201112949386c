// Threads, time, memory use and seeded random numbers.
#define _GNU_SOURCE
#include "host.h"

#include <malloc.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>

#include "harness.h"

typedef struct {
  void (*run)(void *argument);
  void *argument;
} thread_start;

static void *run_thread(void *boxed) {
  thread_start start = *(thread_start *)boxed;
  free(boxed);
  start.run(start.argument);
  return NULL;
}

pthread_t spawn(void (*run)(void *argument), void *argument) {
  thread_start *start = malloc(sizeof *start);
  *start = (thread_start){run, argument};
  pthread_t thread;
  CHECK_EQ(pthread_create(&thread, NULL, run_thread, start), 0);
  return thread;
}

void join(pthread_t thread) { CHECK_EQ(pthread_join(thread, NULL), 0); }

typedef struct {
  pthread_t thread;
  pthread_barrier_t *start;
  void (*run)(int index);
  int index;
} member;

static void run_member(void *argument) {
  member *self = argument;
  pthread_barrier_wait(self->start);
  self->run(self->index);
}

void in_parallel(int count, void (*run)(int index)) {
  member members[count];
  pthread_barrier_t start;
  pthread_barrier_init(&start, NULL, count);
  for (int i = 0; i < count; i++) {
    members[i] = (member){.start = &start, .run = run, .index = i};
    members[i].thread = spawn(run_member, &members[i]);
  }
  for (int i = 0; i < count; i++) join(members[i].thread);
  pthread_barrier_destroy(&start);
}

void sleep_for(int64_t nanoseconds) { nanosleep(&(struct timespec){nanoseconds / SECOND, nanoseconds % SECOND}, NULL); }

int64_t clock_ns(clockid_t clock) {
  struct timespec now;
  CHECK_EQ(clock_gettime(clock, &now), 0);
  return now.tv_sec * SECOND + now.tv_nsec;
}

int64_t heap_bytes(void) {
  if (test_is_sanitized()) return 0;
#if __GLIBC_PREREQ(2, 33)
  struct mallinfo2 heap = mallinfo2();
#else
  struct mallinfo heap = mallinfo();
#endif
  return (int64_t)heap.uordblks + (int64_t)heap.hblkhd;
}

int core_count(void) {
  cpu_set_t cores;
  CHECK_EQ(sched_getaffinity(0, sizeof cores, &cores), 0);
  return CPU_COUNT(&cores);
}

int thread_count(void) {
  FILE *status = fopen("/proc/self/status", "r");
  CHECK(status);
  char line[256];
  int count = 0;
  while (fgets(line, sizeof line, status)) sscanf(line, "Threads: %d", &count);
  fclose(status);
  return count;
}

uint64_t setting(const char *name, uint64_t otherwise) {
  const char *text = getenv(name);
  if (!text || !*text) return otherwise;
  char *end = NULL;
  double number = strtod(text, &end);
  if (*end || !(number >= 1 && number < 1e18)) FAIL("%s is \"%s\", which is no positive count", name, text);
  return (uint64_t)number;
}

// SplitMix64, which takes any seed.
uint32_t random_word(uint64_t *state) {
  uint64_t mixed = *state += 0x9E3779B97F4A7C15;
  mixed = (mixed ^ (mixed >> 30)) * 0xBF58476D1CE4E5B9;
  mixed = (mixed ^ (mixed >> 27)) * 0x94D049BB133111EB;
  return (uint32_t)(mixed >> 32);
}

uint32_t random_below(uint64_t *state, uint32_t bound) { return random_word(state) % bound; }
