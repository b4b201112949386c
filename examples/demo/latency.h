// These functions print fvm's times beside those of the usual ways to get a value.
#ifndef FVM_DEMO_LATENCY_H
#define FVM_DEMO_LATENCY_H

#include <fvm.h>

// Times a whole solver on the GPU, once for each way to get its dot products to the host.
void print_solver_times(void);

// Times a single read of `scalar`, which is a float tensor on `stream`. It overwrites the tensor.
void print_latency(fvm_stream *stream, fvm_tensor *scalar);

#endif
