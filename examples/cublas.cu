// A dot product of cuBLAS on the host, in place of its host pointer mode.
//
// cuBLAS does not promise to write its result once. In cuBLAS 13 this call does, which this program tests by checking
// every value. With another version, run it again, or leave FVM_RECEIVE_WRITTEN_ONCE out.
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
