// The kernels of solver_kernels.cu.
#ifndef FVM_DEMO_SOLVER_KERNELS_H
#define FVM_DEMO_SOLVER_KERNELS_H

#include "driver.h"

enum { DOT_BLOCKS = 128, DOT_THREADS = 256 };

extern struct solver_kernels {
  CUfunction stencil, dot, add_multiple, add_scaled;
} solver_kernels;

// Loads the kernels into the current context, unless they have been loaded already.
void load_solver_kernels(void);

#endif
