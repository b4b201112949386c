// Loops of a program's own kernels, copies and syncs.
#undef NDEBUG
#include <algorithm>
#include <cassert>
#include <random>

#include "loops.hpp"

namespace {

constexpr int kBlock = 256;

int fetch(const int *on_device) {
  int value;
  check(cudaMemcpy(&value, on_device, sizeof value, cudaMemcpyDeviceToHost));
  return value;
}

__global__ void add_one(int *count) { ++*count; }

__global__ void add_one_or_assert(int *count) {
  assert(*count >= 0);
  ++*count;
}

__global__ void add_one_after_10_ms(int *count) {
  unsigned long long start, now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
  do {
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  } while (now - start < 10'000'000);
  ++*count;
}

void six_kernels_with_syncs(const char *name) {
  int *count = to_device(std::vector{0});
  measure(name, 200, [&](int, Outcome &outcome) {
    for (int kernel = 0; kernel < 6; ++kernel) {
      add_one<<<1, 1>>>(count);
      check(cudaDeviceSynchronize());
    }
    outcome.step(fetch(count));
  });
}

constexpr int kNodes = 1 << 16, kDegree = 6;

__global__ void start_from(int root, int *levels) {
  const int node = blockIdx.x * kBlock + threadIdx.x;
  levels[node] = node == root ? 0 : -1;
}

__global__ void expand(const int *edges, int *levels, int level, int *found) {
  const int node = blockIdx.x * kBlock + threadIdx.x;
  if (levels[node] != level) return;
  for (int edge = 0; edge < kDegree; ++edge) {
    int *next = &levels[edges[node * kDegree + edge]];
    if (*next < 0 && atomicCAS(next, -1, level + 1) < 0) atomicAdd(found, 1);
  }
}

void breadth_first_search() {
  std::mt19937 random(1);
  std::vector<int> targets(kNodes * kDegree);
  for (int &target : targets) target = random() % kNodes;
  int *edges = to_device(targets), *levels = to_device(std::vector<int>(kNodes)), *found = to_device(std::vector{0});
  measure("BFS of 65,536 nodes", 40, [&](int root, Outcome &outcome) {
    start_from<<<kNodes / kBlock, kBlock>>>(root, levels);
    for (int level = 0, count = 1; count > 0; ++level) {
      check(cudaMemset(found, 0, sizeof count));
      expand<<<kNodes / kBlock, kBlock>>>(edges, levels, level, found);
      outcome.step(count = fetch(found));
    }
  });
}

constexpr int kSide = 512;

// A Jacobi sweep. Floats that are not negative order as their bits do, so the largest change is an integer maximum.
__global__ void relax(const float *old_grid, float *grid, int *largest_change) {
  const int cell = blockIdx.x * kBlock + threadIdx.x, row = cell / kSide, column = cell % kSide;
  if (row == 0 || column == 0 || row == kSide - 1 || column == kSide - 1) return;
  grid[cell] = (old_grid[cell - 1] + old_grid[cell + 1] + old_grid[cell - kSide] + old_grid[cell + kSide]) / 4;
  const int change = __float_as_int(fabsf(grid[cell] - old_grid[cell]));
  if (change > *largest_change) atomicMax(largest_change, change);
}

void stencil() {
  std::vector<float> hot_edge(kSide * kSide);
  std::fill_n(hot_edge.begin(), kSide, 1.0f);
  float *old_grid = to_device(hot_edge), *grid = to_device(hot_edge);
  int *change = to_device(std::vector{0});
  measure("a Jacobi stencil, 512²", 400, [&](int, Outcome &outcome) {
    check(cudaMemset(change, 0, sizeof(int)));
    relax<<<kSide * kSide / kBlock, kBlock>>>(old_grid, grid, change);
    std::swap(old_grid, grid);
    outcome.step(fetch(change));
  });
}

}  // namespace

void work_for_10_ms(int *count) { add_one_after_10_ms<<<1, 1>>>(count); }

void reads() {
  int *flag = to_device(std::vector{0});
  measure("a kernel, and a `cudaMemcpy` of its flag", 800, [&](int, Outcome &outcome) {
    add_one<<<1, 1>>>(flag);
    outcome.step(fetch(flag));
  });
  measure("a `cudaMemcpy` of a value that is ready", 800, [&](int, Outcome &outcome) { outcome.step(fetch(flag)); });
  breadth_first_search();
  stencil();
}

void syncs() {
  int *count = to_device(std::vector{0});
  measure("a kernel, a device sync and a copy", 600, [&](int, Outcome &outcome) {
    add_one<<<1, 1>>>(count);
    check(cudaDeviceSynchronize());
    outcome.step(fetch(count));
  });
  six_kernels_with_syncs("six kernels with a device sync after each, and a copy");
}

void launches() {
  int *count = to_device(std::vector{0});
  measure("launches alone", 4000, [&](int, Outcome &outcome) {
    add_one<<<1, 1>>>(count);
    outcome.step(0);
  });
}

void long_waits() {
  int *count = to_device(std::vector{0});
  cudaEvent_t event;
  check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
  measure("a 10 ms kernel and a copy", 4, [&](int, Outcome &outcome) {
    work_for_10_ms(count);
    outcome.step(fetch(count));
  });
  measure("a 10 ms kernel and a device sync", 4, [&](int, Outcome &outcome) {
    work_for_10_ms(count);
    check(cudaDeviceSynchronize());
    outcome.step(0);
  });
  measure("a 10 ms kernel and an event sync", 4, [&](int, Outcome &outcome) {
    work_for_10_ms(count);
    check(cudaEventRecord(event));
    check(cudaEventSynchronize(event));
    outcome.step(0);
  });
}

// The first loop is the best that a program can do by hand, without fvm, for the first loop of `reads`.
void pinned_memory() {
  int *flag = to_device(std::vector{0}), *pinned;
  check(cudaMallocHost(&pinned, sizeof *pinned));
  measure("a kernel, a copy to pinned memory and a stream sync", 800, [&](int, Outcome &outcome) {
    add_one<<<1, 1>>>(flag);
    check(cudaMemcpyAsync(pinned, flag, sizeof *flag, cudaMemcpyDeviceToHost));
    check(cudaStreamSynchronize(nullptr));
    outcome.step(*pinned);
  });
  six_kernels_with_syncs("the six kernels with syncs, in a program that has pinned memory");
}

void asserts() {
  int *flag = to_device(std::vector{0});
  measure("a kernel that can assert, and a copy", 800, [&](int, Outcome &outcome) {
    add_one_or_assert<<<1, 1>>>(flag);
    outcome.step(fetch(flag));
  });
}
