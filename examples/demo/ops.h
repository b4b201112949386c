// The solver's arithmetic, as ops on a CPU or CUDA stream. Each function submits its op and returns at once.
// A grid is a square float tensor with sides of at most 1024, and a scalar has one float.
#ifndef FVM_DEMO_OPS_H
#define FVM_DEMO_OPS_H

#include <fvm.h>

// Computes out = A in, where A is the five-point stencil of -laplace with zeros beyond the edges.
void stencil(fvm_stream *stream, fvm_tensor *out, fvm_tensor *in);

// Sets the scalar `out` to the dot product of `a` and `b`.
void dot(fvm_stream *stream, fvm_tensor *out, fvm_tensor *a, fvm_tensor *b);

// Computes out = a + sign * (numerator / denominator) * b. The two scalars stay on the device, and `out` may be the
// same tensor as `a` or `b`.
void add_scaled(fvm_stream *stream, fvm_tensor *out, fvm_tensor *a, float sign, fvm_tensor *numerator,
                fvm_tensor *denominator, fvm_tensor *b);

#endif
