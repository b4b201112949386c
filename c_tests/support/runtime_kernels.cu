// Kernels that call into the device's runtime, and so have no twin in the stand-in. They need a driver of 12.4 or
// later.

extern "C" __device__ void cudaGraphSetConditional(unsigned long long handle, unsigned value);

// The body of a graph's while node, which goes on until the counter is a multiple of `steps`.
extern "C" __global__ void count_in_loop(unsigned *counter, unsigned steps, unsigned long long handle) {
  cudaGraphSetConditional(handle, ++*counter % steps != 0);
}

// Stores 1 if the device's heap has room for `bytes`. Otherwise it prints, and stores 0.
extern "C" __global__ void use_heap(unsigned *had_room, unsigned bytes) {
  volatile char *block = (char *)malloc(bytes);
  *had_room = block != nullptr;
  if (block) {
    block[bytes - 1] = 1;
  } else {
    printf("the device's heap has no room for %u bytes\n", bytes);
  }
}
