// Others who can look at the device's progress: threads, processes, host functions and clocks.
#include <dlfcn.h>
#include <sys/resource.h>
#include <sys/time.h>
#include <sys/timeb.h>
#include <sys/times.h>
#include <sys/wait.h>

#include <atomic>
#include <chrono>
#include <cstring>
#include <future>
#include <thread>

#include "lazy.hpp"

LAZY_TEST(a_new_thread_sees_the_result) {
  Program program;
  program.produce_lazily();
  std::thread([&] { CHECK_EQ(download(program.result, program.second), kNew); }).join();
}

LAZY_TEST(a_new_threads_query_says_that_the_work_is_done) {
  Program program;
  program.produce_lazily();
  std::thread([&] { CHECK_EQ(cudaStreamQuery(program.first), cudaSuccess); }).join();
}

// This thread has had the context from the start, so its first call behind the sync is a launch.
LAZY_TEST(a_thread_that_was_waiting_sees_the_result) {
  std::promise<void> ready;
  std::promise<Program *> handed_over;
  std::thread thread([&] {
    MUST(cudaSetDevice(0));
    ready.set_value();
    const Program &program = *handed_over.get_future().get();
    MUST(add(program.second, program.other, program.result, 1));
    CHECK_EQ(download(program.other, program.second), kNew + 1);
  });
  ready.get_future().wait();
  Program program;
  program.produce(program.result);
  handed_over.set_value(&program);
  thread.join();
}

// glibc's own declaration is marked as deprecated.
extern "C" int old_clock(timeb *time) asm("ftime");

namespace {

// Another process, which reads a word through an IPC handle whenever it is asked. It starts before this one uses CUDA.
// The stand-in cannot share memory between processes. Its handle holds the address where the host can read the word.
class Neighbour {
 public:
  Neighbour() {
    CHECK(pipe(requests_) == 0 && pipe(answers_) == 0);
#ifdef __CUDACC__
    if (fork() != 0) return;
    close(requests_[1]);
    void *word = nullptr;
    for (cudaIpcMemHandle_t handle; ::read(requests_[0], &handle, sizeof handle) > 0;) {
      if (!word) MUST(cudaIpcOpenMemHandle(&word, handle, cudaIpcMemLazyEnablePeerAccess));
      const uint32_t value = download(static_cast<uint32_t *>(word), nullptr);
      CHECK_EQ(write(answers_[1], &value, sizeof value), sizeof value);
    }
    _exit(0);
#endif
  }

  uint32_t read(const cudaIpcMemHandle_t &handle) {
    if (test_backend == ON_STANDIN) {
      const uint32_t *word;
      memcpy(&word, &handle, sizeof word);
      return __atomic_load_n(word, __ATOMIC_ACQUIRE);
    }
    uint32_t value = 0;
    CHECK_EQ(write(requests_[1], &handle, sizeof handle), sizeof handle);
    CHECK_EQ(::read(answers_[0], &value, sizeof value), sizeof value);
    return value;
  }

 private:
  int requests_[2], answers_[2];
};

}  // namespace

TEST_WITH(ON_CUDA | UNOPENED, another_process_sees_the_result) {
  Neighbour neighbour;
  test_open_device();
  Program program;
  program.produce_lazily();
  cudaIpcMemHandle_t handle;
  MUST(cudaIpcGetMemHandle(&handle, program.result));
  CHECK_EQ(neighbour.read(handle), kNew);

  program.reset();
  program.needless_syncs(100);
  program.produce(program.result);
  CHECK_EQ(neighbour.read(handle), kNew);
}

namespace {

void count_call(void *calls) { ++*static_cast<std::atomic<int> *>(calls); }

// `enqueue` has count_call run on the first stream.
template <typename Enqueue>
void check_that_the_function_has_run(Program &program, const std::atomic<int> &calls, Enqueue enqueue) {
  int expected = 0;
  for (const Sync kind : {Sync::stream, Sync::device}) {
    program.needless_syncs(100);
    program.store_slowly(program.first, program.result);
    enqueue();
    program.sync(kind);
    CHECK_EQ(calls, ++expected);
  }
}

}  // namespace

LAZY_TEST(a_host_function_has_run_after_the_sync) {
  Program program;
  std::atomic<int> calls = 0;
  program.produce_lazily();
  check_that_the_function_has_run(program, calls, [&] { MUST(cudaLaunchHostFunc(program.first, count_call, &calls)); });
}

LAZY_TEST(a_graphs_host_function_has_run_after_the_sync) {
  Program program;
  std::atomic<int> calls = 0;
  program.produce_lazily();
  const cudaGraphExec_t graph =
      capture(program.second, [&] { MUST(cudaLaunchHostFunc(program.second, count_call, &calls)); });
  check_that_the_function_has_run(program, calls, [&] { MUST(cudaGraphLaunch(graph, program.first)); });
  MUST(cudaGraphExecDestroy(graph));
}

LAZY_TEST(a_timer_around_a_sync_includes_the_kernel) {
  Program program;
  for (const Sync kind : {Sync::stream, Sync::device}) {
    program.settle();
    const auto start = std::chrono::steady_clock::now();
    program.store_slowly(program.first, program.result);
    program.sync_lazily(kind);
    CHECK_GE(std::chrono::nanoseconds(std::chrono::steady_clock::now() - start).count(), kSlow * 9 / 10);
  }
}

// Some of these count CPU time, or only whole seconds. So the test is that the kernel has ended when the call returns.
LAZY_TEST(every_clock_is_read_after_the_kernel) {
  static timespec spec;
  static timeval value;
  static rusage usage;
  const std::pair<const char *, void (*)()> clocks[] = {{"clock_gettime", [] { clock_gettime(CLOCK_REALTIME, &spec); }},
                                                        {"gettimeofday", [] { gettimeofday(&value, nullptr); }},
                                                        {"clock", [] { clock(); }},
                                                        {"time", [] { time(nullptr); }},
                                                        {"timespec_get", [] { timespec_get(&spec, TIME_UTC); }},
                                                        {"getrusage", [] { getrusage(RUSAGE_SELF, &usage); }}};
  Program program;
  for (const auto &[name, read_clock] : clocks) check_that_it_waits(program, name, read_clock);
}

LAZY_TEST(so_are_the_two_clocks_that_the_swap_does_not_export) {
  if (test_is_sanitized()) test_skip("a sanitizer calls them through pointers that it has looked up");
  static tms ticks;
  static timeb milliseconds;
  Program program;
  check_that_it_waits(program, "times", [] { times(&ticks); });
  check_that_it_waits(program, "ftime", [] { old_clock(&milliseconds); });
}

LAZY_TEST(timing_events_are_complete_after_the_sync) {
  Program program;
  const cudaEvent_t start = new_event(0), end = new_event(0);
  MUST(cudaEventRecord(start, program.first));
  program.store_slowly(program.first, program.result);
  MUST(cudaEventRecord(end, program.first));
  program.sync(Sync::stream);
  float milliseconds;
  MUST(cudaEventElapsedTime(&milliseconds, start, end));
}
