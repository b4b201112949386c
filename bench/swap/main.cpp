// swap_loops PERCENT GROUP...: runs those groups of loops, each for that percentage of its usual number of steps.
// compare.py runs it with the swap and without, and tells it on standard input when to take a turn.
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <iostream>
#include <string>
#include <string_view>
#include <utility>

#include "loops.hpp"

namespace {

// They run in this order. Pinned memory ends lazy syncs for the rest of a process, and a kernel that can assert
// changes how its later reads are made, so those two come last.
constexpr std::pair<std::string_view, void (*)()> kGroups[] = {
    {"reads", reads},         {"syncs", syncs},     {"launches", launches},    {"cublas", cublas_loops},
    {"thrust", thrust_loops}, {"long", long_waits}, {"pinned", pinned_memory}, {"asserts", asserts}};

int percent;

void take_a_turn(int rounds, const Round &round) {
  Outcome outcome;
  // The swap goes by a thread's last eight long waits, so even a loop of few steps warms up for that many.
  for (int i = 0; i < std::max(8, rounds / 4); ++i) round(i, outcome);
  check(cudaDeviceSynchronize());

  outcome.steps = 0;
  const auto start = std::chrono::steady_clock::now();
  const clock_t cpu_start = clock();
  for (int i = 0; i < rounds; ++i) round(i, outcome);
  check(cudaDeviceSynchronize());
  const double seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  const double cores = static_cast<double>(clock() - cpu_start) / CLOCKS_PER_SEC / seconds;
  std::cout << seconds * 1e6 / outcome.steps << ' ' << cores << ' ' << outcome.hash << std::endl;
}

}  // namespace

void check(cudaError_t code) {
  if (code == cudaSuccess) return;
  fprintf(stderr, "swap_loops: %s\n", cudaGetErrorString(code));
  exit(EXIT_FAILURE);
}

void measure(const char *name, int rounds, const Round &round) {
  std::cout << name << std::endl;
  for (std::string line; std::getline(std::cin, line) && !line.empty();) {
    take_a_turn(std::max(1, rounds * percent / 100), round);
  }
}

int main(int argc, char **argv) {
  if (argc < 3 || (percent = atoi(argv[1])) <= 0) {
    fputs("usage: swap_loops PERCENT GROUP...\n", stderr);
    return EXIT_FAILURE;
  }
  for (const auto &[name, run] : kGroups) {
    if (std::find(argv + 2, argv + argc, name) != argv + argc) run();
  }
}
