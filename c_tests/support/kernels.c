// Typed launchers for kernels.cu.
#include "kernels.h"

#include "gpu.h"
#include "kernels_ptx.h"

gpu_kernels kernels_load(void) {
  CUmodule module = gpu_module(kernels_ptx);
  gpu_kernels kernels = {gpu_kernel(module, "store_word"), gpu_kernel(module, "add_words"), gpu_kernel(module, "gate"),
                         gpu_kernel(module, "fault")};
  return kernels;
}

CUresult launch_store_word(const gpu_kernels *kernels, CUstream stream, void *target, uint32_t value,
                           uint64_t delay_ns) {
  void *arguments[] = {&target, &value, &delay_ns};
  return gpu_launch(kernels->store_word, 1, 1, stream, arguments);
}

CUresult launch_add_words(const gpu_kernels *kernels, CUstream stream, void *sum, const void *a, const void *b,
                          uint32_t addend, uint32_t count) {
  enum { THREADS = 128 };
  void *arguments[] = {&sum, &a, &b, &addend, &count};
  return gpu_launch(kernels->add_words, count / THREADS + 1, THREADS, stream, arguments);
}

CUresult launch_gate(const gpu_kernels *kernels, CUstream stream, const uint32_t *open) {
  void *arguments[] = {&open};
  return gpu_launch(kernels->gate, 1, 1, stream, arguments);
}

CUresult launch_fault(const gpu_kernels *kernels, CUstream stream) {
  return gpu_launch(kernels->fault, 1, 1, stream, NULL);
}
