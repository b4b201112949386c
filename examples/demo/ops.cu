// The GPU half of ops.c. It ships as ops.ptx, so a driver is enough: run scripts/ptx after a change.

constexpr int DOT_THREADS = 1024;

// A block for each row, and a thread for each column.
extern "C" __global__ void stencil(float *out, const float *in, int side) {
  const int row = blockIdx.x, column = threadIdx.x, i = row * side + column;
  const float up = row > 0 ? in[i - side] : 0, down = row < side - 1 ? in[i + side] : 0;
  const float left = column > 0 ? in[i - 1] : 0, right = column < side - 1 ? in[i + 1] : 0;
  out[i] = (in[i] - up) + (in[i] - down) + (in[i] - left) + (in[i] - right);
}

// One block of DOT_THREADS.
extern "C" __global__ void dot(float *out, const float *a, const float *b, int count) {
  __shared__ float sums[DOT_THREADS];
  const int thread = threadIdx.x;
  float sum = 0;
  for (int i = thread; i < count; i += DOT_THREADS) sum += a[i] * b[i];
  sums[thread] = sum;
  for (int half = DOT_THREADS / 2; half > 0; half /= 2) {
    __syncthreads();
    if (thread < half) sums[thread] += sums[thread + half];
  }
  if (thread == 0) *out = sums[0];
}

// A thread for each element.
extern "C" __global__ void add_scaled(float *out, const float *a, float sign, const float *numerator,
                                      const float *denominator, const float *b) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  out[i] = a[i] + sign * *numerator / *denominator * b[i];
}
