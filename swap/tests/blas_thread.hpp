// A thread that the swap does not count as the program's, since it starts in mock/blas.c.
#pragma once

#include <dlfcn.h>
#include <pthread.h>

#include <functional>
#include <string>

#include "harness.h"

// The path of a library that was built beside the plugin which the environment names.
inline std::string path_of_mock(const char *file) {
  const std::string plugin = getenv("DIRECT_PLUGIN");
  return plugin.substr(0, plugin.rfind('/') + 1) + file;
}

inline void *load_mock(const char *file) {
  void *library = dlopen(path_of_mock(file).c_str(), RTLD_NOW);
  if (!library) FAIL("%s", dlerror());
  return library;
}

// Only one may run at a time. It is joined as it goes out of scope.
class BlasThread {
 public:
  explicit BlasThread(std::function<void()> run) {
    skip_if_hidden();
    static std::function<void()> task;
    static void (*function)() = [] { task(); };
    task = std::move(run);
    CHECK_EQ(load()(&thread_, &function), 0);
  }
  ~BlasThread() { pthread_join(thread_, nullptr); }

  static void skip_if_hidden() {
    if (test_is_sanitized()) test_skip("a sanitizer hides the function in which a thread starts");
  }

  // A `dlsym` pays for the syncs that were put off. So a case that needs a debt calls this before it makes one.
  static auto load() -> int (*)(pthread_t *, void (**)()) {
    static void *const start = dlsym(load_mock("libblas.so"), "start_blas_thread");
    return reinterpret_cast<int (*)(pthread_t *, void (**)())>(start);
  }

 private:
  pthread_t thread_;
};
