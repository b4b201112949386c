// A very small tensor framework. It allocates its own memory and launches on its own stream, and uses fvm for item().
//
// Start with Tensor::item, which is one call of fvm and keeps no state. Tensor::item_by_vm is for a framework that also
// wants fvm's VM. The VM adopts the framework's stream, and each tensor is wrapped the first time that it is read.
//
// gpu.h and kernels.h belong to this project's tests. They load the CUDA driver and a few kernels, so that the example
// builds without the CUDA toolkit: cu.MemAlloc is cuMemAlloc, and so on.
#include <cstdio>
#include <fvm.hpp>
#include <optional>

#include "gpu.h"
#include "kernels.h"

static int fallbacks;

// Returns true if the call succeeded, and false if fvm did nothing, so that the framework's own code must run.
// It throws for any other failure.
static bool served(fvm_status status) {
  if (fvm_can_fall_back(status)) return false;
  fvm::check(status);
  return true;
}

// The framework's stream. It must outlive its tensors.
class Stream {
 public:
  Stream() {
    GPU_CHECK(cu.StreamCreate(&native, CU_STREAM_NON_BLOCKING));
    fvm::StreamOptions options;
    options.flags = FVM_STREAM_ADOPT;
    options.native_stream = native;
    try {
      adopted = vm_.emplace().stream(fvm::cuda(), options);
    } catch (const fvm::Error &error) {
      if (!error.can_fall_back()) throw;
    }
  }

  // fvm's handles must be released before the CUDA stream is destroyed.
  ~Stream() {
    adopted = {};
    vm_.reset();
    GPU_CHECK(cu.StreamDestroy(native));
  }

  // A read of zero bytes waits for the stream, as a synchronise does.
  void synchronize() const {
    if (!served(fvm_read(fvm::cuda(), native, nullptr, 0, nullptr))) GPU_CHECK(cu.StreamSynchronize(native));
  }

  const gpu_kernels kernels = kernels_load();
  CUstream native = nullptr;
  fvm::Stream adopted;  // This is null if fvm cannot work on this machine.

 private:
  std::optional<fvm::Vm> vm_;
};

// A tensor with one 32-bit element, whose type is known only at run time.
class Tensor {
 public:
  Tensor(const Stream &stream, fvm_dtype dtype) : stream_(stream), dtype_(dtype) {
    GPU_CHECK(cu.MemAlloc(&data_, sizeof(uint32_t)));
  }

  // The wrapped tensor has no deleter, so the framework itself waits for the stream before it frees the memory.
  ~Tensor() {
    wrap_ = {};
    GPU_CHECK(cu.StreamSynchronize(stream_.native));
    GPU_CHECK(cu.MemFree(data_));
  }

  // These are the framework's own ops, and fvm knows nothing about them. `fill` is slow on purpose, so that a read that
  // came too early would return a wrong value.
  template <class T>
  void fill(T value) {
    uint32_t bits;
    fvm::check(fvm_convert(fvm::dtype_of<T>, &value, dtype_, &bits));
    GPU_CHECK(launch_store_word(&stream_.kernels, stream_.native, data_, bits, 200'000));
  }
  void increment() { GPU_CHECK(launch_add_words(&stream_.kernels, stream_.native, data_, data_, nullptr, 1, 1)); }

  template <class T>
  T item() const {
    T value;
    if (served(fvm_read_scalar(fvm::cuda(), stream_.native, data_, dtype_, fvm::dtype_of<T>, nullptr, &value))) {
      return value;
    }
    return item_by_copy<T>();
  }

  // A read on an adopted stream waits for all the work on that stream. So the tensor is wrapped only once, and each
  // later read still sees the framework's latest op.
  float item_by_vm() {
    fvm_tensor *made;
    if (!wrap_ && stream_.adopted &&
        served(fvm_tensor_wrap(stream_.adopted, data_, dtype_, 0, nullptr, nullptr, nullptr, nullptr, &made))) {
      wrap_ = fvm::Tensor(made);
    }
    float value;
    return wrap_ && served(fvm_tensor_item_f32(wrap_, &value)) ? value : item_by_copy<float>();
  }

 private:
  // This is the fallback: the framework's item() from before it used fvm.
  template <class T>
  T item_by_copy() const {
    fallbacks++;
    uint32_t bits;
    GPU_CHECK(cu.MemcpyDtoHAsync(&bits, data_, sizeof bits, stream_.native));
    GPU_CHECK(cu.StreamSynchronize(stream_.native));
    return fvm::convert<T>(dtype_, &bits);
  }

  const Stream &stream_;
  const fvm_dtype dtype_;
  CUdeviceptr data_ = nullptr;
  fvm::Tensor wrap_;
};

int main() {
  if (const char *reason = gpu_open(0)) {
    std::printf("skipped: %s\n", reason);
    return 77;
  }
  Stream stream;
  Tensor loss(stream, fvm::dtype_of<float>), steps(stream, fvm::dtype_of<int32_t>);
  steps.fill(0);

  int wrong = 0;
  for (int step = 1; step <= 20; step++) {
    loss.fill(1.0f / step);
    wrong += loss.item<double>() != 1.0f / step;
    loss.fill(-0.5f * step);
    steps.increment();
    wrong += loss.item_by_vm() != -0.5f * step;
    wrong += steps.item<int64_t>() != step || steps.item_by_vm() != step;
  }
  stream.synchronize();
  std::printf("%d wrong values, and %d reads fell back to a copy\n", wrong, fallbacks);
  return wrong != 0;
}
