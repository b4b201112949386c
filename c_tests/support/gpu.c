// Opening a device, checking results and launching kernels.
#include "gpu.h"

#include <stdio.h>
#include <stdlib.h>

const char *gpu_open(int ordinal) {
  const char *missing = driver_load();
  if (missing) return missing;

  CUdevice device = 0;
  CUcontext context = NULL;
  CUresult result = cu.Init(0);
  if (result == CUDA_SUCCESS) result = cu.DeviceGet(&device, ordinal);
  if (result == CUDA_SUCCESS) result = cu.DevicePrimaryCtxRetain(&context, device);
  if (result == CUDA_SUCCESS) result = cu.CtxSetCurrent(context);
  return result == CUDA_SUCCESS ? NULL : gpu_result_name(result);
}

int gpu_is_standin(void) { return driver_symbol("standin_controls") != NULL; }

const char *gpu_result_name(CUresult result) {
  const char *name = NULL;
  return cu.GetErrorName(result, &name) == CUDA_SUCCESS ? name : "an unknown CUDA error";
}

void gpu_check(CUresult result, const char *call, const char *file, int line) {
  if (result == CUDA_SUCCESS) return;
  fprintf(stderr, "%s:%d: %s gave %s (%d)\n", file, line, call, gpu_result_name(result), result);
  exit(EXIT_FAILURE);
}

CUmodule gpu_module(const char *ptx) {
  CUmodule module = NULL;
  GPU_CHECK(cu.ModuleLoadData(&module, ptx));
  return module;
}

CUfunction gpu_kernel(CUmodule module, const char *name) {
  CUfunction kernel = NULL;
  GPU_CHECK(cu.ModuleGetFunction(&kernel, module, name));
  return kernel;
}

CUresult gpu_launch(CUfunction kernel, unsigned blocks, unsigned threads, CUstream stream, void **arguments) {
  return cu.LaunchKernel(kernel, blocks, 1, 1, threads, 1, 1, 0, stream, arguments, NULL);
}
