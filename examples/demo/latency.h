// fvm's times, beside those of the usual way.
#ifndef FVM_DEMO_LATENCY_H
#define FVM_DEMO_LATENCY_H

#include <fvm.h>

// A whole solver on the GPU, by each way to get its dot products.
void print_solver_times(void);

// A single read of `scalar`, a float on `stream`, which it overwrites.
void print_latency(fvm_stream *stream, fvm_tensor *scalar);

#endif
