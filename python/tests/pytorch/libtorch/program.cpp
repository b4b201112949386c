// Unchanged libtorch code, and a look at fvm's counters to see who did the read.
#include <ATen/core/Tensor.h>
#include <ATen/ops/arange.h>
#include <fvm.h>

#include <iostream>

int main() {
  const int sum = at::arange(10, at::kCUDA).sum().item<int>();

  fvm_counters counters{};
  counters.struct_size = sizeof counters;
  fvm_counters_get(&counters);
  std::cout << sum << " in " << counters.reads_polled + counters.reads_synced << " read by fvm\n";
}
