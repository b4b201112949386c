// Long waits: how much CPU the default policy takes, and how much later than spinning it returns.
#include <future>
#include <random>

#include "groups.hpp"
#include "ways.hpp"

namespace {

struct Wait {
  const char *name;
  double shortest, longest;
  Plan plan;
  std::optional<double> most_cores;
};

// A round is long, since a thread's last eight waits decide how it spends the next.
const Wait waits[] = {
    {"20 to 150 us", 20 * us, 150 * us, {10, 50, 10}, {}},
    {"1 ms each time", 1 * ms, 1 * ms, {1, 100, 8}, {}},
    {"10 ms each time", 10 * ms, 10 * ms, {1, 30, 8}, 0.15},
    {"1 s each time", 1 * second, 1 * second, {1, 2, 2}, 0.02},
};

// Any two cases wait for the same durations in the same order.
Case waiting(const Way &way, const Wait &wait) {
  return {way.name, [way, random = std::mt19937(1),
                     duration = std::uniform_real_distribution(wait.shortest, wait.longest)]() mutable {
            const double time = timed([&] {
              way.scalars->write(0, duration(random));
              way.read_and_check(0);
            });
            return time - way.scalars->overrun();
          }};
}

// The first way spins, and those from `ours` on are fvm's. Each section has a new thread, which knows nothing of the
// waits of the one before.
void run_waits(const Runner &runner, const std::string &device, const std::string &method, std::vector<Way> ways,
               size_t ours, void (*on_thread)(const std::function<void()> &)) {
  for (const Wait &wait : waits) {
    if (wait.longest > 100 * ms) {
      if (runner.quick) continue;
      ways.erase(ways.begin() + ours + 1, ways.end());
    }
    Section section = {device + ", waiting " + wait.name, method, wait.plan};
    for (size_t i = 0; i < ways.size(); ++i) {
      section.cases.push_back(waiting(ways[i], wait));
      if (i > 0) section.rows.push_back({figure::lateness, ways[i].name, ways[0].name});
      if (i >= ours) section.rows.push_back({figure::cores, ways[i].name, ways[i].name, wait.most_cores});
    }
    on_thread([&] { runner.run(section); });
  }
}

}  // namespace

void waits_group(const Runner &runner) {
  GpuWays gpu;
  run_waits(runner, "GPU",
            "A kernel of that length, then a read. Every case gets the same lengths, and lateness is the median of the "
            "differences.",
            {gpu.pinned, blocking_event(gpu.plain), gpu.read, gpu.item_inline, gpu.item_worker}, 2, on_a_new_thread);
}

void cpu_waits_group(const Runner &runner) {
  TensorScalars scalars(cpu);
  run_waits(runner, "CPU",
            "An op of that length, then a read. From 1 ms the op sleeps, and what it oversleeps is taken off. Both "
            "cases get the same lengths, and lateness is the median of the differences.",
            {item_call(scalars, "worker", spinning), item_call(scalars, "worker")}, 1,
            [](const std::function<void()> &body) { std::async(std::launch::async, body).get(); });
}
