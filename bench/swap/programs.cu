// programs [pinned]: plain CUDA programs that know nothing of fvm, each with a copy to the host at every step.
// Each prints its name, its microseconds a step, the share of a core that it used, and its result, between tabs.
// With `pinned` they copy as someone who has tuned them by hand would: to pinned memory, and then a sync.
#include <thrust/execution_policy.h>
#include <thrust/reduce.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <ctime>
#include <random>
#include <vector>

namespace {

constexpr int kBlock = 256;
int *pinned;

void check(cudaError_t code) {
  if (code == cudaSuccess) return;
  fprintf(stderr, "programs: %s\n", cudaGetErrorString(code));
  exit(EXIT_FAILURE);
}

template <typename T>
T *to_device(const std::vector<T> &values) {
  T *copy;
  check(cudaMalloc(&copy, values.size() * sizeof(T)));
  check(cudaMemcpy(copy, values.data(), values.size() * sizeof(T), cudaMemcpyHostToDevice));
  return copy;
}

int fetch(const int *on_device) {
  int value;
  if (pinned) {
    check(cudaMemcpyAsync(pinned, on_device, sizeof value, cudaMemcpyDeviceToHost));
    check(cudaStreamSynchronize(nullptr));
    return *pinned;
  }
  check(cudaMemcpy(&value, on_device, sizeof value, cudaMemcpyDeviceToHost));
  return value;
}

struct Outcome {
  long steps = 0;
  unsigned long hash = 0;
  void step(int value) { ++steps, hash = hash * 31 + value; }
};

double thread_seconds() {
  timespec now;
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return now.tv_sec + now.tv_nsec / 1e9;
}

// Times `rounds` calls as a whole, after a tenth as many to warm up.
template <typename Round>
void measure(const char *name, int rounds, Round round) {
  Outcome outcome;
  for (int i = 0; i <= rounds / 10; ++i) round(i, outcome);
  outcome.steps = 0;
  const auto start = std::chrono::steady_clock::now();
  const double cpu_start = thread_seconds();
  for (int i = 0; i < rounds; ++i) round(i, outcome);
  const double seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  const double cores = (thread_seconds() - cpu_start) / seconds;
  printf("%s\t%f\t%f\t%lx\n", name, seconds * 1e6 / outcome.steps, cores, outcome.hash);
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
  measure("BFS, 65,536 nodes", 300, [&](int root, Outcome &outcome) {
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
  measure("Jacobi stencil, 512 x 512", 3000, [&](int, Outcome &outcome) {
    check(cudaMemset(change, 0, sizeof(int)));
    relax<<<kSide * kSide / kBlock, kBlock>>>(old_grid, grid, change);
    std::swap(old_grid, grid);
    outcome.step(fetch(change));
  });
}

void reduce() {
  const int *values = to_device(std::vector(4096, 3));
  measure("thrust::reduce, 4,096 values", 2000, [&](int first, Outcome &outcome) {
    outcome.step(thrust::reduce(thrust::device, values, values + 4096, first));
  });
}

__global__ void work_for_10_ms(int *count) {
  unsigned long long start, now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
  do {
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  } while (now - start < 10'000'000);
  ++*count;
}

void extremes() {
  int *count = to_device(std::vector{0});
  measure("a value that is ready", 5000, [&](int, Outcome &outcome) { outcome.step(fetch(count)); });
  measure("behind 10 ms kernels", 20, [&](int, Outcome &outcome) {
    work_for_10_ms<<<1, 1>>>(count);
    outcome.step(fetch(count));
  });
}

}  // namespace

int main(int argc, char **argv) {
  if (argc > 1 && strcmp(argv[1], "pinned") == 0) check(cudaMallocHost(&pinned, sizeof *pinned));
  breadth_first_search();
  stencil();
  reduce();
  extremes();
}
