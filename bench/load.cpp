// A busy host: another busy thread on the reader's core, and many threads that start reading at once.
#include <algorithm>
#include <atomic>
#include <deque>
#include <future>
#include <thread>

#include "groups.hpp"
#include "loops.hpp"
#include "one_core.hpp"

namespace {

// The kernel writes pinned memory, which `wait` watches.
Case watching(std::string name, DeviceScalars &scalars, int count, void (*wait)(bool (*)(void *), void *)) {
  struct Goal {
    uint32_t *word, value;
  };
  return {std::move(name), [=, &scalars, word = pinned<uint32_t>()] {
            const auto is_reached = [](void *argument) {
              const Goal *goal = static_cast<Goal *>(argument);
              return __atomic_load_n(goal->word, __ATOMIC_ACQUIRE) == goal->value;
            };
            *word = 0;
            return timed([&] {
                     for (Goal goal = {word.get(), 1}; goal.value <= static_cast<uint32_t>(count); ++goal.value) {
                       GPU_CHECK(launch_store_word(&kernels(), scalars.stream, goal.word, goal.value, 50 * us));
                       wait(is_reached, &goal);
                     }
                   }) /
                   count;
          }};
}

void beside_a_busy_thread(const Runner &runner) {
  GpuWays gpu;
  const OneCore held;
  std::atomic<bool> stop = false;
  const std::shared_ptr<void> stranger(nullptr, [&stop, thread = std::make_shared<std::thread>([&stop] {
                                                          while (!stop.load(std::memory_order_relaxed)) {
                                                          }
                                                        })](void *) { stop = true, thread->join(); });
  const int count = runner.quick ? 2 : 600;
  const std::string method = "The time for each of 600 iterations, while a thread that never rests shares the core.";
  const Lengths lengths = in_turn(50 * us, 50 * us);
  Section reads = {"GPU, 50 us kernels beside a busy thread", method, {5, 1, 0}, {loop(gpu.pinned, lengths, count)}};
  for (const Way &way : {gpu.read, gpu.item_inline}) add_against_first(reads, loop(way, lengths, count), 1.15);
  add_against_first(reads, loop(gpu.item_worker, lengths, count));
  runner.run(reads);

  const auto spin = [](bool (*condition)(void *), void *context) {
    while (!condition(context)) {
    }
  };
  const auto by_fvm = [](bool (*condition)(void *), void *context) {
    check(fvm_wait_until(condition, context, nullptr));
  };
  Section waits = {"GPU, fvm_wait_until beside a busy thread",
                   method,
                   {5, 1, 0},
                   {watching("a plain spin", gpu.plain, count, spin)}};
  add_against_first(waits, watching("fvm_wait_until", gpu.plain, count, by_fvm), 1.5);
  runner.run(waits);
}

// Each thread launches and reads until the last has made some reads too. Returns the longest read.
double worst_read(const std::vector<Way> &ways) {
  CUcontext context;
  GPU_CHECK(cu.CtxGetCurrent(&context));
  std::atomic<size_t> warmed_up = 0;
  const auto run = [&](const Way &way) {
    GPU_CHECK(cu.CtxSetCurrent(context));
    double worst = 0;
    for (int reads = 1; warmed_up < ways.size(); ++reads) {
      way.scalars->write(0);
      try {
        worst = std::max(worst, timed([&] { way.read_and_check(0); }));
      } catch (...) {
        warmed_up = ways.size();
        throw;
      }
      warmed_up += reads == 10;
    }
    return worst;
  };
  std::vector<std::future<double>> threads;
  for (const Way &way : ways) threads.push_back(std::async(std::launch::async, run, way)), sleep_for(1 * ms);
  double worst = 0;
  for (std::future<double> &thread : threads) worst = std::max(worst, thread.get());
  return worst;
}

void threads_start(const Runner &runner) {
  std::deque<DeviceScalars> own(runner.quick ? 4 : 64);
  std::vector<Way> usual, ours;
  for (DeviceScalars &scalars : own) usual.push_back(pinned_sync(scalars)), ours.push_back(read_call(scalars));
  const std::string stock = usual[0].name, fvm = ours[0].name;
  runner.run(
      {"GPU, the worst read when 64 threads start",
       "A thread starts every millisecond, and launches tiny kernels and reads on a stream of its own. The usual "
       "way's buffers are pinned beforehand. With three trials, p99 is the worst of them.",
       {3, 1, 0},
       {{fvm, [&] { return worst_read(ours); }}, {stock, [&] { return worst_read(usual); }}},
       {{figure::worst, stock, stock}, {figure::worst, fvm, fvm, 100 * ms}}});
}

}  // namespace

// First of all groups, since its threads should find nothing set up.
void load_group(const Runner &runner) {
  threads_start(runner);
  beside_a_busy_thread(runner);
}
