// lazy_libraries cublas|cusparse|cusolver|cufft: a loop of that library's calls, with a needless sync after each.
// The loop moves between two streams that only those syncs order, and prints hashes of its results.
#include <cublas_v2.h>
#include <cufft.h>
#include <cusolverDn.h>
#include <cusparse.h>

#include <functional>
#include <string_view>
#include <vector>

#include "runtime.hpp"

// Every one of these libraries gives 0 for success.
#define CALL(call) must(static_cast<cudaError_t>(call), #call)

namespace {

constexpr int kSize = 4096, kSide = 32;
constexpr double kOne = 1;

template <typename T>
T *to_device(const std::vector<T> &values) {
  T *copy;
  MUST(cudaMalloc(&copy, values.size() * sizeof(T)));
  MUST(cudaMemcpy(copy, values.data(), values.size() * sizeof(T), cudaMemcpyHostToDevice));
  MUST(cudaDeviceSynchronize());
  return copy;
}

std::vector<double> ramp(int count) {
  std::vector<double> values(count);
  for (int i = 0; i < count; ++i) values[i] = i % 17 / 16.0;
  return values;
}

// Each call of `step` must depend on the one before it. `state` is the device memory that carries that dependence.
void loop(const double *state, int count, const std::function<void(int step, cudaStream_t)> &step) {
  const cudaStream_t streams[] = {new_stream(cudaStreamNonBlocking), new_stream(cudaStreamNonBlocking)};
  uint32_t *const scratch = allocate(Memory::device, 1);
  std::vector<double> seen(count);
  make_a_run_of_short_syncs();
  for (int i = 1; i <= 1500; ++i) {
    const cudaStream_t stream = streams[i / 3 % 2];
    // The next step is on the other stream, and would overtake this one if the sync did not hold it back.
    if (i % 30 == 29) MUST(store(stream, scratch, 0, 300'000));
    step(i, stream);
    MUST(i % 4 ? cudaStreamSynchronize(stream) : cudaDeviceSynchronize());
    if (i % 50) continue;
    MUST(cudaMemcpy(seen.data(), state, count * sizeof(double), cudaMemcpyDeviceToHost));
    const std::string_view bytes(reinterpret_cast<char *>(seen.data()), count * sizeof(double));
    printf("step %d: %g, hash %zx\n", i, seen[count / 2], std::hash<std::string_view>()(bytes));
  }
}

void cublas_loop() {
  cublasHandle_t handle;
  CALL(cublasCreate(&handle));
  double *const x = to_device(ramp(kSize)), *const y = to_device(ramp(kSize));
  double norm = 1;
  loop(x, kSize, [&](int step, cudaStream_t stream) {
    CALL(cublasSetStream(handle, stream));
    const double scale = 1 / norm, small = 0.01;
    const cublasOperation_t plain = CUBLAS_OP_N;
    if (step % 5 == 0) CALL(cublasDaxpy(handle, kSize, &kOne, y, 1, x, 1));
    if (step % 5 == 1) CALL(cublasDnrm2(handle, kSize, x, 1, &norm));
    if (step % 5 == 2) CALL(cublasDscal(handle, kSize, &scale, x, 1));
    if (step % 5 == 3) CALL(cublasDgemm(handle, plain, plain, 64, 64, 64, &small, x, 64, x, 64, &kOne, y, 64));
    if (step % 5 == 4) CALL(cublasDrot(handle, kSize, x, 1, y, 1, &kOne, &small));
  });
  CALL(cublasDestroy(handle));
}

// The matrix has two values in each row, so that the order of a row's sum cannot change its result.
void cusparse_loop() {
  std::vector<int> starts, columns;
  for (int row = 0; row < kSize; ++row) {
    starts.push_back(columns.size());
    columns.insert(columns.end(), {row / 2, kSize / 2 + row * 7 % (kSize / 2)});
  }
  starts.push_back(columns.size());
  double *const values[] = {to_device(ramp(kSize)), to_device(ramp(kSize))}, *const offsets = to_device(ramp(kSize));

  cusparseHandle_t handle;
  cusparseSpMatDescr_t matrix;
  cusparseDnVecDescr_t vectors[2];
  CALL(cusparseCreate(&handle));
  CALL(cusparseCreateCsr(&matrix, kSize, kSize, columns.size(), to_device(starts), to_device(columns),
                         to_device(std::vector(columns.size(), 0.5)), CUSPARSE_INDEX_32I, CUSPARSE_INDEX_32I,
                         CUSPARSE_INDEX_BASE_ZERO, CUDA_R_64F));
  for (int i : {0, 1}) CALL(cusparseCreateDnVec(&vectors[i], kSize, values[i], CUDA_R_64F));
  const auto plain = CUSPARSE_OPERATION_NON_TRANSPOSE;
  const auto repeatable = CUSPARSE_SPMV_CSR_ALG2;
  size_t bytes;
  CALL(cusparseSpMV_bufferSize(handle, plain, &kOne, matrix, vectors[0], &kOne, vectors[1], CUDA_R_64F, repeatable,
                               &bytes));
  void *const workspace = allocate(Memory::device, bytes / 4 + 1);
  loop(values[0], kSize, [&](int step, cudaStream_t stream) {
    const int to = step % 2;
    CALL(cusparseSetStream(handle, stream));
    MUST(cudaMemcpyAsync(values[to], offsets, kSize * sizeof(double), cudaMemcpyDeviceToDevice, stream));
    CALL(cusparseSpMV(handle, plain, &kOne, matrix, vectors[1 - to], &kOne, vectors[to], CUDA_R_64F, repeatable,
                      workspace));
  });
  CALL(cusparseDestroy(handle));
}

// Factors a matrix that is close to the identity, and solves with it, again and again.
void cusolver_loop() {
  std::vector<double> close_to_identity(kSide * kSide, 1e-5);
  for (int i = 0; i < kSide; ++i) close_to_identity[i * kSide + i] = 1;
  double *const original = to_device(close_to_identity), *const factor = to_device(close_to_identity);
  double *const x = to_device(ramp(kSide));
  int *const info = to_device(std::vector{0});

  cusolverDnHandle_t handle;
  CALL(cusolverDnCreate(&handle));
  const cublasFillMode_t lower = CUBLAS_FILL_MODE_LOWER;
  int length;
  CALL(cusolverDnDpotrf_bufferSize(handle, lower, kSide, factor, kSide, &length));
  double *const workspace = to_device(std::vector<double>(length + 1));
  loop(x, kSide, [&](int step, cudaStream_t stream) {
    CALL(cusolverDnSetStream(handle, stream));
    const size_t bytes = close_to_identity.size() * sizeof(double);
    if (step % 3 == 1) MUST(cudaMemcpyAsync(factor, original, bytes, cudaMemcpyDeviceToDevice, stream));
    if (step % 3 == 2) CALL(cusolverDnDpotrf(handle, lower, kSide, factor, kSide, workspace, length, info));
    if (step % 3 == 0) CALL(cusolverDnDpotrs(handle, lower, kSide, 1, factor, kSide, x, kSide, info));
  });
  CALL(cusolverDnDestroy(handle));
}

__global__ void scale_and_shift(double *values, double scale) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  values[i] = values[i] * scale + i % 3;
}

void cufft_loop() {
  double *const values = to_device(ramp(kSize));
  auto *const pairs = reinterpret_cast<cufftDoubleComplex *>(values);
  cufftHandle plan;
  CALL(cufftPlan1d(&plan, kSize / 2, CUFFT_Z2Z, 1));
  loop(values, kSize, [&](int step, cudaStream_t stream) {
    CALL(cufftSetStream(plan, stream));
    if (step % 3 == 1) CALL(cufftExecZ2Z(plan, pairs, pairs, CUFFT_FORWARD));
    if (step % 3 == 2) CALL(cufftExecZ2Z(plan, pairs, pairs, CUFFT_INVERSE));
    if (step % 3 == 0) scale_and_shift<<<kSize / 256, 256, 0, stream>>>(values, 2.0 / kSize);
  });
  CALL(cufftDestroy(plan));
}

}  // namespace

int main(int argc, char **argv) {
  const std::pair<std::string_view, void (*)()> loops[] = {
      {"cublas", cublas_loop}, {"cusparse", cusparse_loop}, {"cusolver", cusolver_loop}, {"cufft", cufft_loop}};
  for (const auto &[name, run] : loops) {
    if (argc == 2 && argv[1] == name) return run(), EXIT_SUCCESS;
  }
  fputs("usage: lazy_libraries cublas|cusparse|cusolver|cufft\n", stderr);
  return EXIT_FAILURE;
}
