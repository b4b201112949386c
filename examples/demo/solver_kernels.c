#include "solver_kernels.h"

#include "gpu.h"
#include "solver_kernels_ptx.h"

struct solver_kernels solver_kernels;

void load_solver_kernels(void) {
  if (solver_kernels.stencil) return;
  CUmodule module = gpu_module(solver_kernels_ptx);
  solver_kernels = (struct solver_kernels){gpu_kernel(module, "stencil"), gpu_kernel(module, "dot"),
                                           gpu_kernel(module, "add_multiple"), gpu_kernel(module, "add_scaled")};
}
