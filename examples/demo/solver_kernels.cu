// The kernels of both solvers. They are committed as solver_kernels.ptx, so the demo needs no CUDA toolkit. After you
// change this file, run scripts/ptx.

constexpr int DOT_BLOCKS = 128, DOT_THREADS = 256;

// Launch this with a block for each row and a thread for each column.
extern "C" __global__ void stencil(float *out, const float *in, int side) {
  const int row = blockIdx.x, column = threadIdx.x, i = row * side + column;
  const float up = row > 0 ? in[i - side] : 0, down = row < side - 1 ? in[i + side] : 0;
  const float left = column > 0 ? in[i - 1] : 0, right = column < side - 1 ? in[i + 1] : 0;
  out[i] = (in[i] - up) + (in[i] - down) + (in[i] - left) + (in[i] - right);
}

static __device__ float sum_of_block(float term) {
  __shared__ float sums[DOT_THREADS];
  sums[threadIdx.x] = term;
  for (int half = DOT_THREADS / 2; half > 0; half /= 2) {
    __syncthreads();
    if (threadIdx.x < half) sums[threadIdx.x] += sums[threadIdx.x + half];
  }
  return sums[0];
}

// All launches of `dot` share these variables, so only one stream at a time may run it.
static __device__ volatile float block_sums[DOT_BLOCKS];
static __device__ unsigned blocks_done;

// Launch this with DOT_BLOCKS blocks of DOT_THREADS threads. The block that ends last adds up the sums of all blocks.
// It writes `out` exactly once, as FVM_RECEIVE_WRITTEN_ONCE requires.
extern "C" __global__ void dot(float *out, const float *a, const float *b, int count) {
  float sum = 0;
  for (int i = blockIdx.x * DOT_THREADS + threadIdx.x; i < count; i += DOT_BLOCKS * DOT_THREADS) sum += a[i] * b[i];
  sum = sum_of_block(sum);
  bool is_last = false;
  if (threadIdx.x == 0) {
    block_sums[blockIdx.x] = sum;
    __threadfence();
    is_last = atomicInc(&blocks_done, DOT_BLOCKS - 1) == DOT_BLOCKS - 1;
  }
  if (!__syncthreads_or(is_last)) return;
  sum = sum_of_block(threadIdx.x < DOT_BLOCKS ? block_sums[threadIdx.x] : 0);
  if (threadIdx.x == 0) *out = sum;
}

// Launch this with a thread for each element. The factor comes from the host.
extern "C" __global__ void add_multiple(float *out, const float *a, float factor, const float *b) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  out[i] = a[i] + factor * b[i];
}

// This does the same with a factor that stays on the device.
extern "C" __global__ void add_scaled(float *out, const float *a, float sign, const float *numerator,
                                      const float *denominator, const float *b) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  out[i] = a[i] + sign * *numerator / *denominator * b[i];
}
