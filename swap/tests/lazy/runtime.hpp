// Conveniences over the CUDA runtime, which is the real one under nvcc and otherwise the mock.
#pragma once

#include <sys/syscall.h>
#include <unistd.h>

#include <ctime>
#include <initializer_list>

#include "../device.hpp"

// The time in nanoseconds, from a clock that the swap cannot see.
inline int64_t unseen_time() {
  timespec now;
  syscall(SYS_clock_gettime, CLOCK_MONOTONIC, &now);
  return now.tv_sec * INT64_C(1'000'000'000) + now.tv_nsec;
}

// Lazy syncs start after 64 syncs in a row have each taken under 100 microseconds. A busy machine can break such a run,
// so this goes on until it has seen one. It gives up on a machine where no sync is ever that short.
inline void make_a_run_of_short_syncs() {
  for (int run = 0, all = 0; run < 64 && all < 20'000; ++all) {
    const int64_t start = unseen_time();
    MUST(cudaDeviceSynchronize());
    run = unseen_time() - start < 100'000 ? run + 1 : 0;
  }
}

// target[i] = source[i] + addend
inline cudaError_t add(cudaStream_t stream, uint32_t *target, const uint32_t *source, uint32_t addend,
                       uint32_t words = 1) {
  return launch(KERNEL(add_words), words, stream, target, source, static_cast<const uint32_t *>(nullptr), addend,
                words);
}

inline cudaEvent_t new_event(unsigned flags = cudaEventDisableTiming) {
  cudaEvent_t event = nullptr;
  MUST(cudaEventCreateWithFlags(&event, flags));
  return event;
}

// Returns a graph of what `enqueue` puts on the stream.
template <typename Enqueue>
cudaGraphExec_t capture(cudaStream_t stream, Enqueue enqueue) {
  cudaGraph_t graph;
  cudaGraphExec_t executable;
  MUST(cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed));
  enqueue();
  MUST(cudaStreamEndCapture(stream, &graph));
  MUST(cudaGraphInstantiateWithFlags(&executable, graph, 0));
  MUST(cudaGraphDestroy(graph));
  return executable;
}
