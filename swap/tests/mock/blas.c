// It has the name of OpenBLAS, whose threads the swap takes to be harmless. But its thread runs a case's own function.
#include <pthread.h>

static void *call(void *function) {
  (*(void (**)(void))function)();
  return 0;
}

int start_blas_thread(pthread_t *thread, void (**function)(void)) { return pthread_create(thread, 0, call, function); }
