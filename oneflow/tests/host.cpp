// Loads OneFlow as Python does, and builds the arguments of the two hooks from its own vtables and functions.
#include "host.h"

#include <dlfcn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>
#include <memory>
#include <thread>

using namespace oneflow;

std::atomic<bool> gil_held;

extern "C" {
int PyGILState_Check() { return gil_held; }
void *PyEval_SaveThread() {
  CHECK(gil_held.exchange(false));
  return &gil_held;
}
void PyEval_RestoreThread(void *thread) { CHECK(thread == &gil_held && !gil_held.exchange(true)); }
}

// Resolves a name as the dynamic linker does for OneFlow: the global scope first, and then the library itself.
template <typename T>
static T *resolve(const char *name) {
  static void *library = dlopen(std::getenv("ONEFLOW_LIBRARY"), RTLD_LAZY | RTLD_LOCAL);
  if (!library) FAIL("%s", dlerror());
  void *address = dlsym(RTLD_DEFAULT, name);
  if (!address) address = dlsym(library, name);
  if (!address) FAIL("%s", dlerror());
  return reinterpret_cast<T *>(address);
}

bool oneflow_wait(const SpinCounter &counter) {
  return resolve<MaybeVoid(const SpinCounter *)>(symbol::kWait)(&counter).ok;
}

void oneflow_copy(void *stream, void *dst, DeviceType dst_type, const void *src, DeviceType src_type, size_t bytes) {
  const auto memory_case = resolve<std::shared_ptr<MemoryCase>(DeviceType, int64_t)>(
      "_ZN7oneflow6memory17MakeMemCaseSharedENS_10DeviceTypeEl");
  // The wheel's constructor needs a GPU. Its stream starts with these two words, and the shim needs no more.
  void **vtable = resolve<void *>(stream ? "_ZTVN7oneflow2ep10CudaStreamE" : "_ZTVN7oneflow2ep9CpuStreamE");
  void *object[] = {vtable + 2, stream};
  resolve<decltype(SyncAutoMemcpy)>(symbol::kCopy)(reinterpret_cast<ep::Stream *>(object), dst, src, bytes,
                                                   *memory_case(dst_type, 0), *memory_case(src_type, 0));
}

void wait_for_worker(int milliseconds) {
  CHECK(oneflow_wait({0}));  // Loads OneFlow, which is slow, before the worker starts.
  SpinCounter counter = {1};
  std::thread worker([&] {
    std::this_thread::sleep_for(std::chrono::milliseconds(milliseconds));
    counter.count--;
  });
  CHECK(oneflow_wait(counter));
  CHECK_EQ(counter.count, 0);
  worker.join();
}

bool is_mock() { return std::strstr(std::getenv("ONEFLOW_LIBRARY"), "fvm_oneflow_mock"); }

int mock_count(const char *name) { return *resolve<int>(name); }

std::string stderr_of(const std::function<void()> &body) {
  int ends[2];
  CHECK_EQ(pipe(ends), 0);
  const pid_t child = fork();
  CHECK(child >= 0);
  if (child == 0) {
    alarm(30);
    dup2(ends[1], STDERR_FILENO);
    body();
    _exit(0);
  }
  close(ends[1]);
  std::string text;
  for (char byte; read(ends[0], &byte, 1) == 1;) text += byte;
  close(ends[0]);

  int status;
  CHECK_EQ(waitpid(child, &status, 0), child);
  if (status != 0) FAIL("the child's status is %#x: %s", status, text.c_str());
  return text;
}
