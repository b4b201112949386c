// Loads the CUDA driver at run time.
#include "driver.h"

#include <dlfcn.h>
#include <string.h>

driver_table cu;
static void *library;

void *driver_symbol(const char *name) { return library ? dlsym(library, name) : NULL; }

// ISO C has no cast from an object pointer to a function pointer, hence the copy.
static int resolve(void *field, const char *name) {
  void *symbol = driver_symbol(name);
  memcpy(field, &symbol, sizeof symbol);
  return symbol != NULL;
}

const char *driver_load(void) {
  if (!library) library = dlopen("libcuda.so.1", RTLD_NOW);
  if (!library) return "no CUDA driver (libcuda.so.1)";
#define RESOLVE(name, suffix, parameters) \
  if (!resolve(&cu.name, "cu" #name #suffix)) return "the CUDA driver is too old: it lacks cu" #name #suffix;
  DRIVER_FUNCTIONS(RESOLVE)
#undef RESOLVE
#define RESOLVE(name, suffix, parameters) resolve(&cu.name, "cu" #name #suffix);
  DRIVER_GREEN_FUNCTIONS(RESOLVE)
#undef RESOLVE
  return NULL;
}
