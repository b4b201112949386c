// Uses fvm without linking to it, through fvm_loader.h, which calls dlopen. If the library is missing or cannot do the
// read, the program falls back to its own copy and synchronise.
//
// gpu.h belongs to this project's tests. It loads the CUDA driver, so that the example builds without the CUDA toolkit:
// cu.MemAlloc is cuMemAlloc, and so on.
#include <fvm_loader.h>
#include <stdio.h>
#include <stdlib.h>

#include "gpu.h"

// Returns true if fvm did the read, and false if the fallback did.
static bool read_from_device(void *out, const void *src, size_t bytes, CUstream stream) {
  fvm_device device = {FVM_DEVICE_CUDA, FVM_DEVICE_ID_CURRENT};
  fvm_status status = fvm_loader_read(device, stream, src, bytes, out);
  if (fvm_loader_can_fall_back(status)) {
    GPU_CHECK(cu.MemcpyDtoHAsync(out, src, bytes, stream));
    GPU_CHECK(cu.StreamSynchronize(stream));
  } else if (status != FVM_OK) {
    fprintf(stderr, "%s\n", fvm_loader_last_error());
    exit(1);
  }
  return status == FVM_OK;
}

int main(void) {
  const char *reason = gpu_open(0);
  if (reason) {
    printf("skipped: %s\n", reason);
    return 77;
  }
  CUdeviceptr d_count;
  GPU_CHECK(cu.MemAlloc(&d_count, sizeof(int)));
  GPU_CHECK(cu.MemsetD32Async(d_count, 42, 1, NULL));

  int count = 0;
  bool served = read_from_device(&count, d_count, sizeof count, NULL);
  printf("read %d %s fvm\n", count, served ? "with" : "without");
  return count == 42 ? 0 : 1;
}
