// A quick look at what one read costs. fvm-bench has the full picture.
#ifndef FVM_DEMO_LATENCY_H
#define FVM_DEMO_LATENCY_H

#include <fvm.h>

double now_us(void);

// Times reads of `scalar`, a float on `stream`, and the usual way to get such a value on that device.
void print_latency(fvm_stream *stream, fvm_tensor *scalar);

#endif
