// fvm uses no CPU when it is idle, and works with fewer cores than threads.
#include <sched.h>
#include <stdio.h>
#include <sys/stat.h>

#include "child.h"
#include "fixture.h"

// A worker that woke would count a sleep as it went back to sleep.
VM_TEST_WITH(ISOLATED, an_idle_worker_never_wakes) {
  fvm_tensor *x = new_word(stream, 1);
  RUN(stream, .out = x, .plus = 2);
  CHECK_WORD(x, 2);
  await_idle_worker(stream);
  fvm_counters before = counters();
  sleep_for(600 * MILLISECOND);
  CHECK_EQ(GROWTH(before, worker_sleeps) + GROWTH(before, wake_ups), 0);
  CHECK_WORD(x, 2);
}

static fvm_tensor *tensors[8];

static void take_turns(int index) {
  for (uint32_t i = 1; i <= test_rounds(100); i++) {
    RUN(stream, .out = tensors[index], .plus = i);
    CHECK_WORD(tensors[index], i);
  }
}

static void hold_to_one_core(void) {
  cpu_set_t one;
  CPU_ZERO(&one);
  CPU_SET(sched_getcpu(), &one);
  CHECK_EQ(sched_setaffinity(0, sizeof one, &one), 0);
}

static void serve_many_readers(void) {
  fixture_start();
  for (size_t i = 0; i < COUNT(tensors); i++) tensors[i] = new_word(stream, 0);
  in_parallel(COUNT(tensors), take_turns);
  fixture_stop();
}

TEST_WITH(ISOLATED, one_core_serves_many_readers_and_their_worker) {
  hold_to_one_core();
  serve_many_readers();
}

static char cgroup[256];

static bool set_in_cgroup(const char *file, const char *value) {
  char path[sizeof cgroup + 32];
  snprintf(path, sizeof path, "%s/%s", cgroup, file);
  FILE *setting = fopen(path, "r+");
  if (!setting) return false;
  fputs(value, setting);
  return fclose(setting) == 0;
}

static void serve_many_readers_in_the_cgroup(void) {
  CHECK(set_in_cgroup("cgroup.procs", "0"));
  serve_many_readers();
}

// The cgroup is the test's own, below the one that it runs in.
TEST_WITH(ON_CPU | ISOLATED, a_quota_of_half_a_core_serves_many_readers_and_their_worker) {
  char line[160], own[128];
  FILE *cgroups = fopen("/proc/self/cgroup", "r");
  while (cgroups && !*cgroup && fgets(line, sizeof line, cgroups)) {
    bool v1 = sscanf(line, "%*d:cpu:%127s", own) == 1 || sscanf(line, "%*d:cpu,cpuacct:%127s", own) == 1;
    if (v1 || sscanf(line, "0::%127s", own) == 1) {
      snprintf(cgroup, sizeof cgroup, "/sys/fs/cgroup%s%s/fvm-test-%d", v1 ? "/cpu" : "", own, getpid());
    }
  }
  if (cgroups) fclose(cgroups);
  if (mkdir(cgroup, 0755) != 0) test_skip("this user cannot make a cgroup");
  bool limited = set_in_cgroup("cpu.cfs_quota_us", "50000") || set_in_cgroup("cpu.max", "50000 100000");
  if (limited) in_child(serve_many_readers_in_the_cgroup);
  CHECK_EQ(rmdir(cgroup), 0);
  if (!limited) test_skip("a new cgroup has no CPU controller");
}
