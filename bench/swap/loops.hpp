// What the benchmark's loops share. They are plain CUDA programs, which know nothing of fvm.
#pragma once

#include <cuda_runtime.h>

#include <cstdint>
#include <functional>
#include <vector>

// Ends the program if a call failed.
void check(cudaError_t code);

// Counts a loop's steps, and hashes the value that each step brought to the host.
struct Outcome {
  long steps = 0;
  uint64_t hash = 0;
  void step(uint64_t value) { ++steps, hash = hash * 31 + value; }
};

using Round = std::function<void(int round, Outcome &)>;

// In each turn that compare.py asks for, times `rounds` calls as a whole, up to the end of their work on the device.
void measure(const char *name, int rounds, const Round &round);

template <typename T>
T *to_device(const std::vector<T> &values) {
  T *copy;
  check(cudaMalloc(&copy, values.size() * sizeof(T)));
  check(cudaMemcpy(copy, values.data(), values.size() * sizeof(T), cudaMemcpyHostToDevice));
  return copy;
}

// Launches a kernel that runs for 10 ms, and then adds 1 to `*count`.
void work_for_10_ms(int *count);

// The groups of loops, in loops.cu and libraries.cu.
void reads();
void syncs();
void launches();
void long_waits();
void pinned_memory();
void asserts();
void cublas_loops();
void thrust_loops();
