// Preloaded, this replaces two of OneFlow's functions: the caller's spin and the worker's copy to the host.
// Both stay where OneFlow calls them, so a read keeps its place in OneFlow's instruction order.
//
// `fvm run` loads the shim into every process. So it links only the C library, runs nothing when it is loaded, and
// looks for OneFlow and for libfvm only when OneFlow first calls it.
#include <dlfcn.h>
#include <pthread.h>
#include <strings.h>

#include <climits>
#include <cstdlib>
#include <cstring>

#include "stock.h"

namespace {
const char *library_beside_the_shim();
}
#define FVM_LOADER_LIBRARY library_beside_the_shim()
#include "fvm_oneflow.h"

namespace {

// The shim may have been preloaded through a link, or by a relative path from a folder that the program has since left.
const char *library_beside_the_shim() {
  static char path[2 * PATH_MAX];
  const char *name = "libfvm.so.1";
  char real[PATH_MAX];
  Dl_info shim;
  void *handle;
  if (!dladdr1(path, &shim, &handle, RTLD_DL_LINKMAP) || dlinfo(handle, RTLD_DI_ORIGIN, real) != 0) return name;
  std::snprintf(path, sizeof path, "%s/%s", real, basename(shim.dli_fname));
  if (!realpath(path, real)) return name;
  std::snprintf(path, sizeof path, "%.*s%s", static_cast<int>(basename(real) - real), real, name);
  return path;
}

// FVM_SWAP, spelled as the swap takes it. A bad value counts as off.
bool is_switched_off() {
  const char *value = std::getenv("FVM_SWAP"), *blanks = " \t\r\n";
  if (!value) return false;
  value += std::strspn(value, blanks);
  const char *const spellings[] = {"", "1", "on", "true", "yes"};
  for (const char *on : spellings) {
    const size_t length = std::strlen(on);
    if (strncasecmp(value, on, length) == 0 && !value[length + std::strspn(value + length, blanks)]) return false;
  }
  return true;
}

Stock stock;
bool enabled;

void set_up() {
  stock = find_stock();
  if (is_switched_off()) return;
  if (!stock.supported) {
    std::fprintf(stderr, "fvm: stepping aside: this OneFlow (%s) is not the 0.9.0 wheel (%s), so it is not hooked\n",
                 stock.version, oneflow::kWheelVersion);
  } else if (!fvm_loader_available()) {
    std::fprintf(stderr, "fvm: OneFlow is not hooked, because %s\n", fvm_loader_last_error());
  } else {
    enabled = true;
  }
}

// Call this before using `stock`.
bool is_enabled() {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, set_up);
  return enabled;
}

// The part of ep::CudaStream that the header uses.
struct CudaStream : oneflow::ep::Stream {
  void *cuda_stream() const { return stock.cuda_stream(this); }
};

bool wait_without_the_gil(const std::atomic<int64_t> &count) {
  if (count <= 0) return true;
  // The GIL goes at once, as in stock, and not through fvm's lock hooks: the worker may need it to get here.
  void *python_thread = stock.holds_gil && stock.holds_gil() ? stock.release_gil() : nullptr;
  const bool done = fvm_oneflow::try_wait_for_zero(count);
  if (python_thread) stock.retake_gil(python_thread);
  return done;
}

}  // namespace

oneflow::MaybeVoid oneflow::SpinCounter::WaitUntilCntEqualZero() const {
  if (is_enabled() && wait_without_the_gil(count)) return {};
  return stock.wait(this);
}

void oneflow::SyncAutoMemcpy(ep::Stream *stream, void *dst, const void *src, size_t bytes, const MemoryCase &dst_case,
                             const MemoryCase &src_case) {
  const bool done = is_enabled() && fvm_oneflow::try_copy<CudaStream>(stream, dst, stock.is_host_memory(dst_case), src,
                                                                      stock.is_host_memory(src_case), bytes);
  if (!done) stock.copy(stream, dst, src, bytes, dst_case, src_case);
}
