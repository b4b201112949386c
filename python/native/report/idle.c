#include "idle.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stddef.h>

#include "../../adapter/driver.h"

enum { MOST_DEVICES = 64, RUNNING = -1 };

#define DECLARE(name, ...) static int (*name)(__VA_ARGS__);
FVM_DRIVER_CALLS(DECLARE)

// A device's part. None of it is ever freed, since that would wait for the device.
typedef struct {
  bool claimed;
  atomic_bool loaded;
  void *context, *kernel;
  // In pinned memory, where the kernel sees it.
  struct {
    _Atomic int64_t stop, left;
  } *mailbox;
} place;

static place places[MOST_DEVICES];
// Where the kernel is that has not been collected yet.
static place *_Atomic under_way;
static void *_Atomic its_stream;
static bool has_driver;

// A forked child has no pinned memory.
static void forget(void) { under_way = NULL; }

static void find_driver(void) {
  void *driver = dlopen("libcuda.so.1", RTLD_NOW);
#define RESOLVE(name, ...) &&(name = dlsym(driver, #name))
  has_driver = driver FVM_DRIVER_CALLS(RESOLVE);
  pthread_atfork(NULL, NULL, forget);
}

static bool driver_is_there(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, find_driver);
  return has_driver;
}

static place *place_of(int32_t device) { return device >= 0 && device < MOST_DEVICES ? &places[device] : NULL; }

// In relaxed mode, a call does not break another thread's graph capture.
static bool enter(const place *on, unsigned *mode) {
  if (cuCtxPushCurrent_v2(on->context) != 0) return false;
  *mode = FVM_CU_STREAM_CAPTURE_MODE_RELAXED;
  cuThreadExchangeStreamCaptureMode(mode);
  return true;
}

static void leave(unsigned mode) {
  cuThreadExchangeStreamCaptureMode(&mode);
  cuCtxPopCurrent_v2(&(void *){NULL});
}

// A query would break the stream's own capture, and a launch would join it.
static bool is_usable(void *stream) {
  unsigned capturing;
  return cuStreamIsCapturing(stream, &capturing) == 0 && !capturing;
}

int32_t idle_current_device(void) {
  int device;
  return driver_is_there() && cuCtxGetDevice(&device) == 0 ? device : -1;
}

bool idle_claim_load(int32_t device) {
  place *on = place_of(device);
  return on && !on->claimed && (on->claimed = true);
}

void idle_load(int32_t device, const char *ptx) {
  place *on = place_of(device);
  unsigned mode;
  void *module;
  const unsigned flags = FVM_CU_MEMHOSTALLOC_PORTABLE | FVM_CU_MEMHOSTALLOC_DEVICEMAP;
  if (!driver_is_there() || cuDevicePrimaryCtxRetain(&on->context, device) != 0 || !enter(on, &mode)) return;
  on->loaded = cuModuleLoadData(&module, ptx) == 0 && cuModuleGetFunction(&on->kernel, module, "fvm_idle") == 0 &&
               cuMemHostAlloc((void **)&on->mailbox, sizeof *on->mailbox, flags) == 0;
  leave(mode);
}

bool idle_stream_is_empty(int32_t device, void *stream) {
  const place *on = place_of(device);
  unsigned mode;
  if (!on || !on->loaded || !enter(on, &mode)) return false;
  const bool is_empty = is_usable(stream) && cuStreamQuery(stream) == 0;
  leave(mode);
  return is_empty;
}

bool idle_launch(int32_t device, void *stream, int64_t nanoseconds) {
  place *on = place_of(device);
  unsigned mode;
  if (!on || !on->loaded || under_way || !enter(on, &mode)) return false;
  on->mailbox->stop = 0;
  on->mailbox->left = RUNNING;
  void *stop = &on->mailbox->stop, *left = &on->mailbox->left, *arguments[] = {&nanoseconds, &stop, &left};
  if (is_usable(stream) && cuLaunchKernel(on->kernel, 1, 1, 1, 1, 1, 1, 0, stream, arguments, NULL) == 0) {
    its_stream = stream;
    under_way = on;
  }
  leave(mode);
  return under_way;
}

void idle_stop_on_stream(int32_t device, void *stream) {
  if (stream == its_stream) idle_stop_on_device(device);
}

void idle_stop_on_device(int32_t device) {
  if (under_way == place_of(device)) idle_stop();
}

void idle_stop(void) {
  const place *on = under_way;
  if (on) on->mailbox->stop = 1;
}

int64_t idle_collect(void) {
  const place *on = under_way;
  if (!on || on->mailbox->left == RUNNING) return 0;
  under_way = NULL;
  return on->mailbox->left;
}
