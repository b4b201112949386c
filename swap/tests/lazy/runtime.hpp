// Conveniences over the CUDA runtime, which is the real one under nvcc and otherwise the mock.
#pragma once

#include <initializer_list>

#include "../device.hpp"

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
