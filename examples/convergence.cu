// A convergence loop around CUB, before and after fvm. It finds square roots by Newton's method, and reads the
// largest error after every step. The two versions differ only in the function that reads: read_before and read_after.
#include <cub/device/device_reduce.cuh>
#include <fvm.hpp>

#include "compare.cuh"

static float read_before(const float *d_error, cudaStream_t stream) {
  float error;
  check(cudaMemcpyAsync(&error, d_error, sizeof error, cudaMemcpyDeviceToHost, stream));
  check(cudaStreamSynchronize(stream));
  return error;
}

static float read_after(const float *d_error, cudaStream_t stream) {
  try {
    return fvm::read(d_error, stream);
  } catch (const fvm::Error &error) {
    if (!error.can_fall_back()) throw;
    return read_before(d_error, stream);  // fvm has declined, as it does under an old driver.
  }
}

constexpr int COUNT = 4096;
constexpr float TOLERANCE = 1e-6f;

struct Problem {
  float roots[COUNT], errors[COUNT], largest_error;
};

__global__ void newton_step(Problem *problem, bool first) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  float square = i + 1, root = first ? square : problem->roots[i];
  root = (root + square / root) / 2;
  problem->roots[i] = root;
  problem->errors[i] = fabsf(root * root / square - 1);
}

struct Solver {
  Solver() {
    check(cudaStreamCreate(&stream));
    check(cudaMalloc(&problem, sizeof *problem));
    check(reduce());  // Given no scratch memory, CUB only reports how much it needs.
    check(cudaMalloc(&scratch, scratch_bytes));
  }

  cudaError_t reduce() {
    return cub::DeviceReduce::Max(scratch, scratch_bytes, &problem->errors[0], &problem->largest_error, COUNT, stream);
  }

  // Returns the number of steps, or 0 if the roots do not converge.
  int solve(float (*read)(const float *, cudaStream_t)) {
    for (int step = 1; step <= 100; step++) {
      newton_step<<<COUNT / 256, 256, 0, stream>>>(problem, step == 1);
      check(reduce());
      if (read(&problem->largest_error, stream) < TOLERANCE) return step;
    }
    return 0;
  }

  cudaStream_t stream;
  Problem *problem;
  void *scratch = nullptr;
  size_t scratch_bytes = 0;
};

int main() {
  skip_without_gpu();
  Solver solver;
  // This lets fvm read with a kernel. That is safe here, because no kernel of this program waits for the host.
  // A failure does no harm, so this uses the C function, which does not throw.
  fvm_prepare_with(fvm::cuda(), FVM_PREPARE_KERNEL_READS);
  const int steps = solver.solve(read_before);
  compare("A whole solve", steps,
          {{"before", [&] { return solver.solve(read_before); }}, {"after", [&] { return solver.solve(read_after); }}});
  return steps > 1 ? 0 : 1;
}
