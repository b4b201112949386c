// printing SEED: a kernel prints far more than the driver's ring holds, and only small copies wait for it.
#include <cstdio>
#include <cstdlib>

__global__ void step(int *count, int lines) {
  for (int line = 0; line < lines; ++line) printf("step %d, line %d\n", *count, line);
  ++*count;
}

int main(int argc, char **argv) {
  int *on_device, count = 0;
  if (cudaDeviceSetLimit(cudaLimitPrintfFifoSize, 256 << 10) || cudaMalloc(&on_device, sizeof count)) return 77;
  cudaMemset(on_device, 0, sizeof count);
  // Of two seeds in a row, at least one ends on a read, whose lines are left for the exit.
  const int steps = 600 + (argc > 1 ? atoi(argv[1]) : 0);
  while (count < steps) {
    step<<<1, 1>>>(on_device, 32);
    if (cudaMemcpy(&count, on_device, sizeof count, cudaMemcpyDeviceToHost)) return 1;
  }
}
