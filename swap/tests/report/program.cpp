// Loops for run.sh to report on. A comment at the end of a line is how the tests find that line.
#include <cuda_runtime.h>
#include <dlfcn.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <string>
#include <thread>

#define CHECKED(call) ((call) == 0 ? (void)0 : std::abort())

static int *on_device;

static void check_errors() { CHECKED(cudaDeviceSynchronize()); }  // helper

namespace thrust::THRUST_300001_SM_900_NS {
template <typename T>
void synchronize(T) {
  CHECKED(cudaStreamSynchronize(nullptr));
}

template <typename T>
void transform(T value) {
  synchronize(value);
}
}  // namespace thrust::THRUST_300001_SM_900_NS

static void step() {
  int value, *scratch;
  check_errors();                                                                // first
  check_errors();                                                                // second
  thrust::THRUST_300001_SM_900_NS::transform(1.0f);                              // algorithm
  CHECKED(cudaMemcpy(&value, on_device, sizeof value, cudaMemcpyDeviceToHost));  // read
  static char large[4096];
  CHECKED(cudaMemcpy(large, on_device, sizeof large, cudaMemcpyDeviceToHost));  // large
  CHECKED(cudaMalloc(reinterpret_cast<void **>(&scratch), sizeof value));
  CHECKED(cudaFree(scratch));  // free
}

// Each of its 2^depth syncs has a stack of its own.
static void recurse(int depth) {
  if (depth == 0) return CHECKED(cudaStreamSynchronize(nullptr));
  recurse(depth - 1);
  recurse(depth - 1);
}

static long resident_pages() {
  long size = 0, pages = 0;
  FILE *file = std::fopen("/proc/self/statm", "r");
  if (std::fscanf(file, "%ld %ld", &size, &pages) != 2) std::abort();
  std::fclose(file);
  return pages;
}

// The runtime looks for a __managed__ variable before it has made a context. Only the call matters, and not its result.
static void ask_for_managed_memory_early() {
  using Allocate = int (*)(void **, size_t, unsigned);
  void *managed, *driver = dlopen("libcuda.so.1", RTLD_NOW);
  reinterpret_cast<Allocate>(dlsym(driver, "cuMemAllocManaged"))(&managed, 8, 1);
}

// The plugin's function calls the sync that it is given.
static void *sync_in_a_plugin(const char *path) {
  void *plugin = dlopen(path, RTLD_NOW);
  const auto sync = reinterpret_cast<int (*)(cudaError_t (*)())>(dlsym(plugin, "call"));
  for (int index = 0; index < 50; index++) CHECKED(sync(cudaDeviceSynchronize));
  return plugin;
}

int main(int, char **arguments) {
  const std::string mode = arguments[1];
  int value = 0;
  if (mode == "managed") ask_for_managed_memory_early();
  CHECKED(cudaMalloc(reinterpret_cast<void **>(&on_device), 4096));
  CHECKED(cudaMemcpy(on_device, &value, sizeof value, cudaMemcpyHostToDevice));  // once
  if (mode == "loop") {
    usleep(200000);
    for (int index = 0; index < 50; index++) step();
  } else if (mode == "syncs" || mode == "pinned" || mode == "managed" || mode == "thread") {
    if (mode == "thread") std::thread([] {}).join();  // thread
    void *pinned;
    if (mode == "pinned") CHECKED(cudaMallocHost(&pinned, 8));  // pinned
    for (int index = 0; index < 3000; index++) CHECKED(cudaDeviceSynchronize());
  } else if (mode == "until") {
    while (access(arguments[2], F_OK) != 0) step();
    for (int index = 0; index < 10; index++) step();
  } else if (mode == "rename") {
    for (int index = 0; index < 50; index++) step();
    CHECKED(std::rename(arguments[0], arguments[2]));
  } else if (mode == "plugin") {
    void *plugin = sync_in_a_plugin(arguments[2]);
    if (arguments[3]) CHECKED(dlclose(plugin) || !dlopen(arguments[3], RTLD_NOW));
  } else if (mode == "memory") {
    recurse(13);
    const long before = resident_pages();
    recurse(15);
    for (int index = 0; index < 200000; index++) recurse(0);
    std::printf("%s\n", resident_pages() - before < 512 ? "flat" : "grown");
  }
}
