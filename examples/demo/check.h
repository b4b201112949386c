// CHECK(call) ends the demo with fvm's own message if a call fails.
#ifndef FVM_DEMO_CHECK_H
#define FVM_DEMO_CHECK_H

#include <fvm.h>
#include <stdio.h>
#include <stdlib.h>

#define CHECK(call) check((call), #call)

static inline void check(fvm_status status, const char *call) {
  if (status == FVM_OK) return;
  fprintf(stderr, "fvm-demo: %s gave %s: %s\n", call, fvm_status_name(status), fvm_last_error());
  exit(EXIT_FAILURE);
}

#endif
