// Never slower than a copy and a sync: behind kernels of uneven length, after idling, and for an unlucky value.
#include "loops.hpp"

#include <random>

#include "groups.hpp"

Lengths at_random(double shortest, double longest) {
  return [random = std::mt19937(1), length = std::uniform_real_distribution(shortest, longest)]() mutable {
    return length(random);
  };
}

Lengths in_turn(double first, double second) {
  return [=, turn = 0]() mutable { return turn++ % 2 ? second : first; };
}

Case loop(const Way &way, Lengths lengths, int count, bool beyond_kernels) {
  return {way.name, [=] {
            double total = 0;
            for (int i = 0; i < count; ++i) {
              const double length = lengths();
              if (length == ready_by_then) way.scalars->renew();
              total += timed([&] {
                if (length != ready_by_then) way.scalars->write(0, length);
                way.read_and_check(0);
              });
              if (beyond_kernels && length > 0) total -= length;
            }
            return total / count;
          }};
}

void add_against_first(Section &section, Case subject, std::optional<double> target) {
  section.rows.push_back({figure::loop_ratio, subject.name, section.cases.front().name, target});
  section.cases.push_back(std::move(subject));
}

static void uneven_kernels(const Runner &runner, GpuWays &gpu) {
  const struct {
    const char *name;
    Lengths lengths;
    int count;
  } works[] = {{"250 and 400 us in turn", in_turn(250 * us, 400 * us), 60},
               {"0.2 to 0.6 ms", at_random(0.2 * ms, 0.6 * ms), 50},
               {"0.5 to 1.5 ms", at_random(0.5 * ms, 1.5 * ms), 30},
               {"2 to 6 ms", at_random(2 * ms, 6 * ms), 20},
               {"9 to 11 ms", at_random(9 * ms, 11 * ms), 16},
               {"0.2 to 20 ms", at_random(0.2 * ms, 20 * ms), 16}};
  for (const auto &[name, lengths, count] : works) {
    const int iterations = runner.quick ? 1 : count;
    Section section = {std::string("GPU, a loop of kernels of ") + name,
                       "The time of a whole loop of a kernel and its read, for each iteration.",
                       {3, 1, 0},
                       {loop(gpu.pinned, lengths, iterations)}};
    for (const Way &way : {gpu.read, gpu.item_inline})
      add_against_first(section, loop(way, lengths, iterations), 1.005);
    add_against_first(section, loop(gpu.item_worker, lengths, iterations));
    runner.run(section);
  }
}

static Section first_after_idling(const Runner &runner, GpuWays &gpu) {
  const auto idling = [count = runner.quick ? 1 : 10](const Way &way) {
    return repeated(after_idling(op_then_read(way)), count);
  };
  Section section = {"GPU, tiny kernel then read, after idling",
                     "As the first work after 5 ms of sleep, which the time leaves out. The mean of 10 in a row.",
                     {9, 1, 0},
                     {idling(gpu.pinned)}};
  for (const Way &way : {gpu.read, gpu.item_inline}) add_against_first(section, idling(way), 1.05);
  add_against_first(section, idling(gpu.item_worker));
  return section;
}

// Such a value looks like one that has not arrived. 0xa5 is a thread's first sentinel, and the others follow it.
static Section sentinel(GpuWays &gpu) {
  const auto constant = [&](const char *name, const Way &way, uint32_t first, uint32_t step) {
    return Case{name, [=, bits = first]() mutable {
                  way.scalars->write_bits(0, bits, 0);
                  way.scalars->finish();
                  bits = bits == 0xa7a7a7a7 ? 0x98989898 : bits + step;
                  return timed([&] {
                           for (int i = 0; i < 200; ++i) way.read_and_check(0);
                         }) /
                         200;
                }};
  };
  Section section = {"GPU, a value whose bytes all equal the sentinel",
                     "The time for each of 200 reads of one ready value. The unlucky one changes with each loop, to "
                     "whichever byte is next among the sentinels.",
                     {16, 1, 0},
                     {constant("fvm_read, another value", gpu.read, 0x3f800000, 0)}};
  add_against_first(section, constant("fvm_read", gpu.read, 0xa5a5a5a5, 0x01010101), 1.05);
  add_against_first(section, constant("pinned copy + sync", gpu.pinned, 0xa5a5a5a5, 0));
  return section;
}

void loops_group(const Runner &runner) {
  GpuWays gpu;
  uneven_kernels(runner, gpu);
  runner.run(first_after_idling(runner, gpu));
  runner.run(sentinel(gpu));
}
