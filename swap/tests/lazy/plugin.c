// A plugin that never calls CUDA. It reads a clock, and keeps the address of dlopen in a variable.
#include <dlfcn.h>
#include <time.h>

void *(*opener)(const char *, int) = dlopen;

void read_a_clock(void) { time(NULL); }
