// Typed launchers for kernels.cu.
#include "kernels.h"

#include "gpu.h"
#include "kernels_ptx.h"
#include "kernels_sm90_ptx.h"

static gpu_kernels load(const char *ptx) {
  CUmodule module = gpu_module(ptx);
  gpu_kernels kernels = {gpu_kernel(module, "store_word"), gpu_kernel(module, "add_words"), gpu_kernel(module, "gate"),
                         gpu_kernel(module, "fault"), gpu_kernel(module, "count_up")};
  return kernels;
}

static int attribute(int name) {
  int value = 0;
  GPU_CHECK(cu.DeviceGetAttribute(&value, name, 0));
  return value;
}

gpu_kernels kernels_load(void) { return load(kernels_ptx); }

gpu_kernels kernels_load_triggering_early(void) {
  return load(attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) >= 9 ? kernels_sm90_ptx : kernels_ptx);
}

unsigned blocks_to_fill_device(void) {
  return attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT) *
         (attribute(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR) / 1024);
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

CUresult launch_count_up(const gpu_kernels *kernels, CUstream stream, void *counter, uint32_t steps,
                         uint64_t pause_ns) {
  void *arguments[] = {&counter, &steps, &pause_ns};
  return gpu_launch(kernels->count_up, 1, 1, stream, arguments);
}

CUresult launch_gate(const gpu_kernels *kernels, CUstream stream, const uint32_t *open) {
  void *arguments[] = {&open};
  return gpu_launch(kernels->gate, 1, 1, stream, arguments);
}

CUresult launch_fault(const gpu_kernels *kernels, CUstream stream) {
  return gpu_launch(kernels->fault, 1, 1, stream, NULL);
}
