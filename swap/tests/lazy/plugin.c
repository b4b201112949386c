// A plugin that never calls CUDA. It reads a clock, and keeps the address of dlopen in a variable. Some builds do more.
#include <dlfcn.h>
#include <time.h>

void *(*opener)(const char *, int) = dlopen;

void read_a_clock(void) { time(NULL); }

#ifdef USES_SIGSET
void *sigset(int number, void *disposition);  // glibc's own declaration is marked as deprecated.
void restore_a_signal(int number) { sigset(number, NULL); }
#endif

#ifdef USES_TIMES
long times(void *ticks);
long read_ticks(void *ticks) { return times(ticks); }
#endif

// A library's own function of that name, with a version of its own.
#ifdef DEFINES_TIMES
long times(void *unused) { return unused ? 0 : -42; }
#endif
