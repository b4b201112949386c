// The stub for the linker's --wrap. A static runtime is out of a shared library's reach, so each call brings it along.
#include <fvm_cudart.h>

#define PARAMETERS uintptr_t a, uintptr_t b, uintptr_t c, uintptr_t d, uintptr_t e, uintptr_t f

// These two also pull the runtime out of its archive, which the weak references below would not.
int cudaGetSymbolAddress(PARAMETERS);
int cudaGetSymbolSize(PARAMETERS);

// Weak, so that a program links with flags for only some of these, or with a runtime that lacks one.
// Hidden, so that two libraries in one process each keep their own runtime.
#define WRAP(name)                                                                                             \
  __attribute__((weak)) int __real_##name(PARAMETERS);                                                         \
  __attribute__((visibility("hidden"))) int __wrap_##name(PARAMETERS) {                                        \
    const uintptr_t arguments[] = {a, b, c, d, e, f};                                                          \
    return fvm_cudart_call(#name, arguments, __builtin_return_address(0), __real_##name, cudaGetSymbolAddress, \
                           cudaGetSymbolSize);                                                                 \
  }

// The list of src/function.rs. CMakeLists.txt makes the flags from it.
WRAP(cudaMemcpy)
WRAP(cudaMemcpy_ptds)
WRAP(cudaMemcpyAsync)
WRAP(cudaMemcpyAsync_ptsz)
WRAP(cudaMemcpyFromSymbol)
WRAP(cudaMemcpyFromSymbol_ptds)
WRAP(cudaMemcpyFromSymbolAsync)
WRAP(cudaMemcpyFromSymbolAsync_ptsz)
WRAP(cudaStreamSynchronize)
WRAP(cudaStreamSynchronize_ptsz)
WRAP(cudaStreamQuery)
WRAP(cudaStreamQuery_ptsz)
WRAP(cudaDeviceSynchronize)
WRAP(cudaEventSynchronize)
WRAP(cudaStreamBeginCapture)
WRAP(cudaStreamBeginCapture_ptsz)
WRAP(cudaStreamBeginCaptureToGraph)
WRAP(cudaStreamBeginCaptureToGraph_ptsz)
WRAP(cudaStreamEndCapture)
WRAP(cudaStreamEndCapture_ptsz)
WRAP(cudaMalloc)
WRAP(cudaMallocAsync)
WRAP(cudaMallocAsync_ptsz)
WRAP(cudaMallocHost)
WRAP(cudaMallocManaged)
WRAP(cudaMallocPitch)
WRAP(cudaHostAlloc)
