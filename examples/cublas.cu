// Gets the result of cublasSdot to the host with fvm::receive, in place of cuBLAS's host pointer mode.
//
// FVM_RECEIVE_WRITTEN_ONCE is correct only if the result is written exactly once, and cuBLAS does not promise that.
// cublasSdot in cuBLAS 13 writes it once, which this program tests by checking every value. With another version of
// cuBLAS, run this program again or leave the flag out.
#include <cublas_v2.h>

#include <fvm.hpp>

#include "compare.cuh"

static void check(cublasStatus_t status) {
  if (status != CUBLAS_STATUS_SUCCESS) throw std::runtime_error(cublasGetStatusString(status));
}

int main() {
  skip_without_gpu();
  cudaStream_t stream;
  cublasHandle_t blas;
  check(cudaStreamCreate(&stream));
  check(cublasCreate(&blas));
  check(cublasSetStream(blas, stream));

  for (int count : {1 << 12, 1 << 20}) {
    const std::vector<float> halves(count, 0.5f);
    float *x;
    check(cudaMalloc(&x, count * sizeof *x));
    check(cudaMemcpy(x, halves.data(), count * sizeof *x, cudaMemcpyHostToDevice));

    auto in_host_mode = [&] {
      float result;
      check(cublasSetPointerMode(blas, CUBLAS_POINTER_MODE_HOST));
      check(cublasSdot(blas, count, x, 1, x, 1, &result));
      return result;
    };
    auto dot = [&](float *dst) {
      check(cublasSetPointerMode(blas, CUBLAS_POINTER_MODE_DEVICE));
      return cublasSdot(blas, count, x, 1, x, 1, dst);
    };
    compare(
        ("cublasSdot of " + std::to_string(count) + " floats").c_str(), count / 4,
        {{"host pointer mode", in_host_mode},
         {"fvm::receive", [&] { return fvm::receive<float>(stream, dot); }},
         {"fvm::receive, written once", [&] { return fvm::receive<float>(stream, dot, FVM_RECEIVE_WRITTEN_ONCE); }}});
    check(cudaFree(x));
  }
}
