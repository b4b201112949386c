// The heap memory that libfvm itself holds. malloc's own statistics include its caches and the stand-in driver's
// memory.
#ifndef FVM_TEST_OWN_HEAP_H
#define FVM_TEST_OWN_HEAP_H

#include <stdint.h>

// What libfvm has allocated since the program started, and has not freed.
int64_t own_heap_bytes(void);

#endif
