// What the CUDA tests share. Everything here checks its own calls, and works on 32-bit words.
#ifndef FVM_CUDA_FIXTURE_H
#define FVM_CUDA_FIXTURE_H

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "gpu.h"
#include "harness.h"
#include "host.h"
#include "kernels.h"
#include "standin.h"

#define COUNT(array) (sizeof(array) / sizeof *(array))
#define OPTIONS(...) (&(fvm_read_options){.struct_size = sizeof(fvm_read_options), __VA_ARGS__})
#define SOON OPTIONS(.timeout_ns = 5 * MILLISECOND)  // Only for a wait that cannot succeed.
#define WORD ((fvm_dtype){FVM_DTYPE_UINT, 32, 1})
#define UNTOUCHED 0x5eedf00du

// The kernels of the current context. The first use in a context waits for the whole device.
const gpu_kernels *kernels(void);
CUcontext current_context(void);
void use_device(int ordinal);
// A green context with a part of device 0. This skips the case if the driver has no green contexts.
CUgreenCtx new_green_context(CUcontext *as_context);

CUstream new_stream(void);  // Non-blocking.
// Waits for it and destroys it. A GPU has few hardware queues, and streams that share one hold each other up.
void end_stream(CUstream stream);
void begin_capture(CUstream stream);
void end_capture(CUstream stream);  // Fails if the capture was broken.

// Memory lasts until the process ends. These wait for the whole device, so call them before closing a gate.
typedef enum { DEVICE_MEMORY, POOL_MEMORY, MAPPED_MEMORY, MANAGED_MEMORY, PINNED_MEMORY, MEMORY_KINDS } memory_kind;
uint32_t *new_word_in(memory_kind kind, uint32_t value);
uint32_t *new_word(uint32_t value);
void *upload(const void *bytes, size_t size);
// Maps the first `*size` bytes, one unit of the virtual memory API, of a reservation twice as large.
char *map_half_of_a_reservation(size_t *size);
// The same 4 MiB of pageable memory each time.
void *scratch(void);
// Malloc'ed bytes that depend on their position and the seed.
uint8_t *pattern(size_t size, unsigned seed);

void store(CUstream stream, uint32_t *target, uint32_t value, uint64_t delay_ns);
uint32_t read_word(CUstream stream, const uint32_t *source, const fvm_read_options *options);
fvm_pending *start_word(CUstream stream, const uint32_t *source, const fvm_read_options *options);
uint32_t wait_word(fvm_pending *pending);
bool is_ready(fvm_pending *pending);

// A gate is a kernel that runs until it is opened, so that a test decides what has and has not happened yet.
typedef uint32_t *gate;
gate close_gate(CUstream stream);
void open_gate(gate closed);
// A gate that takes up every multiprocessor, and has started. Only a copy to or from the host can pass it.
gate fill_device(CUstream stream);

// Options whose lock hook opens the gate, so that it stays closed until the call has waited for a while.
#define OPENING(closed) OPTIONS(.release_lock = open_gate_as_hook, .retake_lock = retake_nothing, .context = (closed))
void *open_gate_as_hook(void *closed);
void retake_nothing(void *context, void *token);

fvm_vm *new_vm(void);
fvm_stream *vm_stream(fvm_vm *vm, fvm_device device);  // With test_stream_flags.
CUstream native_of(fvm_stream *stream);
fvm_stream *adopt(fvm_vm *vm, CUstream native);
fvm_tensor *new_scalar(fvm_stream *stream);
fvm_tensor *wrap_word(fvm_stream *stream, uint32_t *word);
uint32_t item(const fvm_tensor *tensor);

// Ops that launch the current context's kernels. The caller checks the status.
fvm_status submit_store(fvm_stream *stream, fvm_tensor *target, uint32_t value, uint64_t delay_ns);
fvm_status submit_add(fvm_stream *stream, fvm_tensor *sum, fvm_tensor *term, uint32_t addend);
fvm_status submit_fault(fvm_stream *stream, fvm_tensor *target);
gate submit_gate(fvm_stream *stream);  // An op with no operands.
// The same on a stream with nothing else unfinished, and already launched, so that a timeout names this op.
gate submit_oldest_gate(fvm_stream *stream);
// An op whose callback holds its worker until `*opened` is set. It counts as a write of `target`, and changes nothing.
typedef _Atomic bool host_gate;
fvm_status submit_host_gate(fvm_stream *stream, fvm_tensor *target, host_gate *opened);

// What destroying a VM gives once its device is lost: the error only if it had anything left to wait for.
static inline bool is_ok_or_device_error(fvm_status status) { return status == FVM_OK || status == FVM_ERR_DEVICE; }

// Releases the tensors and the stream, and destroys the VM.
#define END_VM(vm, stream, ...) \
  end_vm(vm, stream, (fvm_tensor *[]){__VA_ARGS__}, COUNT(((fvm_tensor *[]){__VA_ARGS__})))
void end_vm(fvm_vm *vm, fvm_stream *stream, fvm_tensor *const *tensors, size_t count);

#endif
