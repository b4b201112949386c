// A sync that was put off still orders the work behind it, on every stream, and queries agree with it.
#include <functional>
#include <vector>

#include "lazy.hpp"

LAZY_TEST(a_kernel_on_another_stream_sees_the_result) {
  Program program;
  behind_each_sync(program, [&] {
    MUST(add(program.second, program.other, program.result, 1));
    CHECK_EQ(download(program.other, program.second), kNew + 1);
  });
}

LAZY_TEST(a_kernel_on_a_default_stream_sees_the_result) {
  Program program;
  for (const cudaStream_t stream : {cudaStream_t{}, cudaStreamPerThread}) {
    behind_each_sync(program, [&] {
      MUST(add(stream, program.other, program.result, 1));
      CHECK_EQ(download(program.other, stream), kNew + 1);
    });
  }
}

LAZY_TEST(a_stream_that_is_made_after_the_sync_sees_the_result) {
  Program program;
  behind_each_sync(program, [&] { CHECK_EQ(download(program.result, new_stream(cudaStreamNonBlocking)), kNew); });
}

LAZY_TEST(a_copy_on_another_stream_sees_the_result) {
  Program program;
  behind_each_sync(program, [&] { CHECK_EQ(download(program.result, program.second), kNew); });
  behind_each_sync(program, [&] {
    MUST(cudaMemcpyAsync(program.other, program.result, 4, cudaMemcpyDeviceToDevice, program.second));
    CHECK_EQ(download(program.other, program.second), kNew);
  });
  for (const cudaMemcpyKind kind : {cudaMemcpyDeviceToHost, cudaMemcpyDefault}) {
    behind_each_sync(program, [&] {
      uint32_t value;
      MUST(cudaMemcpy(&value, program.result, 4, kind));
      CHECK_EQ(value, kNew);
    });
  }
}

// If one of these overtook the slow kernel, the kernel's value would be the last.
LAZY_TEST(a_write_on_another_stream_comes_after_the_kernel) {
  Program program;
  const auto check_zero = [&] {
    MUST(cudaDeviceSynchronize());
    CHECK_EQ(download(program.result, program.first), 0);
  };
  const uint32_t zero = 0;
  behind_each_sync(program, [&] {
    MUST(cudaMemsetAsync(program.result, 0, 4, program.second));
    CHECK_EQ(download(program.result, program.second), 0);
    check_zero();
  });
  behind_each_sync(program, [&] {
    MUST(cudaMemcpyAsync(program.result, &zero, 4, cudaMemcpyHostToDevice, program.second));
    CHECK_EQ(download(program.result, program.second), 0);
    check_zero();
  });
}

// The stand-in holds work back until something needs it, so the second stream's kernel runs first if it may.
LAZY_TEST(syncs_of_several_streams_are_all_owed) {
  Program program;
  const cudaStream_t third = new_stream(cudaStreamNonBlocking);
  program.produce_lazily();
  MUST(cudaStreamSynchronize(program.second));
  MUST(add(third, program.other, program.result, 1));
  MUST(cudaStreamSynchronize(third));
  MUST(add(program.second, program.other, program.other, 1));
  CHECK_EQ(download(program.other, program.second), kNew + 2);
}

LAZY_TEST(a_device_sync_covers_every_stream) {
  Program program;
  program.settle();
  program.store_slowly(program.second, program.result);
  MUST(add(program.first, program.other, program.other, 1));
  program.sync_lazily(Sync::device);
  MUST(add(program.first, program.other, program.result, 1));
  CHECK_EQ(download(program.other, program.first), kNew + 1);
}

LAZY_TEST(a_sync_of_the_legacy_stream_covers_the_blocking_streams) {
  Program program;
  const cudaStream_t blocking = new_stream(cudaStreamDefault);
  program.settle();
  program.store_slowly(blocking, program.result);
  MUST(cudaStreamSynchronize(nullptr));
  MUST(add(program.second, program.other, program.result, 1));
  CHECK_EQ(download(program.other, program.second), kNew + 1);
}

LAZY_TEST(an_event_of_another_stream_comes_after_the_sync) {
  Program program;
  const cudaEvent_t event = new_event();
  behind_each_sync(program, [&] {
    MUST(cudaEventRecord(event, program.second));
    MUST(cudaEventSynchronize(event));
    CHECK_EQ(cudaStreamQuery(program.first), cudaSuccess);
  });
}

LAZY_TEST(queries_say_that_the_work_is_done) {
  Program program;
  behind_each_sync(program, [&] { CHECK_EQ(cudaStreamQuery(program.first), cudaSuccess); });
  // This stream is idle under stock, so a wait that the swap has put on it must not show.
  behind_each_sync(program, [&] { CHECK_EQ(cudaStreamQuery(program.second), cudaSuccess); });

  const cudaEvent_t event = new_event();
  program.settle();
  program.store_slowly(program.first, program.result);
  MUST(cudaEventRecord(event, program.first));
  program.sync_lazily();
  CHECK_EQ(cudaEventQuery(event), cudaSuccess);
}

LAZY_TEST(the_stream_can_be_destroyed) {
  Program program;
  program.produce_lazily();
  MUST(cudaStreamDestroy(program.first));
  CHECK_EQ(download(program.result, program.second), kNew);
  MUST(cudaDeviceSynchronize());
}

LAZY_TEST(the_device_can_be_reset) {
  Program().produce_lazily();
  MUST(cudaDeviceReset());
  Program program;
  program.produce(program.result);
  CHECK_EQ(download(program.result, program.second), kNew);
}

// Under stock the producer has finished before the dependent kernel is launched, so that kernel need not wait.
LAZY_TEST(a_dependent_kernel_may_read_the_result_before_its_own_wait) {
  Program program;
  behind_each_sync(program, [&] {
    cudaLaunchAttribute attribute = {};
    attribute.id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attribute.val.programmaticStreamSerializationAllowed = 1;
    const cudaLaunchConfig_t config = {{1, 1, 1}, {1, 1, 1}, 0, program.first, &attribute, 1};
    uint32_t *target = program.other, *source = program.result, *none = nullptr, one = 1;
    void *arguments[] = {&target, &source, &none, &one, &one};
    MUST(cudaLaunchKernelExC(&config, KERNEL(add_words), arguments));
    CHECK_EQ(download(program.other, program.first), kNew + 1);
  });
}

// Paying must wait for what was owed, and for nothing that came later: the kernel ends only when the host tells it to.
LAZY_TEST(a_later_kernel_may_wait_for_the_host) {
  Program program;
  uint32_t *const open = allocate(Memory::device, 1);
  const std::vector<std::function<void()>> payments = {
      [] { clock_ns(CLOCK_MONOTONIC); }, [&] { CHECK_EQ(cudaStreamQuery(program.second), cudaSuccess); },
      [&] { CHECK_EQ(download(program.result, program.second), kNew); }};
  for (const auto &pay : payments) {
    for (const Sync kind : {Sync::stream, Sync::device}) {
      MUST(store(program.first, open, 0));
      program.produce_lazily(kind);
      MUST(launch(KERNEL(gate), 1, program.first, open));
      pay();
      const uint32_t one = 1;
      MUST(cudaMemcpyAsync(open, &one, sizeof one, cudaMemcpyHostToDevice, program.second));
      CHECK_EQ(download(open, program.second), 1);
      program.reset();
    }
  }
}
