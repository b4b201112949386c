// The kernels of solver_kernels.cu.
#ifndef FVM_DEMO_SOLVER_KERNELS_H
#define FVM_DEMO_SOLVER_KERNELS_H

#include "driver.h"

enum { DOT_BLOCKS = 128, DOT_THREADS = 256 };

extern struct solver_kernels {
  CUfunction stencil, dot, add_multiple, add_scaled;
} solver_kernels;

// Loads them into the current context, unless that has been done.
void load_solver_kernels(void);

#endif
