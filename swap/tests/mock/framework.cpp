#include "framework.hpp"

#include "c10.hpp"

#define COPY(t) C10_CHECK(cudaMemcpyAsync(t.dst, t.src, t.bytes, t.kind, t.stream))
#define SYNC(stream) C10_CHECK(cudaStreamSynchronize(stream))

extern "C" const Framework framework;
const Framework framework = {
    [](Transfer t) {
      COPY(t);
      SYNC(t.stream);
    },
    [](Transfer t, bool sync) {
      COPY(t);
      // Likely, so that the sync lies straight ahead.
      if (__builtin_expect(sync, true)) SYNC(t.stream);
    },
    [](Transfer t, void (*call)()) {
      COPY(t);
      call();
      SYNC(t.stream);
    },
    [](Transfer t, void **store_arguments) {
      COPY(t);
      cudaLaunchKernel("store_word", {1, 1, 1}, {1, 1, 1}, store_arguments, 0, t.stream);
      SYNC(t.stream);
    },
    [](Transfer t, cudaStream_t another) {
      COPY(t);
      SYNC(another);
    },
    [](Transfer t) { return cudaMemcpy(t.dst, t.src, t.bytes, t.kind); },
    [](cudaStream_t stream) { SYNC(stream); },
    [] { C10_CHECK(cudaDeviceSynchronize()); },
    [](cudaEvent_t event) { C10_CHECK(cudaEventSynchronize(event)); },
    [] { return cudaGetLastError(); },
};
