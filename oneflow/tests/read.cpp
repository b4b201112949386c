// The worker's copy from a CUDA stream goes through fvm's read.
#include <cstdlib>

#include "gpu.h"
#include "host.h"
#include "kernels.h"
#include "standin.h"

namespace {

// One word of device memory, with a stream as OneFlow makes them.
struct Word {
  Word() {
    GPU_CHECK(cu.StreamCreate(&stream, CU_STREAM_DEFAULT));
    GPU_CHECK(cu.MemAlloc(&address, sizeof(uint32_t)));
  }

  uint32_t read() const {
    uint32_t value = 0;
    oneflow_copy(stream, &value, oneflow::kCPU, address, oneflow::kCUDA, sizeof value);
    return value;
  }

  gpu_kernels kernels = kernels_load();
  CUstream stream;
  void *address;
};

void check_reads_follow_kernels(const Word &word) {
  const fvm_counters before = counters();
  for (uint32_t byte = 0; byte < 256; byte++) {  // One of these values is all sentinel.
    GPU_CHECK(launch_store_word(&word.kernels, word.stream, word.address, byte * 0x01010101, 20'000));
    CHECK_EQ(word.read(), byte * 0x01010101);
  }
  const fvm_counters after = counters();
  CHECK_EQ(after.reads_polled + after.reads_synced - before.reads_polled - before.reads_synced, 256);
}

}  // namespace

TEST_WITH(ON_STANDIN, a_read_sees_the_kernel_before_it_without_a_stream_sync) {
  const uint64_t syncs = standin()->calls("cuStreamSynchronize");
  check_reads_follow_kernels(Word());
  CHECK_EQ(standin()->calls("cuStreamSynchronize"), syncs);
}

TEST_WITH(ON_STANDIN | ISOLATED, a_read_uses_its_streams_device) {
  CHECK(gpu_open(1) == nullptr);
  const Word word;
  GPU_CHECK(launch_store_word(&word.kernels, word.stream, word.address, 7, 0));
  CHECK(gpu_open(0) == nullptr);
  CHECK_EQ(word.read(), 7);
}

TEST_WITH(ON_STANDIN | ISOLATED, no_timeout_ends_a_read_behind_long_kernels) {
  setenv("FVM_TIMEOUT_SECONDS", "0.01", 1);
  setenv("ONEFLOW_TIMEOUT_SECONDS", "1", 1);
  const Word word;
  GPU_CHECK(launch_store_word(&word.kernels, word.stream, word.address, 7, 1'200'000'000));
  CHECK_EQ(word.read(), 7);
}

TEST_WITH(ON_STANDIN | UNOPENED, a_fault_is_left_for_oneflow_to_report) {
  if (!is_mock()) test_skip("the wheel's own copy needs a GPU");
  const std::string said = stderr_of([] {
    test_open_device();
    const Word word;
    GPU_CHECK(launch_fault(&word.kernels, word.stream));
    CHECK_EQ(word.read(), 0);
    CHECK_EQ(mock_count("mock_copies"), 1);
  });
  CHECK(said.empty());
}
