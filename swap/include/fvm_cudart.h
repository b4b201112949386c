// libfvm_cudart.so puts fvm under a CUDA program's copies and syncs. A program that preloads or links it needs
// nothing from this header. It is for a host that turns the swap on and off in a running process, as fvm.torch does.
//
// Any thread may call any of these, at any time. SPDX-License-Identifier: Apache-2.0
#ifndef FVM_CUDART_H
#define FVM_CUDART_H

#include <stdbool.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

// Sends one library's own calls of the shared runtime through the swap. `library` is the soname or path of a library
// that is loaded already, such as "libtorch_cuda.so". It stays loaded from then on. No context is prepared, and CUDA is
// not started. A call that is served here is not served again by a preloaded swap, whose reads then use no kernel and
// whose lazy syncs end.
//
// `stand_aside` may be null. It is asked on the calling thread before each call that the swap would serve or observe,
// and must stay callable. If it returns true, as it might under a profiler, the call goes straight to the runtime,
// unobserved. The latest one serves for all libraries, and so does FVM_UPLOADS, which is read anew.
//
// Returns NULL, also if it was redirected before. Otherwise it returns a static sentence that says why not, and
// the imports and settings are as they were.
const char *fvm_cudart_redirect(const char *library, bool (*stand_aside)(void));

// Puts back what every fvm_cudart_redirect changed. Calls that are under way finish in the swap.
void fvm_cudart_restore(void);

// For a host that serves some blocking copies of a redirected library by reads of its own. A read returns microseconds
// before its stream is idle. Call this after each, and a cudaStreamQuery that comes too soon is asked again for a
// moment. Returns true once the program has made such a query. From then on, read with FVM_ROUTE_SYNC and stop calling
// this.
bool fvm_cudart_note_read(void);

// Makes a loaded library's own calls of the imported function `name` go to `function`. To undo that, call this again
// with the real function. Returns NULL, or a static sentence that says why not.
const char *fvm_cudart_replace_import(const char *library, const char *name, void (*function)(void));

// What a thread waited in. A redirected library's copy and the sync behind it are one wait, of the copy's kind.
#define FVM_CUDART_WAIT_DOWNLOAD 1
#define FVM_CUDART_WAIT_UPLOAD 2
#define FVM_CUDART_WAIT_STREAM 3
#define FVM_CUDART_WAIT_DEVICE 4
#define FVM_CUDART_WAIT_EVENT 5

// Runs on the thread that waits, whether fvm or CUDA serves it: before the wait, and again with `ended` just
// before a call that succeeded returns. `native_stream` is the call's, with 2 for the per-thread default stream. It is
// null for a device or an event.
// The observer may use CUDA: its own calls go straight to the runtime, unobserved. It must return, and not unwind.
typedef void (*fvm_cudart_observer)(uint32_t kind, void *native_stream, bool ended);

// Sets the process's one observer, or none for NULL, and returns the previous one. Another thread may still be about
// to call that one, so it must stay callable.
fvm_cudart_observer fvm_cudart_observe(fvm_cudart_observer observer);

// Only for fvm's own Python package, which names the lines of Python in a report. Returns a table of functions that
// changes from one version to the next, or NULL if `version`, such as "1.2.0", is not this library's.
const void *fvm_cudart_report(const char *version);

#ifdef __cplusplus
}
#endif
#endif
