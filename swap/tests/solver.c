// A small program that knows nothing of fvm: 100 copies at one site, and a sync at another. It prints 4950.
#include <cuda_runtime.h>
#include <stdio.h>

static unsigned fetch_residual(const void *on_device) {
  unsigned residual = 0;
  return cudaMemcpy(&residual, on_device, sizeof residual, cudaMemcpyDeviceToHost) ? 0 : residual;
}

int main(void) {
  void *on_device;
  unsigned sum = 0;
  if (cudaMalloc(&on_device, sizeof sum)) return 1;
  for (unsigned step = 0; step < 100; step++) {
    cudaMemcpyAsync(on_device, &step, sizeof step, cudaMemcpyHostToDevice, NULL);
    sum += fetch_residual(on_device);
  }
  printf("%u\n", sum);
  return cudaDeviceSynchronize();
}
