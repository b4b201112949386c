// fvm gets a value from a GPU tensor to the host: fast, without burning a core, never stale and never hanging.
//
// Level 1, fvm_read, replaces "copy to the host, then synchronise the stream". It needs no handle and no thread.
// fvm_read_scalar also converts the value, as a framework's item() does.
// Level 2, the VM, adds an executor: streams, tensors, ops, and fvm_tensor_item.
//
// These hold for every function, unless it says otherwise:
//
// Errors     A call that fails returns a status, sets this thread's fvm_last_error and leaves its outputs untouched.
//            Any call may give FVM_ERR_INVALID_ARGUMENT, FVM_ERR_OUT_OF_MEMORY, FVM_ERR_NO_DEVICE or FVM_ERR_DEVICE.
//            One that waits may give FVM_ERR_TIMEOUT or FVM_ERR_CANCELLED, after which everything still works.
//            A handle gives FVM_ERR_CLOSED once its VM is destroyed, and FVM_ERR_FORKED in a forked child.
// Ownership  Pointers are borrowed for the call. No output is written after its call has returned. A handle is
//            yours until you release it, once. Handles are released in any order; releasing null does nothing.
// Threads    Any function may be called from any thread, on the same handle too, until that handle is released.
//            The thread's current CUDA context, capture mode and floating-point environment are left as they were.
//            No call is a cancellation point of pthread_cancel, and neither is a callback that it makes.
// Callbacks  They must return: no exception or longjmp may cross fvm.
// Deleters   A deleter, or an op's release_args, runs once every use has finished on the device, on the thread of
//            a later call on the same VM that is marked "Runs deleters". It never runs on a worker, in a read, in
//            another callback or deleter, or under a lock. So it may take the host's lock, and may call fvm.
//            What a destroyed VM has left behind is deleted by such a call on any VM.
// Structs    Zero the struct, then set struct_size to its sizeof. A field of zero, or a null pointer to an options
//            struct, means the default. A field that this library is too old to know must be zero.
//
// Generated from the Rust source by cbindgen. SPDX-License-Identifier: Apache-2.0

#ifndef FVM_H
#define FVM_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// DLPack's own header defines these.
struct DLManagedTensor;
struct DLManagedTensorVersioned;

// Device type: host memory, and ops that do their work in their callback.
#define FVM_DEVICE_CPU 1

// Device type: an NVIDIA GPU. Asking for it gives it or an error, never the CPU.
#define FVM_DEVICE_CUDA 2

// Device id: the stream's device, or else the calling thread's, or else the first.
#define FVM_DEVICE_ID_CURRENT -1

// The version of this header. The library's soname has the major number.
#define FVM_VERSION_MAJOR 1

#define FVM_VERSION_MINOR 2

#define FVM_VERSION_PATCH 0

// Goes up whenever the ABI gains something. The ABI never loses anything.
#define FVM_ABI_VERSION 3

// Flag of `fvm_prepare_with`: any read in this context may use a kernel, which halves the cost of a read behind running
// work. The hazard: such a read deadlocks if another kernel fills the device until the host has read the value.
#define FVM_PREPARE_KERNEL_READS 1

// Flag of `fvm_prepare_with`: a batch of three or more values may use one kernel in place of a copy for each value.
// Such a batch has the hazard of `FVM_PREPARE_KERNEL_READS`. Single reads still copy. Since ABI 3.
#define FVM_PREPARE_KERNEL_BATCHES 2

// Flag of `fvm_receive`: the producer stores each byte of the result at most once, and never loads it.
#define FVM_RECEIVE_WRITTEN_ONCE 1

// Stream flag: ops run on the thread that submits them, before `fvm_submit` returns.
#define FVM_STREAM_INLINE 1

// Stream flag: use the host's `native_stream` in place of a new one. CUDA only. Implies `FVM_STREAM_INLINE`.
#define FVM_STREAM_ADOPT 2

// The most tensors that an op reads, and the most that it writes.
#define FVM_MAX_OPERANDS 4096

// The most bytes of arguments that an op has.
#define FVM_MAX_ARGS_SIZE 65536

// Op flag: the op does not read what it writes. It runs even if an output is poisoned, and clears the poison of
// storage that it covers.
#define FVM_OP_OVERWRITES 1

// Route: poll the pinned slot for the value. The default on x86-64, except under WSL and in a confidential VM.
#define FVM_ROUTE_POLL 1

// Route: wait for an event. The value's arrival then rests on nothing that CUDA does not document. About 2 microseconds slower.
#define FVM_ROUTE_SYNC 2

// Transport: a copy or a kernel, chosen for each read from how the thread's recent reads went. A copy is faster for a
// value that is ready, and a kernel behind running work. It copies unless `fvm_prepare_with` has loaded
// the kernel. The hazard: a read by kernel deadlocks if another kernel fills the device until the host has read.
#define FVM_TRANSPORT_AUTO 1

// Transport: always copies, for batches too.
#define FVM_TRANSPORT_COPY 2

// Transport: always a kernel, even while the device is full, with the same hazard as `FVM_TRANSPORT_AUTO`. A read
// still copies if `fvm_prepare_with` has not loaded the kernel, if it is a single pending read or has over 512 bytes in
// one value, or if kernels cannot reach its source.
#define FVM_TRANSPORT_KERNEL 3

// Policy: save CPU only where that costs no time. A wait sleeps through the time that the thread's recent waits have
// all lasted, and is spinning when the value is due. A wait that nothing foretold spins for about 25 ms. The default.
#define FVM_WAIT_ADAPTIVE 1

// Policy: never sleep. Lowest latency, one core.
#define FVM_WAIT_SPIN 2

// Policy: never spin. Least CPU.
#define FVM_WAIT_BLOCK 3

// A duration of no time at all, since 0 means the default.
#define FVM_DURATION_ZERO -1

// A duration that never ends.
#define FVM_DURATION_FOREVER INT64_MAX

// The most values in one batch.
#define FVM_MAX_BATCH 65536

// The most bytes in one batch.
#define FVM_MAX_BATCH_BYTES 1048576

// The most bytes that `fvm_receive` takes.
#define FVM_MAX_RECEIVE_BYTES 512

// Type code: signed integers of 8, 16, 32 or 64 bits.
#define FVM_DTYPE_INT 0

// Type code: unsigned integers of 8, 16, 32 or 64 bits.
#define FVM_DTYPE_UINT 1

// Type code: IEEE floats of 16, 32 or 64 bits.
#define FVM_DTYPE_FLOAT 2

// Type code: bfloat16.
#define FVM_DTYPE_BFLOAT 4

// Type code: a pair of IEEE floats, with 32, 64 or 128 bits in all.
#define FVM_DTYPE_COMPLEX 5

// Type code: a bool of 8 bits.
#define FVM_DTYPE_BOOL 6

// Type codes: the 8-bit floats.
#define FVM_DTYPE_FLOAT8_E3M4 7

#define FVM_DTYPE_FLOAT8_E4M3 8

#define FVM_DTYPE_FLOAT8_E4M3B11FNUZ 9

#define FVM_DTYPE_FLOAT8_E4M3FN 10

#define FVM_DTYPE_FLOAT8_E4M3FNUZ 11

#define FVM_DTYPE_FLOAT8_E5M2 12

#define FVM_DTYPE_FLOAT8_E5M2FNUZ 13

#define FVM_DTYPE_FLOAT8_E8M0FNU 14

// The most bytes of copies that fvm keeps for one stream's unfinished writes and copies: see `fvm_tensor_write`.
#define FVM_MAX_STAGED_BYTES 67108864

// The most by which the elements of a view that is written may outnumber the places that they lie in.
#define FVM_MAX_OVERLAP 1048576

// The largest `queue_capacity`.
#define FVM_MAX_QUEUE 1048576

// The most dimensions that a tensor has.
#define FVM_MAX_DIMS 64

// The most bytes of a name that are kept. Messages show whole UTF-8 characters only, with control characters escaped.
#define FVM_MAX_NAME 63

// Values that are on their way to the host.
typedef struct fvm_pending fvm_pending;

// An in-order queue of ops on one device.
typedef struct fvm_stream fvm_stream;

// A typed, strided view of some storage, on a stream.
typedef struct fvm_tensor fvm_tensor;

// An executor. It orders the ops and reads of its streams by the tensors that they use.
typedef struct fvm_vm fvm_vm;

// `FVM_OK`, or one of the `FVM_ERR_` codes.
typedef int32_t fvm_status;

// A device, as DLPack's `DLDevice`.
typedef struct fvm_device {
  // `FVM_DEVICE_CPU` or `FVM_DEVICE_CUDA`.
  int32_t type;
  // CUDA's ordinal, or `FVM_DEVICE_ID_CURRENT`. The CPU is 0.
  int32_t id;
} fvm_device;

// How to read and how to wait. A call's options beat its VM's, which beat the environment.
typedef struct fvm_read_options {
  size_t struct_size;
  // An `FVM_ROUTE_` constant. Default: the variable FVM_ROUTE, or else the best that is safe here.
  uint32_t route;
  // An `FVM_WAIT_` constant. Default: the variable FVM_WAIT, or else adaptive.
  uint32_t policy;
  // Counted from the start of a wait, or on a VM's stream from the last instruction that it ran.
  // Time in which the job is suspended does not count.
  // Default: the variable FVM_TIMEOUT_SECONDS, or else two hours.
  int64_t timeout_ns;
  // Asked about every 10 ms during a long wait, after `release_lock`. True ends the wait with `FVM_ERR_CANCELLED`.
  bool (*cancelled)(void *context);
  // Releases the host's lock, such as Python's GIL, once a wait has lasted 200 microseconds. Runs on the waiting
  // thread, at most once in a call. Set both hooks or neither.
  void *(*release_lock)(void *context);
  // Retakes it before that call runs an inline op or deleters, or returns. `token` is what `release_lock` returned.
  void (*retake_lock)(void *context, void *token);
  // Passed to the callbacks that this struct sets.
  void *context;
  // An `FVM_TRANSPORT_` constant. Default: the variable FVM_TRANSPORT; or else auto in a context that was prepared
  // with `FVM_PREPARE_KERNEL_READS`; or else copies, with a kernel for a batch after `FVM_PREPARE_KERNEL_BATCHES`.
  uint64_t transport;
} fvm_read_options;

// Some bytes to read.
typedef struct fvm_source {
  const void *data;
  size_t bytes;
} fvm_source;

// An element type, as DLPack's `DLDataType`. A `float` is `{FVM_DTYPE_FLOAT, 32, 1}`.
typedef struct fvm_dtype {
  // An `FVM_DTYPE_` constant.
  uint8_t code;
  uint8_t bits;
  // Always 1.
  uint16_t lanes;
} fvm_dtype;

typedef struct fvm_vm_options {
  size_t struct_size;
  // The defaults for all of this VM's reads and waits. Copied; its `context` must outlive the VM's handles.
  const struct fvm_read_options *defaults;
  // How long an idle worker stays awake for the next op. Default: the variable FVM_WORKER_ONLINE_US, or else
  // 200 microseconds, and none under `FVM_WAIT_BLOCK`. At 200 or more, a caller that spins for the stream's device
  // also keeps the worker awake. Up to 200, a worker whose core is taken by another thread sleeps at once.
  int64_t worker_online_ns;
} fvm_vm_options;

typedef struct fvm_stream_options {
  size_t struct_size;
  // For messages. Copied, up to `FVM_MAX_NAME` bytes.
  const char *name;
  // `FVM_STREAM_` flags.
  uint32_t flags;
  // How many ops may wait for the worker before `fvm_submit` waits: 1024 by default, `FVM_MAX_QUEUE` at most.
  uint32_t queue_capacity;
  // With `FVM_STREAM_ADOPT`, the CUDA stream: null is the legacy stream, and the per-thread handle is refused.
  // Reads wait for everything on it, the host's own work too. Keep it valid until this handle and its tensors are
  // released. After a timeout or a cancellation on it, synchronise before that.
  void *native_stream;
} fvm_stream_options;

// A tensor's description, laid out as DLPack's `DLTensor`.
typedef struct fvm_tensor_info {
  // The first element.
  void *data;
  struct fvm_device device;
  int32_t ndim;
  struct fvm_dtype dtype;
  const int64_t *shape;
  // In elements. Never null.
  const int64_t *strides;
  // Always 0.
  uint64_t byte_offset;
} fvm_tensor_info;

// What an op's callback gets, valid until it returns. The stream's context is current (for a green context, see
// `fvm_stream_create`), and one stream's callbacks never overlap. On CUDA it launches on `native_stream`, and does not
// capture a graph there.
typedef struct fvm_op_call {
  size_t struct_size;
  // The `CUstream` to launch on, or null on the CPU.
  void *native_stream;
  // In the order of `fvm_op`'s.
  const struct fvm_tensor_info *const *reads;
  const struct fvm_tensor_info *const *writes;
  // The op's own copy, aligned to 16.
  void *args;
} fvm_op_call;

// A callback, and the tensors that it uses.
typedef struct fvm_op {
  size_t struct_size;
  // For messages. Copied, up to `FVM_MAX_NAME` bytes. May be null.
  const char *name;
  // Does the work on the CPU, or launches it on `call->native_stream`. Anything but 0 fails the op.
  int32_t (*run)(const struct fvm_op_call *call);
  struct fvm_tensor *const *reads;
  size_t read_count;
  struct fvm_tensor *const *writes;
  size_t write_count;
  // Copied.
  const void *args;
  size_t args_size;
  // Optional. Gets the op's copy of `args`, once, as a deleter does, whether the op ran or was skipped.
  // It does not run if `fvm_submit` fails.
  void (*release_args)(void *args);
  // `FVM_OP_` flags.
  uint64_t flags;
} fvm_op;

// Totals for the whole process. Take the difference of two snapshots. A batch counts as one read.
typedef struct fvm_counters {
  size_t struct_size;
  // Reads that ended when the value appeared in the pinned slot.
  uint64_t reads_polled;
  // Reads that ended on an event: the sync route, a large source, or a value that holds the sentinel.
  uint64_t reads_synced;
  // Reads that were a load by the CPU: of CPU memory, or of a finished scalar in pinned memory.
  uint64_t reads_host;
  // Reads that were handed to a worker, because their tensor's last write had not been launched.
  uint64_t reads_queued;
  // Reads that went ahead of their stream's queue, on a side stream.
  uint64_t reads_ahead;
  // Batches that the gather kernel fetched.
  uint64_t reads_gathered;
  // Reads given up while in flight: by a timeout, a cancellation, a capture or a dropped result.
  uint64_t reads_abandoned;
  // Read instructions allocated. A thread reuses its own for each device, so this stays flat.
  uint64_t read_instructions;
  // Waits that ended without sleeping.
  uint64_t spins;
  // Times that a waiting thread went to sleep. Idle workers do not count.
  uint64_t sleeps;
  // Times that an idle worker went to sleep.
  uint64_t worker_sleeps;
  // System calls made to wake a sleeping thread.
  uint64_t wake_ups;
  // Pinned memory that fvm holds now. That of a context goes when the context does.
  uint64_t pinned_bytes;
  // Reads that fvm's kernel fetched, batches included. The others on a CUDA stream were copies, or were received.
  uint64_t reads_by_kernel;
  // Times that fvm's kernel found the device full, after which its thread went back to copies for a while.
  uint64_t kernels_starved;
  // Calls of `fvm_receive` that gave their result. Each is also counted by how it ended.
  uint64_t reads_received;
} fvm_counters;

// Success.
#define FVM_OK 0

// An argument, or an `FVM_` environment variable, is wrong.
#define FVM_ERR_INVALID_ARGUMENT 1

// The tensor does not have exactly one element.
#define FVM_ERR_NOT_SCALAR 2

// The value does not fit the type that was asked for.
#define FVM_ERR_OUT_OF_RANGE 3

// The request is valid, but this library or device cannot serve it.
#define FVM_ERR_UNSUPPORTED 4

// Host, pinned or device memory ran out.
#define FVM_ERR_OUT_OF_MEMORY 5

// There is no CUDA driver of version 12.0 or later, or no such device.
#define FVM_ERR_NO_DEVICE 6

// The driver reported an error, such as a faulted kernel, or the context is gone.
#define FVM_ERR_DEVICE 7

// The stream is capturing a graph.
#define FVM_ERR_CAPTURING 8

// An op failed, and the message has its name and its own message. Or the producer of `fvm_receive` failed.
#define FVM_ERR_OP_FAILED 9

// Nothing progressed for as long as the timeout.
#define FVM_ERR_TIMEOUT 10

// The cancel check ended the wait.
#define FVM_ERR_CANCELLED 11

// An op's callback asked to wait for its own VM.
#define FVM_ERR_WOULD_DEADLOCK 12

// The handle's VM has been destroyed.
#define FVM_ERR_CLOSED 13

// The handle, or the CUDA driver, belongs to the parent of this forked process.
#define FVM_ERR_FORKED 14

// A bug in fvm.
#define FVM_ERR_INTERNAL 15

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// The message of the last call that failed on this thread, or "". Never null.
// It is valid until the next call that fails on this thread, or until the thread exits.
const char *fvm_last_error(void);

// The driver's or the op's own code for the last call that failed on this thread, or else 0.
int32_t fvm_last_native_error(void);

// The name of a status, such as "FVM_ERR_TIMEOUT", or "FVM_ERR_UNKNOWN". The string is static.
const char *fvm_status_name(fvm_status status);

// Whether a read that gave `status` left the job to the caller: it enqueued no copy or kernel, ran no producer and
// wrote no output, so the caller's own copy and synchronise may run as if fvm were not there.
//
//     fvm_status status = fvm_read(device, stream, src, bytes, out);
//     if (fvm_can_fall_back(status)) copy_and_synchronize(stream, src, bytes, out);
//     else if (status != FVM_OK) fail(fvm_last_error());
//
// It is true for `FVM_ERR_INVALID_ARGUMENT`, `FVM_ERR_UNSUPPORTED`, `FVM_ERR_OUT_OF_MEMORY`, `FVM_ERR_NO_DEVICE`,
// `FVM_ERR_CAPTURING` and `FVM_ERR_FORKED`. Those include a driver that is too old, a mistyped `FVM_` variable, and
// memory that fvm cannot pin. A read that meets such trouble half way gives `FVM_ERR_DEVICE` instead.
//
// This holds for every read that takes a `native_stream`, and for `fvm_receive`. After `fvm_wait_until` it means that
// the caller's own loop may run. After an item on an adopted stream, the caller's own copy is right only if nothing
// but that stream writes the tensor. It does not change `fvm_last_error`.
bool fvm_can_fall_back(fvm_status status);

// The library's `FVM_ABI_VERSION`. It has all that a header declares if this is at least that header's.
uint32_t fvm_abi_version(void);

// Copies `bytes` from `src` to `out`, behind all that is on `native_stream`. This replaces a copy to the host and a
// stream synchronise: on `FVM_OK` all earlier work on the stream has finished, its events are done, and its writes to
// host memory are visible. That holds for zero bytes too, with null for `src` and `out`, so such a read replaces a
// bare synchronise. Unlike a synchronise, no read flushes a kernel's `printf`.
//
// `native_stream` is a `CUstream` or `cudaStream_t`. Null is the legacy stream. Null, 1 and 2 name a stream of the
// thread's current context if that is on `device`, and of the device's primary context otherwise. `src` is device,
// managed or pinned memory. For the CPU, `native_stream` is null and the call is a `memcpy`.
//
// If `fvm_can_fall_back` is true of the status, nothing was enqueued, and the caller's own copy may run. After a
// timeout or a cancellation the device may still read `src`. After `FVM_OK` nothing touches it.
//
// A read of any size is one piece in stream order: work that another thread enqueues meanwhile cannot tear it.
//
// A read of over 512 bytes may go straight into `out`, and so may have filled a part of `out` if the device fails.
// Such a copy cannot be called back, so the read first waits for an idle stream, which costs about 5 microseconds.
// With `FVM_DURATION_FOREVER` and no cancel check, a copy into pinned memory starts at once. If another thread
// enqueues work just before the copy, the read waits for that work as a plain copy would, and no timeout ends that wait.
//
// With a cancel check or a timeout below the default, a large read keeps its place in a busy stream instead. It goes
// through a pinned buffer. Over 16 MiB, or over 1 MiB if kernels are allowed, it goes through a snapshot on the device,
// which has the hazard of `FVM_PREPARE_KERNEL_READS`. A source in pinned memory always takes a snapshot, without that
// hazard. If the device has no room for that one, the read gives `FVM_ERR_OUT_OF_MEMORY`.
fvm_status fvm_read(struct fvm_device device,
                    void *native_stream,
                    const void *src,
                    size_t bytes,
                    void *out);

// `fvm_read`, with options.
fvm_status fvm_read_with(struct fvm_device device,
                         void *native_stream,
                         const void *src,
                         size_t bytes,
                         const struct fvm_read_options *options,
                         void *out);

// `fvm_read` for `count` values with one wait: `sources[i]` goes to `outs[i]`. A batch has at most `FVM_MAX_BATCH`
// values and `FVM_MAX_BATCH_BYTES` bytes. A bad pointer fails the whole batch before anything is enqueued.
// Each value costs a copy of its own, unless `fvm_prepare_with` has allowed kernels.
fvm_status fvm_read_many(struct fvm_device device,
                         void *native_stream,
                         const struct fvm_source *sources,
                         size_t count,
                         const struct fvm_read_options *options,
                         void *const *outs);

// Starts `fvm_read_many` and returns without waiting. The result holds the values as of this point in the stream,
// whatever is enqueued next. The sources must stay allocated until the stream has passed that point.
//
// The driver queues at most 1,021 copies on a stream. If pending reads fill that queue, this call does wait for room,
// with the timeout, cancel check and lock hooks of `options`. It cannot see your own work in the queue, or another
// thread's blocking read: with those, it may block in the driver as a copy would.
//
// `options` are also the defaults of `fvm_pending_wait`. Release `*out` with `fvm_pending_release`.
// A source in pinned host memory gives `FVM_ERR_UNSUPPORTED`.
fvm_status fvm_read_start(struct fvm_device device,
                          void *native_stream,
                          const struct fvm_source *sources,
                          size_t count,
                          const struct fvm_read_options *options,
                          struct fvm_pending **out);

// Has the caller's own kernel write its result to the host, which is faster than any read of it. fvm lends `bytes` of
// pinned memory, at most `FVM_MAX_RECEIVE_BYTES` and aligned to 16. `produce` enqueues on `native_stream` whatever
// writes to `dst`: a kernel, or a call of CUB or cuBLAS. fvm then waits, and copies the result to `out`.
//
// `produce` runs once, on this thread, with the stream's context current, and must not keep `dst` for later work.
// If it returns anything but 0, the call gives `FVM_ERR_OP_FAILED` with that code as `fvm_last_native_error`.
// If the call must first wait for room in the stream's queue, the lock hooks run around that wait too.
// The stream, the options and the other errors are `fvm_read`'s. On the CPU, `produce` writes `dst` itself.
//
// By default `dst` starts as zeros, the producer may use it in any way, and the call is a barrier as a read is.
// Atomics work, but each crosses the bus. With `FVM_RECEIVE_WRITTEN_ONCE` the call returns 2 microseconds sooner, when
// the last byte has changed. It is then no barrier: the producer may still be running. A byte that the producer does
// not write, such as a struct's padding, is then unspecified, and costs those 2 microseconds.
fvm_status fvm_receive(struct fvm_device device,
                       void *native_stream,
                       size_t bytes,
                       uint64_t flags,
                       int32_t (*produce)(void *dst, void *native_stream, void *context),
                       void *context,
                       const struct fvm_read_options *options,
                       void *out);

// Optional. Does the slow set-up now, so that no read has to: it loads the driver, pins memory and makes events.
// It is safe in any program: it loads no kernel and does not wait for the device, unless the variable FVM_TRANSPORT
// is `auto` or `kernel`, which asks for kernels as the flags of `fvm_prepare_with` do.
//
// It prepares the thread's current context if that is on `device`, and the primary context otherwise.
// Call it again after resetting the context.
fvm_status fvm_prepare(struct fvm_device device);

// `fvm_prepare`, with `FVM_PREPARE_` flags, which stay in force for the context.
//
// Either flag loads fvm's kernel. Loading waits for all work on the device, so call this while the device is idle.
// If the driver cannot compile the kernel, as under CUDA_DISABLE_PTX_JIT=1, the call succeeds and reads go on copying.
// `FVM_PREPARE_KERNEL_READS` also makes `FVM_TRANSPORT_AUTO` the default.
//
// A read by kernel needs a free multiprocessor, as the program's own next kernel does. While another stream fills the
// device the read waits, and its thread then goes back to copies for a while. If the kernel that fills the device is
// itself waiting for the host to read something, the read ends only at its timeout. Such a program must pass no flag.
fvm_status fvm_prepare_with(struct fvm_device device, uint64_t flags);

// Reads the value of type `from` at `src`, and stores it in `out` as type `to`. This is a framework's `item()`: it
// needs no VM and no handle, and takes any stream, the per-thread one too.
//
// The stream, the ordering, the options and the errors are those of `fvm_read_with`, and the conversion is that of
// `fvm_convert`. The types are checked before anything is enqueued. `FVM_ERR_OUT_OF_RANGE` means that the value was
// read, and does not fit `to`.
fvm_status fvm_read_scalar(struct fvm_device device,
                           void *native_stream,
                           const void *src,
                           struct fvm_dtype from,
                           struct fvm_dtype to,
                           const struct fvm_read_options *options,
                           void *out);

// `fvm_read_scalar` for a tensor with one element, which gives the device, the address and the type. `dl_tensor`
// points to a DLPack `DLTensor`, such as the `dl_tensor` field of a managed tensor. The parameter has no type because
// DLPack's struct has no name that this header could declare.
//
// The tensor is in CPU, CUDA, pinned or managed memory, and any other device gives `FVM_ERR_UNSUPPORTED`.
// For a CPU tensor, `native_stream` is null. `FVM_ERR_NOT_SCALAR`: the tensor does not have exactly one element.
fvm_status fvm_read_scalar_dltensor(const void *dl_tensor,
                                    void *native_stream,
                                    struct fvm_dtype to,
                                    const struct fvm_read_options *options,
                                    void *out);

// Sets `*ready` to whether the values have arrived. Never waits. A read that failed gives its error.
fvm_status fvm_pending_test(struct fvm_pending *pending, bool *ready);

// Waits for the values, and copies value `i` to `outs[i]`. It may be called again, after a timeout too, and gives
// the same values each time. The route in `options` has no effect here: it was chosen at the start.
//
// Errors are those of the blocking read. `FVM_ERR_WOULD_DEADLOCK`: this is a hook of a wait for the same handle, or
// it is a callback of the tensors' VM and their values have not arrived.
fvm_status fvm_pending_wait(struct fvm_pending *pending, const struct fvm_read_options *options, void *const *outs);

// Releases the handle, whether or not the values have arrived. Never waits.
void fvm_pending_release(struct fvm_pending *pending);

// Makes a VM, with no thread and no device yet. End it with `fvm_vm_destroy`.
fvm_status fvm_vm_create(const struct fvm_vm_options *options, struct fvm_vm **out);

// Finishes the queued work, stops the workers and consumes the handle. Streams and tensors that survive give
// `FVM_ERR_CLOSED`, and still need releasing. Runs deleters.
//
// `FVM_ERR_CAPTURING` means that a capture keeps a queued op from being launched: see `fvm_stream_flush`.
// On that, a timeout, a cancellation or a device fault it consumes the handle all the same, and ops that have not
// started never run. What is still in use then is freed once its op has ended, by a later call on any VM that is
// marked "Runs deleters". Only `FVM_ERR_WOULD_DEADLOCK`, from one of the VM's own callbacks, leaves the handle valid.
fvm_status fvm_vm_destroy(struct fvm_vm *vm);

// Makes a stream. By default it has a worker thread, and on CUDA a new non-blocking native stream, in the thread's
// current context if that is on `device` and in the primary context otherwise.
// Release `*out` with `fvm_stream_release`. If you made that context yourself, end the VM and release its handles
// before you destroy the context.
//
// CUDA lets a green context be current on one thread only. On any other thread, the worker included, fvm makes its
// primary context current instead, and what is launched on the native stream still runs in the green context.
//
// A worker blocks every signal except those of a fault, and a process that an op starts inherits that mask. Once
// `exit` has begun, a worker runs only the ops that a call of fvm's waits for.
fvm_status fvm_stream_create(struct fvm_vm *vm,
                             struct fvm_device device,
                             const struct fvm_stream_options *options,
                             struct fvm_stream **out);

// Sets `*out` to the stream's `CUstream`, or to null for the CPU. It stays valid while the stream or one of its
// tensors does. Call `fvm_stream_flush` before you launch or capture on it.
//
// From this call on, a read of one of the stream's tensors waits for all the work on the stream, as it does on an
// adopted stream, so that it sees what you have launched. It no longer goes ahead of unrelated ops.
// Ops on other streams wait only for ops: to order them behind a write of your own, submit an op that declares it.
fvm_status fvm_stream_native(struct fvm_stream *stream, void **out);

// Waits until every op submitted so far has been launched: its callback has returned, though the device may still
// be running it. So have the reads of the stream's tensors, and what you launch on the stream next comes after them.
// `FVM_ERR_WOULD_DEADLOCK` in one of the VM's callbacks.
//
// A worker launches nothing while its stream is capturing, so ops that are submitted then wait for the capture to end.
// If the capture began without a flush, a call that waits for an op which it holds up gives `FVM_ERR_CAPTURING` after
// a second.
fvm_status fvm_stream_flush(struct fvm_stream *stream);

// Waits until every op submitted so far has finished. On a stream that was adopted, or whose handle you took with
// `fvm_stream_native`, it waits for your own work too. Runs deleters.
//
// `FVM_ERR_OP_FAILED` reports, once, the first op that failed or was skipped since the last call; the stream lives
// on. A device fault ends the stream, and is reported every time. `FVM_ERR_WOULD_DEADLOCK` in one of the VM's
// callbacks. `FVM_ERR_CAPTURING` if a capture is in the way.
fvm_status fvm_stream_synchronize(struct fvm_stream *stream);

// Releases the handle, and never waits. Queued ops still run, and a tensor keeps its stream alive. Runs deleters.
void fvm_stream_release(struct fvm_stream *stream);

// Makes a contiguous tensor whose contents are unspecified. CUDA memory is allocated, and later freed, in stream
// order; that counts as a write, so the call may wait as `fvm_submit` does. Release `*out` with `fvm_tensor_release`.
fvm_status fvm_tensor_create(struct fvm_stream *stream,
                             struct fvm_dtype dtype,
                             size_t ndim,
                             const int64_t *shape,
                             struct fvm_tensor **out);

// Makes a tensor that borrows the caller's memory: host memory on a CPU stream, and device, managed or pinned memory
// on a CUDA stream. `data` is the first element. `strides` count elements, and null means contiguous.
//
// Wrapping counts as a write, behind all that is now on the native stream of `stream`, and on no other. If another
// stream produces the memory, first have this one wait for it, as with `cudaStreamWaitEvent`.
//
// On an adopted stream, a wrap may be kept and read any number of times: each read waits for all that is on that
// stream, so it sees what the host has launched there since. In every other case a later write from outside must be
// declared by an op: before a read on a stream that fvm made, and before an op on another stream uses the tensor.
//
// Tensors whose memory overlaps are ordered with each other, and share the poison of a failed op, as the views of one
// tensor do. That holds across streams and VMs, and for a wrap of the address that `fvm_tensor_describe` gave. The one
// exception lets an op's callback use a second VM on the op's operands: those calls do not wait for the first VM.
//
// `deleter` may be null. It runs once the tensor and its views are released and every use has finished; until then
// the memory must stay valid. A call that fails never runs it.
fvm_status fvm_tensor_wrap(struct fvm_stream *stream,
                           void *data,
                           struct fvm_dtype dtype,
                           size_t ndim,
                           const int64_t *shape,
                           const int64_t *strides,
                           void (*deleter)(void *context),
                           void *context,
                           struct fvm_tensor **out);

// `fvm_tensor_wrap` for a DLPack tensor. On success fvm owns `source`, and runs its deleter as it runs any other; on
// failure the caller still does. A tensor flagged read-only refuses writes.
//
// A CPU stream takes CPU and pinned memory. A CUDA stream takes its own device's, managed and pinned memory. By
// DLPack's convention the producer orders its work before the consumer's stream: give it `fvm_stream_native`, or 1
// if that is null.
fvm_status fvm_tensor_from_dlpack(struct fvm_stream *stream,
                                  struct DLManagedTensorVersioned *source,
                                  struct fvm_tensor **out);

// `fvm_tensor_from_dlpack` for the struct of DLPack before 1.0.
fvm_status fvm_tensor_from_dlpack_legacy(struct fvm_stream *stream,
                                         struct DLManagedTensor *source,
                                         struct fvm_tensor **out);

// Makes a tensor that shares `base`'s storage and its ordering, and may outlive `base`. `offset` counts elements from
// `base`'s first. Strides may be zero or negative, and null means contiguous. The view must lie inside the storage.
fvm_status fvm_tensor_view(struct fvm_tensor *base,
                           size_t ndim,
                           const int64_t *shape,
                           const int64_t *strides,
                           int64_t offset,
                           struct fvm_tensor **out);

// The tensor's address, device, type and shape, valid until it is released. Null for a null tensor.
const struct fvm_tensor_info *fvm_tensor_describe(const struct fvm_tensor *tensor);

// Writes the whole tensor from `src`, which holds its elements in row-major order and may be reused as soon as the
// call returns. `bytes` is the tensor's size. A stride of zero is refused, and so is a view whose elements outnumber
// the places that it reaches by more than `FVM_MAX_OVERLAP`. Ordered like an op on the tensor's stream, with
// `fvm_submit`'s errors. Runs deleters.
//
// fvm keeps a copy of `src` until the write has run. If that would take the stream's copies past
// `FVM_MAX_STAGED_BYTES`, the call first waits for earlier writes, unless it is made in a callback or a capture. A
// larger write waits until it is the only one. The temporaries of strided copies and reads count too, and copies of up
// to 4096 bytes do not.
fvm_status fvm_tensor_write(struct fvm_tensor *tensor, const void *src, size_t bytes);

// Sets every element to `*value`, which has the tensor's type; `bytes` is that type's size. Ordered like an op on
// the tensor's stream, with `fvm_submit`'s errors. `FVM_MAX_OVERLAP` limits it as it does `fvm_tensor_write`, but a
// stride of zero is allowed. Runs deleters.
fvm_status fvm_tensor_fill(struct fvm_tensor *tensor, const void *value, size_t bytes);

// Copies `src` to `dst`, which has the same type and shape. They may overlap, and may be on any two devices.
// `dst` has the limits of `fvm_tensor_write`. Ordered like an op on `dst`'s stream, or on `src`'s if only that is a
// CUDA stream, with `fvm_submit`'s errors. Runs deleters.
fvm_status fvm_tensor_copy(struct fvm_tensor *dst, const struct fvm_tensor *src);

// Releases the handle, and never waits. Ops and reads that were started keep the memory alive. Runs deleters.
void fvm_tensor_release(struct fvm_tensor *tensor);

// Runs `op` on `stream`, after earlier writes of what it reads and earlier uses of what it writes, on any stream or
// device, through any tensor of the same memory. It waits while the worker's queue is full; on an inline stream, until the op has run.
// A loop of ops allocates nothing once it is warm, if each has at most 8 operands, 64 bytes of arguments and no
// `release_args`, and depends on at most two other streams, and each tensor is used on at most two streams. Runs deleters.
//
// An error means that the op was refused, and will never run: `FVM_ERR_CAPTURING` if an inline stream is capturing,
// `FVM_ERR_WOULD_DEADLOCK` if one of the VM's callbacks would have to wait.
//
// An op that fails poisons the storage that it writes. An op with a poisoned input is skipped and passes the first
// error on. Reading poisoned storage, or synchronising the stream, gives `FVM_ERR_OP_FAILED`.
fvm_status fvm_submit(struct fvm_stream *stream,
                      const struct fvm_op *op);

// Gives the running op's failure a message, which is copied, and returns -1: `return fvm_op_fail(call, "...")`.
// The callback may return a code of its own instead, for `fvm_last_native_error`. Call it only in that callback.
int32_t fvm_op_fail(const struct fvm_op_call *call, const char *message);

// The value of a one-element tensor of any type, after every write submitted before the call, converted to `dtype`
// as by `fvm_convert`. On a stream that fvm made, it waits only for the last write to the tensor's storage, so it is
// no barrier for other work. On a stream that was adopted, or whose handle was taken with `fvm_stream_native`, it waits
// for the whole stream.
//
// If fvm waits for the last write alone, a value in pinned host memory needs no copy. Once that write has finished,
// the CPU loads the value, which takes under 0.2 microseconds.
//
// Errors: `FVM_ERR_NOT_SCALAR`, `FVM_ERR_OUT_OF_RANGE`, `FVM_ERR_OP_FAILED` for poisoned storage,
// `FVM_ERR_CAPTURING`, and `FVM_ERR_WOULD_DEADLOCK` in one of the VM's callbacks.
fvm_status fvm_tensor_item(const struct fvm_tensor *tensor,
                           struct fvm_dtype dtype,
                           const struct fvm_read_options *options,
                           void *out);

// `fvm_tensor_item` as a `float`, with the VM's options. The next five are the same for their types.
fvm_status fvm_tensor_item_f32(const struct fvm_tensor *tensor, float *out);

fvm_status fvm_tensor_item_f64(const struct fvm_tensor *tensor, double *out);

fvm_status fvm_tensor_item_i32(const struct fvm_tensor *tensor, int32_t *out);

fvm_status fvm_tensor_item_i64(const struct fvm_tensor *tensor, int64_t *out);

fvm_status fvm_tensor_item_u64(const struct fvm_tensor *tensor, uint64_t *out);

fvm_status fvm_tensor_item_bool(const struct fvm_tensor *tensor, bool *out);

// `fvm_tensor_item` for up to `FVM_MAX_BATCH` tensors of one VM, with one wait: `tensors[i]` goes to `outs[i]` as
// `dtypes[i]`. Null `dtypes` means each tensor's own type. The tensors of each stream are read in one atomic step.
// If one value fails, the whole batch does.
// Each value costs a copy of its own, unless `fvm_prepare_with` has allowed kernels.
fvm_status fvm_tensor_item_many(struct fvm_tensor *const *tensors,
                                const struct fvm_dtype *dtypes,
                                size_t count,
                                const struct fvm_read_options *options,
                                void *const *outs);

// Starts `fvm_tensor_item_many`, and waits only as `fvm_submit` does. The result holds the values as of this call,
// even if the tensors are overwritten or released next. Of one stream's pending reads, one whose write has not
// finished may wait for earlier such ones.
//
// `options` are also the defaults of `fvm_pending_wait`. Release `*out` with `fvm_pending_release`.
// A tensor in pinned host memory on a CUDA stream gives `FVM_ERR_UNSUPPORTED`, and a call in one of the VM's
// callbacks `FVM_ERR_WOULD_DEADLOCK`.
fvm_status fvm_tensor_item_start(struct fvm_tensor *const *tensors,
                                 const struct fvm_dtype *dtypes,
                                 size_t count,
                                 const struct fvm_read_options *options,
                                 struct fvm_pending **out);

// Reads the whole tensor into `out`, in row-major order and its own type. `bytes` is the tensor's size. Ordering and
// errors are `fvm_tensor_item`'s. A failed read of over 512 bytes may have filled a part of `out`.
// A tensor that is not contiguous is first packed by an op on its stream.
fvm_status fvm_tensor_read(const struct fvm_tensor *tensor,
                           size_t bytes,
                           const struct fvm_read_options *options,
                           void *out);

// Converts one value in host memory, such as one that `fvm_read` fetched. Neither pointer needs aligning.
//
// To the same type, the value is copied bit for bit. To an integer, a float is truncated. To a float, the value is
// rounded to nearest. To bool, anything but zero is true, NaN too. `FVM_ERR_OUT_OF_RANGE`: the value does not fit,
// is NaN or infinite for an integer, or has an imaginary part for a real type. `FVM_ERR_UNSUPPORTED`: an unknown
// type, or a conversion to an 8-bit float.
fvm_status fvm_convert(struct fvm_dtype from, const void *src, struct fvm_dtype to, void *out);

// Waits until `condition(context)` returns true, as a read waits: with the policy, timeout, cancel check and lock
// hooks of `options`. It replaces a spin loop, and nobody has to signal it.
//
// `condition` runs often, on this thread, and should be quick. It may run with the host's lock released.
// The timeout counts from the start of the call.
fvm_status fvm_wait_until(bool (*condition)(void *context), void *context, const struct fvm_read_options *options);

// Fills as much of `*out` as its `struct_size` says. Counters that this library is too old to know become 0.
fvm_status fvm_counters_get(struct fvm_counters *out);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* FVM_H */
