// Finds OneFlow among the loaded libraries, and checks its version.
#include "stock.h"

#include <dlfcn.h>
#include <link.h>

#include <climits>
#include <cstdio>
#include <cstring>

namespace {

struct Library {
  int skip;
  char path[PATH_MAX];
};

// Skips that many loaded libraries, and gives the path of the next. dlopen could deadlock inside the iteration.
bool name_library(Library &library) {
  const auto visit = [](dl_phdr_info *loaded, size_t, void *context) -> int {
    auto *wanted = static_cast<Library *>(context);
    if (wanted->skip-- > 0) return false;
    std::snprintf(wanted->path, sizeof wanted->path, "%s", loaded->dlpi_name);
    return true;
  };
  return dl_iterate_phdr(visit, &library);
}

bool is_in_shim(void *address) {
  Dl_info theirs, ours;
  return dladdr(address, &theirs) && dladdr(reinterpret_cast<void *>(is_in_shim), &ours) &&
         theirs.dli_fbase == ours.dli_fbase;
}

// RTLD_NEXT does not see what Python loads, and OneFlow's file name changes with each build: so ask every library.
template <typename Function>
bool find(const char *symbol, Function *&function) {
  Library library;
  for (int index = 0; library.skip = index, name_library(library); index++) {
    void *handle = dlopen(library.path, RTLD_LAZY | RTLD_NOLOAD);
    if (!handle) continue;
    void *address = dlsym(handle, symbol);
    if (address && !is_in_shim(address)) {
      function = reinterpret_cast<Function *>(address);
      return true;  // The handle stays open, to keep the function loaded.
    }
    dlclose(handle);
  }
  return false;
}

}  // namespace

Stock find_stock() {
  using namespace oneflow::symbol;
  Stock stock = {};
  // A build that lacks one of these never calls the shim's either.
  find(kWait, stock.wait);
  find(kCopy, stock.copy);

  const char *(*git_version)() = nullptr;
  stock.version = find(kGitVersion, git_version) ? git_version() : "unknown";
  stock.supported = std::strcmp(stock.version, oneflow::kWheelVersion) == 0 && find(kIsHostMem, stock.is_host_memory) &&
                    find(kCudaStream, stock.cuda_stream);

  if (find("PyEval_SaveThread", stock.release_gil) && find("PyEval_RestoreThread", stock.retake_gil)) {
    find("PyGILState_Check", stock.holds_gil);
  }
  return stock;
}
