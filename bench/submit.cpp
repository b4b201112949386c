// What an op costs its caller, and how many run in a second.
#include "submit.hpp"

#include "groups.hpp"

// Each sum feeds the next two, so the last value depends on every op.
static void submit_sums(TensorScalars &scalars, size_t count) {
  for (size_t i = 0; i < count; ++i) scalars.add(i % 3, (i + 1) % 3, (i + 2) % 3);
}

static void check_last_sum(TensorScalars &scalars, size_t count) {
  const size_t last = (count - 1) % 3;
  float value;
  check(fvm_tensor_item_f32(scalars.tensors[last], &value));
  scalars.expect(last, value);
}

Case submit_burst(std::string name, TensorScalars &scalars, size_t count, double pause) {
  return {std::move(name), [&scalars, count, pause] {
            scalars.renew(3);
            if (pause > 0) sleep_for(pause);
            const double time = timed([&] { submit_sums(scalars, count); });
            check_last_sum(scalars, count);
            return time / count;
          }};
}

Case sustained(std::string name, TensorScalars &scalars, size_t count) {
  return {std::move(name), [&scalars, count] {
            scalars.renew(3);
            const double time = timed([&] {
              submit_sums(scalars, count);
              check_last_sum(scalars, count);
            });
            return time / count;
          }};
}

// The same without fvm, from the first launch to the last or, with `until_read`, to the value.
static Case launches(const Way &way, size_t count, bool until_read, double pause = 0) {
  return {"cuLaunchKernel", [=] {
            if (pause > 0) sleep_for(pause);
            const double launching = timed([&] {
              for (size_t i = 0; i < count; ++i) way.scalars->write(0);
            });
            const double reading = timed([&] { way.read_and_check(0); });
            return (launching + (until_read ? reading : 0)) / count;
          }};
}

void submit_group(const Runner &runner) {
  GpuWays gpu(3);
  const std::string launch = "cuLaunchKernel", to_worker = "submit, worker", to_inline = "submit, inline";

  const std::string alone = "submit, worker, one alone";
  runner.run({"GPU, the caller's cost of an op",
              "Each op has 3 operands and 32 bytes of arguments, and launches a kernel. A burst of 16 goes into an "
              "empty queue while the worker is awake, between two clock readings, and its time is divided by 16. "
              "One alone includes a clock reading.",
              {10, 100, 10, settling_time},
              {launches(gpu.pinned, 16, false), submit_burst(to_worker, gpu.on_worker, 16),
               submit_burst(alone, gpu.on_worker, 1), submit_burst(to_inline, gpu.on_inline, 16)},
              {{figure::median, to_worker, launch, 120},
               {figure::median, alone, launch},
               {figure::excess, to_inline, launch}}});

  runner.run({"GPU, the caller's cost of an op, after idling",
              "One such op after 3 ms of sleep, so the worker has to be woken.",
              {5, 10, 0},
              {launches(gpu.pinned, 1, false, 3 * ms), submit_burst(to_worker, gpu.on_worker, 1, 3 * ms)},
              {{figure::ratio, to_worker, launch}}});

  const size_t count = runner.quick ? 1500 : 5000;
  runner.run({"GPU, sustained ops",
              "The time for each of " + std::to_string(count) +
                  " tiny kernels, more than the queue holds, until the last one's value is read.",
              {5, 1, 0},
              {launches(gpu.pinned, count, true), sustained(to_worker, gpu.on_worker, count),
               sustained(to_inline, gpu.on_inline, count)},
              {{figure::rate, launch, launch}, {figure::rate, to_worker, launch}, {figure::rate, to_inline, launch}}});
}
