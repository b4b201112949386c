// The kernels behind kernels.h. After a change, run scripts/ptx and update their twins in c_tests/standin.

static __device__ unsigned long long now_ns() {
  unsigned long long time;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
  return time;
}

extern "C" __global__ void store_word(unsigned *target, unsigned value, unsigned long long delay_ns) {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
  if (delay_ns != 0) {
    const unsigned long long start = now_ns();
    while (now_ns() - start < delay_ns) {
    }
  }
  if (blockIdx.x == 0 && threadIdx.x == 0) *target = value;
}

extern "C" __global__ void add_words(unsigned *sum, const unsigned *a, const unsigned *b, unsigned addend,
                                     unsigned count) {
  const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < count) sum[i] = (a ? a[i] : 0) + (b ? b[i] : 0) + addend;
}

extern "C" __global__ void count_up(unsigned *counter, unsigned steps, unsigned long long pause_ns) {
  for (unsigned step = 0; step < steps; ++step) {
    atomicAdd(counter, 1);
    __threadfence_system();
    for (const unsigned long long start = now_ns(); now_ns() - start < pause_ns;) {
    }
  }
}

// Traps in the end, so that a test which forgets its gate fails and does not hold the device for ever.
extern "C" __global__ void gate(const volatile unsigned *open) {
  const unsigned long long start = now_ns();
  while (threadIdx.x == 0 && *open == 0) {
    if (now_ns() - start > 20000000000ull) __trap();
  }
  __syncthreads();
}

extern "C" __global__ void fault() { __trap(); }
