// The ring that kernels print to. Only a call that waits empties it, and its size is fixed once a kernel can print.
#include <cstdio>

#include "model.hpp"

namespace {

constexpr int kPrintfFifoSize = 1, kRingLines = 100;
size_t ring_bytes = 1 << 20;
int unprinted;

}  // namespace

// Does what a finished kernel of the current context that printed the line "printed" would have done.
EXPORT void standin_kernel_printf() {
  const Guard guard;
  (current_owner() ? *current_owner() : driver.contexts[0]).can_print = true;
  unprinted += unprinted < kRingLines;
}

void print_ring() {
  for (; unprinted > 0; --unprinted) puts("printed");
}

EXPORT CUresult cuCtxGetLimit(size_t *value, int limit) {
  ENTER();
  TRY(usable(current_context()));
  if (limit != kPrintfFifoSize) misuse("limit %d is not modelled", limit);
  *value = ring_bytes;
  return CUDA_SUCCESS;
}

EXPORT CUresult cuCtxSetLimit(int limit, size_t value) {
  ENTER();
  TRY(usable(current_context()));
  TRY(check_unsafe_call());
  if (limit != kPrintfFifoSize) misuse("limit %d is not modelled", limit);
  if (current_owner()->can_print) return CUDA_ERROR_INVALID_VALUE;
  ring_bytes = value;
  return CUDA_SUCCESS;
}
