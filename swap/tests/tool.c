// Another preloaded tool. It overrides dlsym, and overrides printf with the help of RTLD_NEXT.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

#ifdef __aarch64__
#define LIBC_VERSION "GLIBC_2.17"
#else
#define LIBC_VERSION "GLIBC_2.2.5"
#endif

typedef void *(*look_up)(void *handle, const char *name);
static bool saw_the_driver;

void *dlsym(void *handle, const char *name) {
  const look_up libc = (look_up)dlvsym(RTLD_NEXT, "dlsym", LIBC_VERSION);
  saw_the_driver |= !strcmp(name, "cuGetProcAddress_v2");
  // Not a tail call, so that RTLD_NEXT means the library behind this one.
  void *volatile found = ((look_up)libc(RTLD_NEXT, "dlsym"))(handle, name);
  return found;
}

int printf(const char *format, ...) {
  if (saw_the_driver && dlsym(RTLD_NEXT, "printf") != (void *)printf) {
    fputs("the tool saw the driver's look-up, and printf\n", stderr);
  }
  va_list arguments;
  va_start(arguments, format);
  const int written = vprintf(format, arguments);
  va_end(arguments);
  return written;
}
