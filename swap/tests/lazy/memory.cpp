// Memory that the host can see for itself, and memory that is freed, behind a sync that was put off.
#include <algorithm>
#include <vector>

#include "lazy.hpp"

namespace {

uint32_t *registered_word() {
  const size_t page = sysconf(_SC_PAGESIZE);
  void *word = aligned_alloc(page, page);
  MUST(cudaHostRegister(word, page, 0));
  return static_cast<uint32_t *>(word);
}

// From the allocation on, every sync must be real, however many needless ones follow.
void check_that_the_host_sees_writes(uint32_t *(*allocate_word)()) {
  Program program;
  program.produce_lazily();
  uint32_t *word = allocate_word();
  for (const Sync kind : {Sync::stream, Sync::device}) {
    *word = kOld;
    program.produce(word, kind);
    CHECK_EQ(*word, kNew);
    program.needless_syncs(100);
  }
  *word = kOld;
  program.store_slowly(program.first, program.other);
  MUST(cudaMemcpyAsync(word, program.other, 4, cudaMemcpyDefault, program.first));
  program.sync(Sync::stream);
  CHECK_EQ(*word, kNew);
}

}  // namespace

LAZY_TEST(the_host_sees_what_a_kernel_wrote_to_pinned_memory) {
  check_that_the_host_sees_writes([] { return allocate(Memory::pinned, 1); });
}

LAZY_TEST(the_host_sees_what_a_kernel_wrote_to_managed_memory) {
  check_that_the_host_sees_writes([] { return allocate(Memory::managed, 1); });
}

LAZY_TEST(the_host_sees_what_a_kernel_wrote_to_registered_memory) { check_that_the_host_sees_writes(registered_word); }

LAZY_TEST(pinned_memory_from_before_the_first_sync_counts_too) {
  uint32_t *word = allocate(Memory::pinned, 1);
  *word = kOld;
  Program program;
  program.produce(word);
  CHECK_EQ(*word, kNew);
}

LAZY_TEST(a_large_copy_leaves_pageable_memory_to_the_host) {
  constexpr size_t kWords = 2 << 20, kBytes = kWords * 4;
  Program program;
  uint32_t *const words = allocate(Memory::device, kWords), *const last = words + kWords - 1;
  std::vector<uint32_t> host(kWords);
  for (const cudaStream_t stream : {program.first, program.second}) {
    std::fill(host.begin(), host.end(), kOld);
    program.produce_lazily();
    MUST(cudaMemcpyAsync(words, host.data(), kBytes, cudaMemcpyHostToDevice, stream));
    MUST(cudaStreamSynchronize(stream));
    std::fill(host.begin(), host.end(), 0);

    program.settle();
    program.store_slowly(program.first, last);
    program.sync_lazily();
    MUST(cudaMemcpyAsync(host.data(), words, kBytes, cudaMemcpyDeviceToHost, stream));
    MUST(cudaStreamSynchronize(stream));
    CHECK_EQ(host.back(), kNew);
    CHECK_EQ(std::count(host.begin(), host.end(), kOld), kWords - 1);
  }
}

// A GPU may give the same memory out again, where the slow kernel would overwrite it. The stand-in aborts if a kernel
// runs after its memory was freed.
LAZY_TEST(the_memory_can_be_freed_and_used_again) {
  Program program;
  for (const bool in_stream_order : {false, true}) {
    const auto allocate_word = [&] {
      void *word;
      MUST(in_stream_order ? cudaMallocAsync(&word, 4, program.second) : cudaMalloc(&word, 4));
      MUST(cudaStreamSynchronize(program.second));
      return static_cast<uint32_t *>(word);
    };
    uint32_t *word = allocate_word();
    program.settle();
    program.store_slowly(program.first, word);
    program.sync_lazily();
    MUST(in_stream_order ? cudaFreeAsync(word, program.second) : cudaFree(word));

    word = allocate_word();
    MUST(store(program.second, word, 0));
    CHECK_EQ(download(word, program.second), 0);
    MUST(cudaDeviceSynchronize());
    CHECK_EQ(download(word, program.first), 0);
  }
}

// A pool gives its memory back to the device only in the driver's own sync.
LAZY_TEST(memory_that_was_freed_to_a_pool_is_there_after_a_sync) {
  Program program;
  size_t free_bytes, total_bytes;
  MUST(cudaMemGetInfo(&free_bytes, &total_bytes));
  // Two of these do not fit, and one leaves room for the tests that run beside this one.
  const size_t bytes = free_bytes / 10 * 6;
  for (const Sync kind : {Sync::stream, Sync::device}) {
    void *memory;
    MUST(cudaMallocAsync(&memory, bytes, program.first));
    program.produce_lazily();
    program.store_slowly(program.first, static_cast<uint32_t *>(memory));
    MUST(cudaFreeAsync(memory, program.first));
    program.sync(kind);
    MUST(cudaMalloc(&memory, bytes));
    MUST(cudaFree(memory));
  }
}
