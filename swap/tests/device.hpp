// The kernels and the variable of a test program, for nvcc and the real runtime, or for a C++ compiler and the mock.
#pragma once

#include <cuda_runtime.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>

constexpr size_t kTableWords = 1024;

#ifdef __CUDACC__
#include "kernels.cu"
#define KERNEL(name) reinterpret_cast<const void *>(name)
__device__ uint32_t table[kTableWords];
#else
#define KERNEL(name) #name
inline uint32_t table[kTableWords];
__attribute__((constructor)) static void register_table() { mock_register_symbol(table, sizeof table); }
#endif

// Not the array itself, which would pick the real header's templates.
static const void *const kTable = table;

#define MUST(call) must((call), #call)
inline void must(cudaError_t code, const char *call) {
  if (code == cudaSuccess) return;
  fprintf(stderr, "%s gave %d\n", call, static_cast<int>(code));
  _Exit(EXIT_FAILURE);
}

template <typename... Arguments>
cudaError_t launch(const void *kernel, unsigned threads, cudaStream_t stream, Arguments... arguments) {
  void *addresses[] = {&arguments..., nullptr};
  return cudaLaunchKernel(kernel, dim3{1, 1, 1}, dim3{threads, 1, 1}, addresses, 0, stream);
}

inline cudaError_t store(cudaStream_t stream, uint32_t *target, uint32_t value, uint64_t delay_ns = 0) {
  return launch(KERNEL(store_word), 1, stream, target, value, delay_ns);
}

enum class Memory { device, pinned, managed };

inline uint32_t *allocate(Memory memory, size_t words) {
  void *pointer = nullptr;
  if (memory == Memory::device) MUST(cudaMalloc(&pointer, words * 4));
  if (memory == Memory::pinned) MUST(cudaMallocHost(&pointer, words * 4));
  if (memory == Memory::managed) MUST(cudaMallocManaged(&pointer, words * 4, cudaMemAttachGlobal));
  return static_cast<uint32_t *>(pointer);
}

inline uint32_t *table_address() {
  void *pointer = nullptr;
  MUST(cudaGetSymbolAddress(&pointer, kTable));
  return static_cast<uint32_t *>(pointer);
}

inline cudaStream_t new_stream(unsigned flags) {
  cudaStream_t stream = nullptr;
  MUST(cudaStreamCreateWithFlags(&stream, flags));
  return stream;
}
