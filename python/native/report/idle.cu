// Holds a stream for `nanoseconds`, or until the host says stop, and then tells the host how much of that was left.
// After a change, run scripts/ptx and update its twin in c_tests/standin.

static __device__ long long now() {
  long long time;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
  return time;
}

extern "C" __global__ void fvm_idle(long long nanoseconds, const volatile long long *stop, volatile long long *left) {
  const long long end = now() + nanoseconds;
  long long rest;
  do rest = end - now();
  while (rest > 0 && !*stop);
  *left = rest > 0 ? rest : 0;
}
