// An error check that calls what PyTorch's does.
#pragma once

namespace c10::cuda {

struct CUDAErrorLogCapture {
  CUDAErrorLogCapture();
};

void c10_cuda_check_implementation(int code, CUDAErrorLogCapture *log);

}  // namespace c10::cuda

#define C10_CHECK(call)                                      \
  do {                                                       \
    c10::cuda::CUDAErrorLogCapture seen;                     \
    c10::cuda::c10_cuda_check_implementation((call), &seen); \
  } while (0)
