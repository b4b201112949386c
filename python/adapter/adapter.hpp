// Puts fvm_read under aten::_local_scalar_dense, which item(), bool(), float() and tensors used as numbers all reach.
// It uses more of PyTorch than the stable ABI, so it is compiled against the version that it runs with.
#ifndef FVM_PYTORCH_ADAPTER_HPP
#define FVM_PYTORCH_ADAPTER_HPP

#include <ATen/core/Tensor.h>
#include <ATen/ops/_local_scalar_dense_cuda_dispatch.h>
#include <c10/core/impl/GPUTrace.h>
#include <c10/util/Load.h>
#include <fvm.h>
#include <torch/library.h>

#include <cstdlib>
#include <cstring>

#include "flush.hpp"

// PyTorch's own headers for these two need a CUDA toolkit, or bring in the whole profiler.
extern "C" int32_t aoti_torch_get_current_cuda_stream(int32_t device_index, void **stream);
namespace torch::profiler::impl {
TORCH_API bool profilerEnabled();
}

namespace fvm::pytorch {

// The state behind torch.cuda.set_sync_debug_mode, which is 0 when that is off. It is named by its symbol, since the
// header of c10::cuda::warning_state() needs a CUDA toolkit.
extern int sync_debug_mode __asm__("_ZZN3c104cuda13warning_stateEvE14warning_state_");

// Whether sync-debug mode or the CUDA sanitizer would report a synchronise.
inline bool syncs_are_watched() { return sync_debug_mode != 0 || c10::impl::GPUTrace::get_trace(); }

// Stock PyTorch waits for ever, and so does a read, unless the user has asked for a timeout. Zero leaves it to fvm.
inline int64_t timeout() {
  static const bool is_set = [] {
    const char *setting = std::getenv("FVM_TIMEOUT_SECONDS");
    return setting && setting[std::strspn(setting, " \t\r\n")] != '\0';
  }();
  return is_set ? 0 : FVM_DURATION_FOREVER;
}

// Ends a long wait when `check` returns true, and then calls `raise`, which throws.
struct Interrupt {
  bool (*check)(void *) = nullptr;
  void (*raise)() = nullptr;
};

// Told before each read, and again with `ended` after one that succeeded.
using Observer = void (*)(int32_t device, void *stream, bool ended);
inline std::atomic<Observer> observer;

// The redirect's fvm_cudart_note_read, or null; and whether that has asked for reads which leave their stream idle.
inline std::atomic<bool (*)()> note_read;
inline std::atomic<bool> program_queries_streams;

// For fvm_cudart_redirect: a profile should show the runtime's own calls, and a flush is no wait of the program's.
inline bool swap_stands_aside() { return Flush::is_under_way() || torch::profiler::impl::profilerEnabled(); }

// While one of these lives, CUDA tensors' values are read by fvm. Whatever is unusual is left to the stock kernel, so
// its warnings, exceptions and profiles stay as they are.
class Adapter {
 public:
  explicit Adapter(Interrupt interrupt = {})
      : library_(torch::Library::IMPL, "aten", c10::DispatchKey::CUDA, __FILE__, __LINE__) {
    // PyTorch warns when a kernel is overridden, which here is the point.
    struct : c10::WarningHandler {
      void process(const c10::Warning &) override {}
    } silence;
    const c10::WarningUtils::WarningHandlerGuard guard(&silence);
    library_.impl("_local_scalar_dense", [interrupt](const at::Tensor &self) { return item(self, interrupt); });
  }

 private:
  static at::Scalar stock(const at::Tensor &self) { return at::cuda::_local_scalar_dense(self); }

  static at::Scalar item(const at::Tensor &self, Interrupt interrupt) {
    if (syncs_are_watched() || torch::profiler::impl::profilerEnabled() || self.numel() == 0) return stock(self);
#if !__has_include(<torch/headeronly/version.h>)
    // Before 2.10. The oldest stock kernels refuse these types, and the adapter must too.
    if (c10::isFloat8Type(self.scalar_type())) return stock(self);
#endif
    switch (self.scalar_type()) {
#define FVM_READ_AS(type, name) \
  case at::ScalarType::name:    \
    return read<type>(self, interrupt);
      AT_FORALL_SCALAR_TYPES_WITH_COMPLEX(FVM_READ_AS)
      FVM_READ_AS(uint16_t, UInt16)
      FVM_READ_AS(uint32_t, UInt32)
      FVM_READ_AS(uint64_t, UInt64)
#undef FVM_READ_AS
      default:
        return stock(self);
    }
  }

  template <typename T>
  static at::Scalar read(const at::Tensor &self, Interrupt interrupt) {
    T value;
    if (!fetch(self.device(), self.const_data_ptr<T>(), sizeof value, interrupt, &value)) return stock(self);
    return c10::load(&value);
  }

  // Returns false if the stock kernel should try. No device guard is needed, since fvm_read is told the device.
  static bool fetch(at::Device device, const void *data, size_t bytes, Interrupt interrupt, void *out) {
    void *stream;
    if (aoti_torch_get_current_cuda_stream(device.index(), &stream) != 0) return false;
    fvm_read_options options{};
    options.struct_size = sizeof options;
    const bool drains = program_queries_streams.load(std::memory_order_relaxed);
    options.route = drains ? FVM_ROUTE_SYNC : 0;
    options.timeout_ns = timeout();
    options.cancelled = interrupt.check;
    const Observer tell = observer.load();
    if (tell) tell(device.index(), stream, false);
    switch (fvm_read_with({FVM_DEVICE_CUDA, device.index()}, stream, data, bytes, &options, out)) {
      case FVM_OK:
        if (!Flush::after_read(device)) return false;
        if (const auto note = note_read.load(); note && !drains && note()) program_queries_streams = true;
        if (tell) tell(device.index(), stream, true);
        return true;
      case FVM_ERR_CAPTURING:
      case FVM_ERR_DEVICE:
        return false;  // The stock kernel fails too, with the exception that callers know.
      case FVM_ERR_CANCELLED:
        interrupt.raise();
        [[fallthrough]];
      case FVM_ERR_TIMEOUT:
        TORCH_CHECK(false, "fvm: ", fvm_last_error());
      default:
        TORCH_WARN_ONCE("fvm left a read to PyTorch: ", fvm_last_error());
        return false;
    }
  }

  torch::Library library_;
};

}  // namespace fvm::pytorch

#endif
