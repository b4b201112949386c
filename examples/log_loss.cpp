// Logs each step's loss one step late, with fvm::read_start. The program launches the next step before it waits for a
// loss, so the GPU always has work.
//
// gpu.h and kernels.h belong to this project's tests. They load the CUDA driver and a few kernels, so that the example
// builds without the CUDA toolkit: cu.MemAlloc is cuMemAlloc, and so on.
#include <cstdio>
#include <cstring>
#include <fvm.hpp>

#include "gpu.h"
#include "kernels.h"

static float loss_at(int step) { return 1.0f / (step + 1); }

// This stands for a training step. It takes a millisecond on the device, and overwrites the loss.
static void launch_step(const gpu_kernels &kernels, CUstream stream, int step, float *d_loss) {
  float loss = loss_at(step);
  uint32_t bits;
  std::memcpy(&bits, &loss, sizeof bits);
  GPU_CHECK(launch_store_word(&kernels, stream, d_loss, bits, 1'000'000));
}

static bool log_loss(int step, float loss) {
  std::printf("step %d: loss %.3f\n", step, loss);
  return loss == loss_at(step);
}

int main() {
  if (const char *reason = gpu_open(0)) {
    std::printf("skipped: %s\n", reason);
    return 77;
  }
  gpu_kernels kernels = kernels_load();
  CUstream stream;
  CUdeviceptr memory;
  GPU_CHECK(cu.StreamCreate(&stream, CU_STREAM_NON_BLOCKING));
  GPU_CHECK(cu.MemAlloc(&memory, sizeof(float)));
  float *d_loss = static_cast<float *>(memory);

  constexpr int STEPS = 8;
  bool right = true;
  fvm::Pending<float> previous;
  for (int step = 0; step < STEPS; step++) {
    launch_step(kernels, stream, step, d_loss);
    if (previous) right &= log_loss(step - 1, previous.wait());
    // This read gives the loss of this step, even though the next step overwrites it before we wait.
    previous = fvm::read_start(d_loss, stream);
  }
  right &= log_loss(STEPS - 1, previous.wait());
  return right ? 0 : 1;
}
