// Helpers for the CUDA examples. They check a CUDA call, and time several ways to get one number side by side.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <stdexcept>
#include <string>
#include <vector>

inline void check(cudaError_t error) {
  if (error != cudaSuccess) throw std::runtime_error(cudaGetErrorString(error));
}

inline void skip_without_gpu() {
  if (cudaError_t error = cudaFree(nullptr)) {
    std::printf("skipped: %s\n", cudaGetErrorString(error));
    std::exit(77);
  }
}

struct Way {
  std::string name;
  std::function<double()> run;
};

// Runs each way in turn for 100 calls, repeats that 21 times, and checks every value. For each way it prints the time
// of one call in the median round, and the ratio of that time to the first way's.
inline void compare(const char *title, double expected, const std::vector<Way> &ways) {
  constexpr int ROUNDS = 21, CALLS = 100;
  std::vector<std::vector<double>> times(ways.size());
  for (int round = 0; round < ROUNDS; round++) {
    for (size_t w = 0; w < ways.size(); w++) {
      const auto start = std::chrono::steady_clock::now();
      for (int call = 0; call < CALLS; call++) {
        if (ways[w].run() != expected) throw std::runtime_error(ways[w].name + " gave a wrong value");
      }
      times[w].push_back(std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count());
    }
  }
  std::printf("%s:\n", title);
  for (size_t w = 0; w < ways.size(); w++) {
    std::sort(times[w].begin(), times[w].end());
    const double loop = times[w][ROUNDS / 2];
    std::printf("  %-40s %7.2f us  (%.2fx)\n", ways[w].name.c_str(), loop / CALLS, loop / times[0][ROUNDS / 2]);
  }
}
