// The controls of the stand-in CUDA driver, which runs streams on host threads and makes their timing hostile.
// They are looked up at run time, so that one binary runs on the stand-in and on a real driver.
//
// The environment, read once:
//   STANDIN_MODE     prompt     work runs as soon as it can (the default)
//                    slow       each piece of work starts after a random delay
//                    scrambled  small copies to the host land byte by byte in a random order, and then again
//                    lazy       work is held until something asks whether it is done
//   STANDIN_SEED     the seed of those random choices (1)
//   STANDIN_DEVICES  the number of devices (2); none can reach another's memory from a kernel
//   STANDIN_VERSION  the driver's version (12000)
//   STANDIN_CONCURRENT_MANAGED_ACCESS  that device attribute (1)
//   STANDIN_MEMORY_POOLS               that device attribute (1)
//   STANDIN_HOST_PAGE_TABLES           whether kernels are said to use the host's page tables (0)
//   STANDIN_MEMORY_MIB                 how much device memory there is in all (0, for no limit)
//   STANDIN_CAPABILITY                 the major compute capability (9)
//
// A device has room for 2,048 threads. A kernel of that many holds back every other stream's kernels while it runs, and
// a download of 32 MiB or more their downloads. A launch queue blocks when it is full, as a real one does.
//
// Misuse that a real driver might let pass aborts with a message: a dead handle, a double free, or work that runs
// outside its memory's lifetime. Touching device memory, or pinned memory that is gone, is a segmentation fault.
#ifndef FVM_STANDIN_H
#define FVM_STANDIN_H

#include <stdbool.h>

#include "driver.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct standin_launch {
  unsigned blocks, threads;
  void *const *arguments;  // The address of each, as given to cuLaunchKernel.
  // Where the host can reach `bytes` at a device address. If the device could not, faults it and returns NULL.
  void *(*memory)(const void *pointer, size_t bytes);
} standin_launch;

// Does the work of a kernel's whole grid, on the stream's thread.
typedef void (*standin_kernel)(const standin_launch *launch);

typedef struct standin_stats {
  // Created and not yet released. Pooled bytes, from cuMemAllocAsync, are device bytes too.
  uint64_t pinned_bytes, device_bytes, pooled_bytes, streams, events;
} standin_stats;

// Driver calls are named as in cuda.h, without a version suffix: "cuMemcpyDtoHAsync". A null name means any call.
typedef struct standin_api {
  // Registers the host twin of a kernel. Those of kernels.h and fvm's own are built in.
  void (*emulate)(const char *kernel, standin_kernel twin);
  // Whether this thread is inside the driver, or is one of its own. It neither allocates nor locks.
  bool (*inside)(void);
  standin_stats (*stats)(void);
  // How often a call has been made. "a dependent launch" counts those too.
  uint64_t (*calls)(const char *name);
  // Makes the `nth` such call from now, counting from 1, return `result` and do nothing. Zero disarms.
  void (*fail)(const char *name, uint64_t nth, CUresult result);
  // Until the next `fail`, has the failing call run this before it returns. Other threads may use the driver meanwhile.
  void (*while_failing)(void (*run)(void *argument), void *argument);
  // The name of the call that failed since the last `fail`, or NULL.
  const char *(*failed)(void);
  // While set, a call that would wait for a stream or the device aborts, even if these are idle. Only a download
  // with nothing ahead of it may.
  void (*forbid_waits)(bool forbid);
  // While set, the events in front of a dependent launch seem unfinished to three more queries, as on a busy GPU.
  void (*make_events_late)(bool late);
  // While set, a stream stops just before each event.
  void (*hold_events)(bool hold);
  // While set, making an event or a stream and pinning memory block, as they do while many threads launch.
  void (*hold_set_up)(bool hold);
  // As at process exit: pinned memory goes, and every call gives CUDA_ERROR_DEINITIALIZED.
  void (*shut_down)(void);
} standin_api;

// The controls, after gpu_open or driver_load. NULL on a real driver.
static inline const standin_api *standin(void) { return (const standin_api *)driver_symbol("standin_controls"); }

#ifdef __cplusplus
}
#endif
#endif
