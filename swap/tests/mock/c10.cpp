// PyTorch's error check, which is in another library than its copies.
#include "c10.hpp"

namespace c10::cuda {

CUDAErrorLogCapture::CUDAErrorLogCapture() = default;

void c10_cuda_check_implementation(int code, CUDAErrorLogCapture *) {
  if (code != 0) throw code;
}

}  // namespace c10::cuda
