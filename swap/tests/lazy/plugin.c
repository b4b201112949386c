// A plugin that never calls CUDA. It reads a clock, and keeps the address of dlopen in a variable.
#include <dlfcn.h>
#include <time.h>

void *(*opener)(const char *, int) = dlopen;

void read_a_clock(void) { time(NULL); }

#ifdef USES_SIGSET
void *sigset(int number, void *disposition);  // glibc's own declaration is marked as deprecated.
void restore_a_signal(int number) { sigset(number, NULL); }
#endif
