// Makes many needless syncs, and then loads a plugin by its bare name. The plugin's constructor reads the last result.
#include <cuda_runtime.h>
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

int main(void) {
  void *result;
  cudaStream_t writer, reader;
  unsigned value = 0;
  if (cudaMalloc(&result, sizeof value) || cudaStreamCreateWithFlags(&writer, cudaStreamNonBlocking) ||
      cudaStreamCreateWithFlags(&reader, cudaStreamNonBlocking)) {
    return 1;
  }
  char addresses[64];
  snprintf(addresses, sizeof addresses, "%p %p %p", result, (void *)reader, (void *)&value);
  setenv("READ_AT_LOAD", addresses, 1);

  // Lazy syncs start after a run of short syncs. Only those of an idle stream are short on a busy machine too.
  for (int step = 0; step < 5000; step++) {
    if (cudaStreamSynchronize(writer)) return 1;
  }
  // The query pays, so the next sync is not one of those that the limit on syncs in a row lets through.
  if (cudaStreamQuery(writer) || cudaMemsetAsync(result, 7, sizeof value, writer) || cudaStreamSynchronize(writer))
    return 1;
  if (!dlopen("libcudart_direct_bare.so", RTLD_NOW)) return puts(dlerror()), 1;
  printf("%x\n", value);
  return 0;
}
