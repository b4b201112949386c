// When lazy syncs do not start, when they end, and which other calls wait for a sync that was put off.
#include <sys/wait.h>

#include "../blas_thread.hpp"
#include "gpu.h"
#include "lazy.hpp"

namespace {

void check_that_syncs_are_real(Program &program) {
  for (const Sync kind : {Sync::stream, Sync::device}) {
    program.settle();
    program.store_slowly(program.first, program.result);
    CHECK(!program.is_put_off(kind));
  }
}

// Syncs are lazy before the call. After it they are real, however many needless ones follow.
template <typename Call>
void check_that_it_ends_lazy_syncs(Call call) {
  Program program;
  program.produce_lazily();
  call();
  program.needless_syncs(100);
  check_that_syncs_are_real(program);
}

}  // namespace

LAZY_TEST(long_syncs_are_never_put_off) {
  Program program(false);
  for (int i = 0; i < 100; ++i) {
    MUST(store(program.first, program.other, 0, MILLISECOND));
    program.sync(Sync::stream);
  }
  check_that_syncs_are_real(program);
}

// Several long syncs that are paid together make a wait of uneven length, through which the swap cannot sleep.
LAZY_TEST(syncs_are_real_while_the_kernels_have_grown_long) {
  for (const bool downloads : {false, true}) {
    Program program;
    for (int i = 1; i <= 130; ++i) {
      MUST(store(program.first, program.other, 0, 5 * MILLISECOND));
      program.sync(Sync::stream);
      uint32_t value;
      if (downloads && i % 10 == 0) MUST(cudaMemcpy(&value, program.other, sizeof value, cudaMemcpyDeviceToHost));
    }
    check_that_syncs_are_real(program);
    program.needless_syncs(100);
    program.produce_lazily();
  }
}

LAZY_TEST(the_host_gets_at_most_sixteen_syncs_ahead) {
  Program program;
  program.produce_lazily();
  for (int i = 0; i < 16; ++i) {
    MUST(add(program.first, program.other, program.other, 1));
    program.sync(Sync::stream);
  }
  CHECK(program.may_have_ended());
}

LAZY_TEST(a_call_that_the_swap_does_not_know_ends_lazy_syncs) {
  check_that_it_ends_lazy_syncs([] {
    CUdeviceptr range;
    GPU_CHECK(cu.MemAddressReserve(&range, 2 << 20, 0, nullptr, 0));
  });
}

LAZY_TEST(a_capture_ends_lazy_syncs) {
  check_that_it_ends_lazy_syncs([] {
    const cudaStream_t stream = new_stream(cudaStreamNonBlocking);
    cudaGraph_t graph;
    MUST(cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed));
    MUST(cudaStreamEndCapture(stream, &graph));
  });
}

LAZY_TEST(a_host_function_ends_lazy_syncs) {
  check_that_it_ends_lazy_syncs([] { MUST(cudaLaunchHostFunc(nullptr, [](void *) {}, nullptr)); });
}

LAZY_TEST(a_second_thread_ends_lazy_syncs) {
  check_that_it_ends_lazy_syncs([] { join(spawn([](void *) {}, nullptr)); });
}

LAZY_TEST(a_librarys_own_thread_does_not) {
  Program program;
  BlasThread([] {});
  program.produce_lazily();
}

LAZY_TEST(unless_it_launches_a_kernel) {
  check_that_it_ends_lazy_syncs([] { BlasThread([] { MUST(store(nullptr, allocate(Memory::device, 1), 0)); }); });
}

LAZY_TEST(or_enqueues_other_work) {
  check_that_it_ends_lazy_syncs([] { BlasThread([] { MUST(cudaEventRecord(new_event(), nullptr)); }); });
}

LAZY_TEST(a_second_context_ends_lazy_syncs) {
  check_that_it_ends_lazy_syncs([] {
    CUcontext context;
    CUdeviceptr word;
    GPU_CHECK(cu.CtxCreate(&context, 0, 0));
    GPU_CHECK(cu.MemAlloc(&word, 4));
    GPU_CHECK(cu.CtxPopCurrent(&context));
  });
}

#ifndef __CUDACC__
LAZY_TEST(a_kernel_that_prints_ends_lazy_syncs) { check_that_it_ends_lazy_syncs(mock_kernel_printf); }

TEST_WITH(ON_STANDIN | UNOPENED, no_sync_is_put_off_on_a_device_that_uses_the_hosts_page_tables) {
  setenv("STANDIN_HOST_PAGE_TABLES", "1", 1);
  test_open_device();
  Program program;
  check_that_syncs_are_real(program);
}

// This is how a runtime before 12.0 finds a __managed__ variable.
LAZY_TEST(a_variable_that_turns_out_to_be_managed_ends_lazy_syncs) {
  check_that_it_ends_lazy_syncs([] {
    using GetGlobal = CUresult (*)(void **address, size_t *bytes, CUmodule module, const char *name);
    void *address;
    GPU_CHECK(
        reinterpret_cast<GetGlobal>(driver_symbol("cuModuleGetGlobal_v2"))(&address, nullptr, nullptr, "managed"));
  });
}

// Under stock the kernel would have ended by now, and might have freed memory as it did.
LAZY_TEST(an_allocation_that_fails_is_tried_again_after_the_wait) {
  Program program;
  program.produce_lazily();
  program.controls->fail("cuMemAlloc", 1, CUDA_ERROR_OUT_OF_MEMORY);
  void *word;
  CHECK_EQ(cudaMalloc(&word, 4) == cudaSuccess, Program::expects_lazy_syncs());
}
#endif

// Its cause could be a fault in the kernel.
LAZY_TEST(a_call_that_fails_waits) {
  Program program;
  check_that_it_waits(program, "a bad launch", [&] { CHECK(add(program.first, nullptr, nullptr, 0, 0)); });
}

LAZY_TEST(an_upload_an_event_sync_and_the_end_of_a_stream_wait) {
  Program program;
  const cudaEvent_t event = new_event();
  const cudaStream_t stream = new_stream(cudaStreamNonBlocking);
  check_that_it_waits(program, "an event sync", [&] { MUST(cudaEventSynchronize(event)); });
  check_that_it_waits(program, "the end of a stream", [&] { MUST(cudaStreamDestroy(stream)); });
  check_that_it_waits(program, "an upload",
                      [&] { MUST(cudaMemcpyAsync(program.other, &kNew, 4, cudaMemcpyHostToDevice, program.second)); });
}

LAZY_TEST(the_sync_behind_an_async_copy_from_pageable_memory_is_real) {
  Program program;
  program.settle();
  MUST(cudaMemcpyAsync(program.other, &kNew, 4, cudaMemcpyHostToDevice, program.first));
  program.store_slowly(program.first, program.result);
  CHECK(!program.is_put_off(Sync::stream));
  program.produce_lazily();
}

LAZY_TEST(the_sync_behind_a_free_to_a_pool_is_real) {
  Program program;
  void *pooled;
  MUST(cudaMallocAsync(&pooled, 4, program.first));
  program.settle();
  MUST(cudaFreeAsync(pooled, program.first));
  program.store_slowly(program.first, program.result);
  CHECK(!program.is_put_off(Sync::stream));
  program.produce_lazily();
}

// An event on the blocking stream would wait for the gate too, and the clock would then never return.
TEST_WITH(ON_STANDIN | ISOLATED, a_sync_owes_nothing_that_was_launched_later_on_the_legacy_stream) {
  Program program;
  const cudaStream_t blocking = new_stream(cudaStreamDefault);
  MUST(store(program.first, program.other, 0));
  program.settle();
  MUST(store(blocking, program.result, kNew));
  MUST(launch(KERNEL(gate), 1, nullptr, program.other));
  MUST(cudaStreamSynchronize(blocking));
  time(nullptr);
  MUST(store(program.second, program.other, 1));
  CHECK_EQ(download(program.other, program.second), 1);
  MUST(cudaDeviceSynchronize());
}

LAZY_TEST(a_later_sync_of_earlier_work_does_not_forget_the_debt) {
  Program program;
  program.settle();
  MUST(store(program.second, program.other, 1));
  program.store_slowly(program.first, program.result);
  program.sync_lazily();
  MUST(cudaStreamSynchronize(program.second));
  CHECK_EQ(download(program.result, program.second), kNew);
}

LAZY_TEST(a_fork_waits) {
  Program program;
  check_that_it_waits(program, "fork", [] {
    const pid_t child = fork();
    if (child == 0) _exit(0);
    CHECK_EQ(waitpid(child, nullptr, 0), child);
  });
}

// Otherwise the time between two such events could include a kernel that, under stock, ended before the first.
LAZY_TEST(a_timing_event_waits) {
  Program program;
  const cudaEvent_t event = new_event(0);
  check_that_it_waits(program, "a timing event", [&] { MUST(cudaEventRecord(event, program.second)); });
}

LAZY_TEST(a_two_dimensional_copy_sees_the_result) {
  Program program;
  behind_each_sync(program, [&] {
    uint32_t value = 0;
    const CUDA_MEMCPY2D copy = {{0, 0, CU_MEMORYTYPE_DEVICE, nullptr, program.result, nullptr, 4},
                                {0, 0, CU_MEMORYTYPE_HOST, &value, nullptr, nullptr, 4},
                                4,
                                1};
    GPU_CHECK(cu.Memcpy2DAsync(&copy, program.second));
    MUST(cudaStreamSynchronize(program.second));
    CHECK_EQ(value, kNew);
  });
}
