// What the shim leaves to OneFlow. These need the mock, which counts the calls that reach it.
#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "host.h"

using oneflow::kCPU;
using oneflow::kCUDA;

// Where nothing may look at the stream or the memory.
static int unused;

TEST_WITH(ON_CPU | ISOLATED, the_supported_version_is_hooked_in_silence) {
  const std::string said = stderr_of([] {
    wait_for_worker(10);
    CHECK_EQ(mock_count("mock_waits"), 0);
  });
  CHECK(said.empty());
}

TEST_WITH(ON_CPU | ISOLATED, another_version_runs_unchanged_and_is_told_once) {
  const std::string said = stderr_of([] {
    setenv("MOCK_VERSION", "v1.0.0", 1);
    wait_for_worker(10);
    oneflow_copy(&unused, &unused, kCPU, &unused, kCUDA, sizeof unused);
    CHECK_EQ(mock_count("mock_waits"), 2);
    CHECK_EQ(mock_count("mock_copies"), 1);
  });
  CHECK_CONTAINS(said, "stepping aside: this OneFlow (v1.0.0)");
  CHECK_EQ(std::count(said.begin(), said.end(), '\n'), 1);
}

TEST_WITH(ON_CPU | ISOLATED, fvm_swap_turns_the_shim_off_in_silence) {
  for (const char *value : {"0", "off", " False ", "NO", "nope", "1", "", "Yes "}) {
    const bool off = value[0] && value[0] != '1' && value[0] != 'Y';
    const std::string said = stderr_of([&] {
      setenv("FVM_SWAP", value, 1);
      wait_for_worker(1);
      CHECK_EQ(mock_count("mock_waits"), off ? 2 : 0);
      if (off) oneflow_copy(&unused, &unused, kCPU, &unused, kCUDA, sizeof unused);
      CHECK_EQ(mock_count("mock_copies"), off);
    });
    CHECK(said.empty());
  }
}

// loading.sh runs this with a relative path to a link to the shim.
TEST_WITH(ON_CPU | ISOLATED, the_shim_finds_libfvm_after_the_program_has_changed_its_folder) {
  CHECK_EQ(chdir("/"), 0);
  wait_for_worker(10);
  CHECK_EQ(mock_count("mock_waits"), 0);
}

TEST_WITH(ON_CPU | ISOLATED, without_libfvm_oneflow_runs_unchanged_and_is_told_once) {
  if (!std::getenv("SHIM_IS_ALONE")) test_skip("loading.sh runs this, with a copy of the shim");
  const std::string said = stderr_of([] {
    wait_for_worker(10);
    CHECK_EQ(mock_count("mock_waits"), 2);
  });
  CHECK_CONTAINS(said, "libfvm.so.1");
  CHECK_EQ(std::count(said.begin(), said.end(), '\n'), 1);
}

TEST_WITH(ON_CPU | ISOLATED, only_a_small_copy_from_cuda_to_the_host_is_taken) {
  const std::string said = stderr_of([] {
    oneflow_copy(nullptr, &unused, kCPU, &unused, kCPU, 4);
    oneflow_copy(&unused, &unused, kCUDA, &unused, kCPU, 4);
    oneflow_copy(&unused, &unused, kCUDA, &unused, kCUDA, 4);
    oneflow_copy(&unused, &unused, kCPU, &unused, kCPU, 4);
    oneflow_copy(&unused, &unused, kCPU, &unused, kCUDA, 513);
    CHECK_EQ(mock_count("mock_copies"), 5);
  });
  CHECK(said.empty());
}

TEST_WITH(ON_CPU | ISOLATED, a_wrong_setting_leaves_the_wait_to_oneflow) {
  const std::string said = stderr_of([] {
    setenv("FVM_WAIT", "fast", 1);
    wait_for_worker(200);
    CHECK_EQ(mock_count("mock_waits"), 1);
  });
  CHECK_CONTAINS(said, "FVM_WAIT");
}

TEST_WITH(ON_STANDIN | UNOPENED, a_cuda_11_driver_leaves_reads_to_oneflow_and_is_told_once) {
  const std::string said = stderr_of([] {
    setenv("STANDIN_VERSION", "11070", 1);
    for (int i = 0; i < 2; i++) oneflow_copy(&unused, &unused, kCPU, &unused, kCUDA, sizeof unused);
    CHECK_EQ(mock_count("mock_copies"), 2);
  });
  CHECK_CONTAINS(said, "leaving the read to OneFlow");
  CHECK_EQ(std::count(said.begin(), said.end(), '\n'), 1);
}
