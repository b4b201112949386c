// The preloaded swap in a program whose runtimes come with its plugins.
#include <cstring>
#include <initializer_list>

#include "host.hpp"

namespace {

// A failed copy sets the last error of the runtime that it reached.
void check_reaches_its_own_runtime(const Framework &plugin, const Framework &other) {
  uint32_t word = 0;
  CHECK_EQ(plugin.blocking_copy(download(&word, nullptr)), cudaErrorInvalidValue);
  CHECK_EQ(other.last_error(), cudaSuccess);
  CHECK_EQ(plugin.last_error(), cudaErrorInvalidValue);
}

void check_two_runtimes(int scope) {
  const Framework &older = load(LIBRARY("lazy"), scope), &newer = load(LIBRARY("newer"));
  check_reaches_its_own_runtime(older, newer);
  check_reaches_its_own_runtime(newer, older);
  uint32_t word = 0;
  CHECK_EQ(newer.blocking_copy(download(&word, device_words(7))), cudaSuccess);
  CHECK_EQ(word, 7);
  CHECK_EQ(reads(), 1);
}

TEST_WITH(ISOLATED, each_plugin_keeps_its_own_runtime) { check_two_runtimes(RTLD_LOCAL); }

TEST_WITH(ISOLATED, a_global_runtime_does_not_take_the_calls_of_another_version) { check_two_runtimes(RTLD_GLOBAL); }

TEST_WITH(ISOLATED, a_plugin_that_is_loaded_where_another_was_keeps_its_own_runtime) {
  void *gone = dlopen(LIBRARY("lazy"), RTLD_LAZY);
  uint32_t word = 0;
  CHECK_EQ(static_cast<const Framework *>(dlsym(gone, "framework"))->blocking_copy(download(&word, nullptr)), 1);
  CHECK_EQ(dlclose(gone), 0);
  const Framework &newer = load(LIBRARY("newer"));
  CHECK_EQ(newer.last_error(), cudaSuccess);
  CHECK_EQ(newer.blocking_copy(download(&word, nullptr)), cudaErrorInvalidValue);
  CHECK_EQ(newer.last_error(), cudaErrorInvalidValue);
}

TEST_WITH(UNOPENED, no_name_of_cudas_is_found_where_there_is_no_driver) {
  for (const char *name : {"cuInit", "cuMemcpyDtoH_v2", "cuGetProcAddress", "cudaMemcpy"}) {
    CHECK(!dlsym(RTLD_DEFAULT, name));
    CHECK(strstr(dlerror(), name));
  }
}

TEST_WITH(ISOLATED, a_look_up_honours_its_handle_and_keeps_its_error) {
  CHECK(!dlsym(dlopen("libc.so.6", RTLD_LAZY), "cuMemcpyDtoH_v2"));
  CHECK(strstr(dlerror(), "cuMemcpyDtoH_v2"));
  CHECK(!driver_symbol("cuNoSuchFunction"));
  CHECK(strstr(dlerror(), "cuNoSuchFunction"));
  CHECK(driver_symbol("cuMemcpyDtoH_v2") == reinterpret_cast<void *>(cu.MemcpyDtoH));
  CHECK(!dlerror());
}

// The swap is what comes next after the program. If it asked in its own name, the answer would be libc's function.
TEST(rtld_next_starts_from_the_library_that_asks) {
  Dl_info found;
  CHECK(dladdr(dlsym(RTLD_NEXT, "getrusage"), &found));
  CHECK(strstr(found.dli_fname, "libfvm_cudart.so"));
}

// The blocking copy to the host that cuGetProcAddress gives to a caller of that CUDA version.
decltype(cu.MemcpyDtoH) download_of(int version) {
  using Find = CUresult (*)(const char *, void *, int, uint64_t, int *);
  decltype(cu.MemcpyDtoH) function = nullptr;
  GPU_CHECK(
      reinterpret_cast<Find>(driver_symbol("cuGetProcAddress_v2"))("cuMemcpyDtoH", &function, version, 0, nullptr));
  return function;
}

TEST_WITH(ISOLATED, a_newer_runtime_is_served_only_where_its_function_is_the_known_one) {
  const uint32_t *source = device_words(7);
  uint32_t words[4] = {};
  GPU_CHECK(download_of(14000)(words, source, 4));
  CHECK_EQ(reads(), 1);
  // The stand-in's future revision counts words, and not bytes.
  GPU_CHECK(download_of(99000)(words, source, 4));
  CHECK_EQ(words[3], 7);
  CHECK_EQ(reads(), 1);
}

TEST_WITH(ISOLATED, a_preload_never_skips_a_sync) {
  uint32_t word = 0;
  load(EXTENSION).copy_and_sync(download(&word, device_words(7)));
  CHECK_EQ(reads(), 1);
  CHECK_EQ(syncs(), 1);
}

}  // namespace
