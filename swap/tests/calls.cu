// The cases for the real runtime, in one file since each would otherwise define the kernels again.
#include "calls.cpp"
#include "kernel_reads.cpp"
#include "process.cpp"
