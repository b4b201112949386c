// A library that has every function that the loader looks for, but says that it has ABI version 2.
#include <stdint.h>
#include <stdlib.h>

uint32_t fvm_abi_version(void) { return 2; }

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
NEVER_CALLED(prepare_with)
NEVER_CALLED(receive)
NEVER_CALLED(read_scalar)
NEVER_CALLED(read_scalar_dltensor)
NEVER_CALLED(wait_until)
NEVER_CALLED(can_fall_back)
