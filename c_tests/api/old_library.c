// A library that has the functions of ABI version 1, and says that it has the version ABI.
#include <stdint.h>
#include <stdlib.h>

uint32_t fvm_abi_version(void) { return ABI; }

#define NEVER_CALLED(name) \
  void fvm_##name(void) { abort(); }
NEVER_CALLED(last_error)
NEVER_CALLED(last_native_error)
NEVER_CALLED(prepare)
NEVER_CALLED(read_with)
NEVER_CALLED(read_many)
NEVER_CALLED(read_start)
NEVER_CALLED(pending_test)
NEVER_CALLED(pending_wait)
NEVER_CALLED(pending_release)
