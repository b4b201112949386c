// The cases as one unit for nvcc, since each of them includes the definitions of the kernels.
#include "faults.cpp"
#include "limits.cpp"
#include "memory.cpp"
#include "observers.cpp"
#include "process.cpp"
#include "signals.cpp"
#include "streams.cpp"
#include "unseen.cpp"
