// Loops whose waits are inside Thrust or cuBLAS.
#include <thrust/device_vector.h>
#include <thrust/functional.h>
#include <thrust/reduce.h>
#include <thrust/transform.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "loops.hpp"

constexpr int kValues = 4096;

void thrust_loops() {
  thrust::device_vector<unsigned> a(kValues, 1), b(kValues, 2), c(kValues);
  const auto add = [](const auto &one, const auto &other, auto &sum) {
    thrust::transform(one.begin(), one.end(), other.begin(), sum.begin(), thrust::plus<unsigned>());
  };
  measure("`thrust::reduce` of 4,096 values", 400,
          [&](int round, Outcome &outcome) { outcome.step(thrust::reduce(a.begin(), a.end(), round)); });
  measure("three `thrust::transform` and a `thrust::reduce`", 200, [&](int, Outcome &outcome) {
    add(a, b, c);
    add(b, c, a);
    add(c, a, b);
    outcome.step(thrust::reduce(b.begin(), b.end()));
  });
}

#ifdef HAVE_CUBLAS
#include <cublas_v2.h>

static void check(cublasStatus_t status) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  fprintf(stderr, "swap_loops: %s\n", cublasGetStatusString(status));
  exit(EXIT_FAILURE);
}

static uint64_t bits(double value) {
  uint64_t bits;
  memcpy(&bits, &value, sizeof bits);
  return bits;
}

void cublas_loops() {
  cublasHandle_t handle;
  check(cublasCreate(&handle));
  const double *x = to_device(std::vector(kValues, 0.1));
  int *count = to_device(std::vector{0});
  const auto dot = [&](int length, Outcome &outcome) {
    double result;
    check(cublasDdot(handle, length, x, 1, x, 1, &result));
    outcome.step(bits(result));
  };
  // The length varies so that each result differs from the one before it.
  measure("`cublasDdot` to the host", 500, [&](int round, Outcome &outcome) { dot(kValues - round % 8, outcome); });
  measure("`cublasDnrm2` to the host", 500, [&](int round, Outcome &outcome) {
    double result;
    check(cublasDnrm2(handle, kValues - round % 8, x, 1, &result));
    outcome.step(bits(result));
  });
  measure("a 10 ms kernel and `cublasDdot`", 4, [&](int, Outcome &outcome) {
    work_for_10_ms(count);
    dot(kValues, outcome);
  });
  check(cublasDestroy(handle));
}
#else
void cublas_loops() { fputs("swap_loops: cuBLAS is not installed, so its loops are left out\n", stderr); }
#endif
