// The caller's wait goes through fvm's waiter.
#include <cstdlib>
#include <thread>

#include "host.h"

TEST_WITH(ON_CPU, a_long_wait_sleeps) {
  const uint64_t sleeps = counters().sleeps;
  oneflow::SpinCounter counter = {1};
  std::thread worker([&] {
    while (counters().sleeps == sleeps) std::this_thread::yield();
    counter.count--;
  });
  CHECK(oneflow_wait(counter));
  CHECK_EQ(counter.count, 0);
  worker.join();
}

TEST_WITH(ON_CPU | ISOLATED, a_worker_that_needs_the_gil_gets_it) {
  oneflow::SpinCounter counter = {1};
  gil_held = true;
  std::thread worker([&] {
    while (gil_held) std::this_thread::yield();
    counter.count--;
  });
  CHECK(oneflow_wait(counter));
  CHECK(gil_held);
  worker.join();
}

// Stock's loop cannot fail, and a caller that left early would leave the worker writing to a dead stack.
TEST_WITH(ON_CPU | ISOLATED, no_timeout_ends_a_wait) {
  setenv("FVM_TIMEOUT_SECONDS", "0.01", 1);
  setenv("ONEFLOW_TIMEOUT_SECONDS", "1", 1);
  wait_for_worker(1200);
  if (is_mock()) CHECK_EQ(mock_count("mock_waits"), 0);
}
