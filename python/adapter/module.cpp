// The adapter as a Python module, which fvm.torch builds on first use. It adds signal handlers, and leaves the GIL to
// PyTorch, which has released it by now in item(), bool() and float().
#include "adapter.hpp"
#include "signals.hpp"

PYBIND11_MODULE(fvm_torch, module) {
  using namespace fvm::pytorch;
  // Never destroyed at exit, when other threads may still be reading.
  static Adapter *adapter = nullptr;
  module.def("install", [] {
    if (!adapter) adapter = new Adapter({signal_handler_raised, Courier::throw_exception});
  });
  module.def("uninstall", [] { delete std::exchange(adapter, nullptr); });
  module.def("observe", [](uintptr_t address) { observer = reinterpret_cast<Observer>(address); });
  module.def("note_reads_with", [](uintptr_t address) { note_read = reinterpret_cast<bool (*)()>(address); });
  module.attr("stand_aside") = reinterpret_cast<uintptr_t>(swap_stands_aside);
}
