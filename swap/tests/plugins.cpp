// The preloaded swap in a program whose runtimes come with its plugins.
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

TEST_WITH(ISOLATED, a_caller_with_no_runtime_gets_an_error_until_there_is_one) {
  const auto copy = reinterpret_cast<decltype(&cudaMemcpy)>(dlsym(RTLD_DEFAULT, "cudaMemcpy"));
  const uint32_t *source = device_words(7);
  uint32_t word = 0;
  CHECK(copy(&word, source, 4, cudaMemcpyDeviceToHost) != cudaSuccess);
  load(LIBRARY("lazy"));
  CHECK_EQ(copy(&word, source, 4, cudaMemcpyDeviceToHost), cudaSuccess);
  CHECK_EQ(word, 7);
}

TEST_WITH(ISOLATED, a_preload_never_skips_a_sync) {
  uint32_t word = 0;
  load(LIBRARY("lazy")).copy_and_sync(download(&word, device_words(7)));
  CHECK_GE(reads(), 1);  // After a slow copy, the sync waits with a read of its own first.
  CHECK_EQ(syncs(), 1);
}

}  // namespace
