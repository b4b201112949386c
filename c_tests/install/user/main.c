// The main job, as a stranger's program: it reads a value from the device with fvm_read, and then through the VM.
#include <stdio.h>

#include "driver.h"

#ifdef USE_LOADER
#include "fvm_loader.h"
#define fvm_read fvm_loader_read
#define fvm_last_error fvm_loader_last_error
#else
#include <fvm.h>
#endif

static const fvm_device gpu = {FVM_DEVICE_CUDA, 0};

static CUdeviceptr put_on_device(unsigned value) {
  CUcontext context;
  CUdeviceptr pointer;
  int failed = driver_load() || cu.Init(0) || cu.DevicePrimaryCtxRetain(&context, 0) || cu.CtxSetCurrent(context) ||
               cu.MemAlloc(&pointer, sizeof value) || cu.MemsetD32Async(pointer, value, 1, NULL);
  return failed ? NULL : pointer;
}

static bool read_works(void) {
  int32_t value = 0;
  return !fvm_read(gpu, NULL, put_on_device(42), sizeof value, &value) && value == 42;
}

static bool item_works(void) {
#ifdef USE_LOADER
  return true;  // The loader has no VM.
#else
  fvm_vm *vm = NULL;
  fvm_stream *stream = NULL;
  fvm_tensor *tensor = NULL;
  float written = 0.25f, value = 0;
  bool failed = fvm_vm_create(NULL, &vm) || fvm_stream_create(vm, gpu, NULL, &stream) ||
                fvm_tensor_create(stream, (fvm_dtype){FVM_DTYPE_FLOAT, 32, 1}, 0, NULL, &tensor) ||
                fvm_tensor_fill(tensor, &written, sizeof written) || fvm_tensor_item_f32(tensor, &value);
  fvm_tensor_release(tensor);
  fvm_stream_release(stream);
  return !fvm_vm_destroy(vm) && !failed && value == written;
#endif
}

int main(void) {
  if (read_works() && item_works()) return puts("read the right values") < 0;
  fprintf(stderr, "a wrong value, or: %s\n", fvm_last_error());
  return 1;
}
