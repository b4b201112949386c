// Conveniences over driver.h for programs in which a failed driver call is fatal.
#ifndef FVM_SUPPORT_GPU_H
#define FVM_SUPPORT_GPU_H

#include "driver.h"

#ifdef __cplusplus
extern "C" {
#endif

// Loads the driver and makes the device's primary context current on this thread. Returns NULL, or why there is no
// such device. Call it once before starting threads; they then need only cu.CtxSetCurrent.
const char *gpu_open(int ordinal);

// Whether the loaded driver is the tests' stand-in, from which no figure may be taken.
int gpu_is_standin(void);

// The name of a driver result, such as "CUDA_ERROR_NOT_READY".
const char *gpu_result_name(CUresult result);

// Ends the process with a message unless the driver call succeeds.
#define GPU_CHECK(call) gpu_check((call), #call, __FILE__, __LINE__)
void gpu_check(CUresult result, const char *call, const char *file, int line);

// Both load into the current context, which waits for the whole device.
CUmodule gpu_module(const char *ptx);
CUfunction gpu_kernel(CUmodule module, const char *name);

// Launches a one-dimensional grid. `arguments` holds the address of each argument.
CUresult gpu_launch(CUfunction kernel, unsigned blocks, unsigned threads, CUstream stream, void **arguments);

#ifdef __cplusplus
}
#endif
#endif
