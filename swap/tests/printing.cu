// printing flood | abort | _exit: kernels print, and only small copies wait for them.
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>

__global__ void step(int *count, int lines) {
  for (int line = threadIdx.x; line < lines; line += blockDim.x) printf("line %d\n", line);
  if (threadIdx.x == 0) ++*count;
}

__global__ void quiet_step(int *count) { ++*count; }

int main(int, char **argv) {
  int *on_device, count = 0;
  if (cudaMalloc(&on_device, sizeof count)) return 77;
  cudaMemset(on_device, 0, sizeof count);
  setvbuf(stdout, nullptr, _IOLBF, 0);
  const bool floods = !strcmp(argv[1], "flood");
  // The first kernel that can print comes once reads are under way.
  while (count < (floods ? 108 : 101)) {
    if (count < 100) quiet_step<<<1, 1>>>(on_device);
    if (count >= 100) step<<<1, 250>>>(on_device, floods ? 25000 : 1);
    if (cudaMemcpy(&count, on_device, sizeof count, cudaMemcpyDeviceToHost)) return 1;
  }
  puts("the host's own message");
  if (!strcmp(argv[1], "abort")) abort();
  _exit(0);
}
