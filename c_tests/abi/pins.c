// Holds the header to every constant, offset and signature in pins.inc. If this does not compile, the ABI broke.
#include <fvm.h>

#define HAS_TYPE(expression, ...) __builtin_types_compatible_p(__typeof__(expression), __VA_ARGS__)

#define CONSTANT(name, value) _Static_assert((name) == (value), #name " changed its value");
#define TYPEDEF(name, type) _Static_assert(HAS_TYPE(name, type), #name " changed its type");
#define FIXED_STRUCT(name, size) _Static_assert(sizeof(name) == (size), #name " changed its size");
#define GROWING_STRUCT(name, size) _Static_assert(sizeof(name) >= (size), #name " shrank");
#define FIELD(parent, name, offset, ...)                                          \
  _Static_assert(offsetof(parent, name) == (offset), #parent "." #name " moved"); \
  _Static_assert(HAS_TYPE(((parent *)0)->name, __VA_ARGS__), #parent "." #name " changed its type");
// The pointer makes the linker and the loader find the function in the library.
#define FUNCTION(name, ...)                                                    \
  _Static_assert(HAS_TYPE(name, __VA_ARGS__), #name " changed its signature"); \
  __typeof__(name) *const pinned_##name = name;

#include "pins.inc"
