// Small kernels for tests and benchmarks. Each launcher returns the driver's result.
#ifndef FVM_SUPPORT_KERNELS_H
#define FVM_SUPPORT_KERNELS_H

#include "driver.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct {
  CUfunction store_word, add_words, gate, fault, count_up;
} gpu_kernels;

// Loads the kernels into the current context. That waits for the whole device, so do it before closing a gate.
gpu_kernels kernels_load(void);

// The same, but from compute capability 9.0 on, store_word lets a dependent launch behind it start at once.
gpu_kernels kernels_load_triggering_early(void);

// The blocks of 1,024 threads that take up every multiprocessor of device 0.
unsigned blocks_to_fill_device(void);

// Runs for `delay_ns`, then stores `value`. The device's clock ticks every 32 ns to 1 µs.
// In a larger grid, launched with gpu_launch, every thread spins and one stores: a kernel that fills the device.
CUresult launch_store_word(const gpu_kernels *kernels, CUstream stream, void *target, uint32_t value,
                           uint64_t delay_ns);

// sum[i] = a[i] + b[i] + addend, over 32-bit words. A null `a` or `b` counts as zeros.
CUresult launch_add_words(const gpu_kernels *kernels, CUstream stream, void *sum, const void *a, const void *b,
                          uint32_t addend, uint32_t count);

// Adds 1 to the counter atomically, `steps` times, with a pause after each.
CUresult launch_count_up(const gpu_kernels *kernels, CUstream stream, void *counter, uint32_t steps, uint64_t pause_ns);

// Holds the stream until the word `open`, in pinned memory, is nonzero. Faults after 20 seconds.
CUresult launch_gate(const gpu_kernels *kernels, CUstream stream, const uint32_t *open);

// Faults the context with CUDA_ERROR_LAUNCH_FAILED.
CUresult launch_fault(const gpu_kernels *kernels, CUstream stream);

#ifdef __cplusplus
}
#endif
#endif
