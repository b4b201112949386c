// fvm gets a value from a GPU to the host. It is faster than a copy and a synchronise, it does not use a whole core
// through long waits, it never returns a stale value, and its waits have a timeout.
//
// Its C API has two parts:
//
// Direct reads  Call fvm_read in place of cudaMemcpyAsync to the host and cudaStreamSynchronize. It works on your own
//               memory and streams, needs no set-up and starts no thread. fvm_read_scalar also converts the value, as
//               a framework's item() does. fvm_read_many reads a batch, fvm_read_start reads without waiting, and
//               fvm_receive lets your own kernel deliver its result.
// The VM        This is an executor for a framework, and starts at fvm_vm_create. You submit ops, which are callbacks
//               that launch your kernels, and say which tensors each one reads and writes. By default a worker thread
//               runs them. fvm_tensor_item_f32 then waits only for the op that wrote its tensor.
//
// These rules hold for every function, unless its own comment says otherwise:
//
// Errors     A call that fails returns a status other than FVM_OK, sets this thread's fvm_last_error, and leaves its
//            outputs untouched. Any call may give FVM_ERR_INVALID_ARGUMENT, FVM_ERR_OUT_OF_MEMORY, FVM_ERR_NO_DEVICE
//            or FVM_ERR_DEVICE. A call that waits may also give FVM_ERR_TIMEOUT or FVM_ERR_CANCELLED, and everything
//            remains usable after those two. A call on a handle gives FVM_ERR_CLOSED once the handle's VM has been
//            destroyed, and FVM_ERR_FORKED in a forked child process.
// Ownership  fvm borrows the pointers that you pass only for the length of the call, and never writes to an output
//            after the call has returned. You own each handle that fvm gives you, and must release it exactly once.
//            You may release handles in any order. Releasing null does nothing.
// Threads    Any thread may call any function. Several threads may use one handle at once, until it is released.
//            A call leaves the thread's current CUDA context, its stream capture mode and its floating-point
//            environment as they were. pthread_cancel does not take effect inside a call, or inside a callback that
//            the call makes.
// Callbacks  A callback must return normally. No C++ exception and no longjmp may pass through fvm.
// Deleters   A deleter is a function that you give fvm to free your memory: the deleter of a wrapped tensor, or an
//            op's release_args. It runs only after every use of that memory has finished on the device. It runs on
//            one of your threads, inside a later call on the same VM whose comment says "This call runs deleters".
//            It never runs on a worker, inside a read, inside another callback or deleter, or while fvm holds a lock.
//            So a deleter may take your own locks, such as Python's GIL, and may call fvm. If a destroyed VM has left
//            deleters behind, such a call on any other VM runs them.
// Structs    Zero a struct that has a struct_size field, and then set that field to the struct's sizeof. A field that
//            is zero means the default, and a null pointer to an options struct means all the defaults. A field that
//            the loaded library is too old to have must be zero.
//
// cbindgen generates this file from the Rust source, so make changes there.
// SPDX-License-Identifier: Apache-2.0

#ifndef FVM_H
#define FVM_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// DLPack's own header, dlpack.h, defines these structs. You need it only to import a DLPack tensor.
struct DLManagedTensor;
struct DLManagedTensorVersioned;

// The device type of the CPU. Its tensors are in host memory, and its ops do their work inside their callbacks.
#define FVM_DEVICE_CPU 1

// The device type of an NVIDIA GPU. If the GPU is not available the call fails: fvm never uses the CPU in its place.
#define FVM_DEVICE_CUDA 2

// A device id that means the device of the stream that the call names. Without such a stream it means the device of
// the thread's current context, and without a current context it means device 0.
#define FVM_DEVICE_ID_CURRENT -1

// The version of this header, in three parts. The library's soname ends in the major number.
#define FVM_VERSION_MAJOR 1

#define FVM_VERSION_MINOR 2

#define FVM_VERSION_PATCH 0

// This number goes up whenever a release adds something to the ABI. Nothing is ever removed from the ABI.
#define FVM_ABI_VERSION 3

// A flag of `fvm_prepare_with` that lets any read in the context use a kernel in place of a copy. A kernel is faster
// than a copy when the value is still being computed.
//
// The hazard: a read by kernel deadlocks, until its timeout, if another kernel occupies the whole device and will not
// finish until the host has read the value.
#define FVM_PREPARE_KERNEL_READS 1

// A flag of `fvm_prepare_with` that lets a batch of three or more values use one kernel in place of a copy for each
// value. Such a batch has the same hazard as `FVM_PREPARE_KERNEL_READS`. Reads of a single value still use a copy.
// This flag was added in ABI 3.
#define FVM_PREPARE_KERNEL_BATCHES 2

// A flag of `fvm_receive`. With it you promise that the producer stores each byte of the result at most once, and
// never loads the result.
#define FVM_RECEIVE_WRITTEN_ONCE 1

// A stream flag. The stream has no worker thread: each op runs on the thread that submits it, before `fvm_submit`
// returns.
#define FVM_STREAM_INLINE 1

// A stream flag, for CUDA only. fvm uses the `native_stream` in the options and does not create a CUDA stream. The
// result is called an adopted stream. This flag implies `FVM_STREAM_INLINE`.
#define FVM_STREAM_ADOPT 2

// An op may read this many tensors, and may write this many.
#define FVM_MAX_OPERANDS 4096

// The largest `args_size` of an op, in bytes.
#define FVM_MAX_ARGS_SIZE 65536

// An op flag, which says that the op does not read the tensors that it writes. The op then runs even if one of them is
// poisoned, and it clears the poison of any storage that it writes in full. `fvm_submit` explains poison.
#define FVM_OP_OVERWRITES 1

// A route is how the host learns that a value has arrived. On this route the CPU polls the pinned buffer that the
// device writes the value to. It is the default on x86-64, except under WSL and in a confidential virtual machine.
#define FVM_ROUTE_POLL 1

// On this route the CPU waits for a CUDA event behind the value. It is about 2 microseconds slower than polling, but
// the value's arrival then depends only on behaviour that CUDA documents.
#define FVM_ROUTE_SYNC 2

// A transport is what moves a value to the host: a copy or a kernel. A copy is faster for a value that is ready, and a
// kernel is faster for a value that is still being computed. This transport chooses for each read, from how the
// thread's recent reads went. It always copies unless fvm's kernel has been loaded: see `fvm_prepare_with`.
//
// The hazard: a read by kernel deadlocks, until its timeout, if another kernel occupies the whole device and will not
// finish until the host has read the value.
#define FVM_TRANSPORT_AUTO 1

// This transport always uses copies, even for a batch.
#define FVM_TRANSPORT_COPY 2

// This transport uses a kernel even while the device is full, and has the same hazard as `FVM_TRANSPORT_AUTO`. A read
// still uses a copy if fvm's kernel has not been loaded, if it is a pending read of a single value, if one of its
// values has more than 512 bytes, or if kernels cannot access its source.
#define FVM_TRANSPORT_KERNEL 3

// A policy is how a thread spends a wait. This one, the default, saves CPU time only where that does not delay the
// result. The thread sleeps for as long as all of its recent waits have lasted, and is spinning again when the value
// is due. If its recent waits do not predict this one, it spins for about 25 ms and then takes short naps.
#define FVM_WAIT_ADAPTIVE 1

// Under this policy a waiting thread never sleeps. It has the lowest latency, and uses a whole core.
#define FVM_WAIT_SPIN 2

// Under this policy a waiting thread sleeps and does not spin. It uses the least CPU time.
#define FVM_WAIT_BLOCK 3

// A duration of zero. A field that is 0 means the default, so a real zero needs this constant.
#define FVM_DURATION_ZERO -1

// An infinite duration.
#define FVM_DURATION_FOREVER INT64_MAX

// The largest number of values in one batch.
#define FVM_MAX_BATCH 65536

// The largest total size of one batch, in bytes.
#define FVM_MAX_BATCH_BYTES 1048576

// The largest result of `fvm_receive`, in bytes.
#define FVM_MAX_RECEIVE_BYTES 512

// The type code of signed integers of 8, 16, 32 or 64 bits. All type codes are the same as DLPack's.
#define FVM_DTYPE_INT 0

// The type code of unsigned integers of 8, 16, 32 or 64 bits.
#define FVM_DTYPE_UINT 1

// The type code of IEEE floats of 16, 32 or 64 bits.
#define FVM_DTYPE_FLOAT 2

// The type code of bfloat16.
#define FVM_DTYPE_BFLOAT 4

// The type code of complex numbers. Each is a pair of IEEE floats, with 32, 64 or 128 bits in all.
#define FVM_DTYPE_COMPLEX 5

// The type code of a bool of 8 bits.
#define FVM_DTYPE_BOOL 6

// This code and the next seven are the type codes of the 8-bit floats.
#define FVM_DTYPE_FLOAT8_E3M4 7

#define FVM_DTYPE_FLOAT8_E4M3 8

#define FVM_DTYPE_FLOAT8_E4M3B11FNUZ 9

#define FVM_DTYPE_FLOAT8_E4M3FN 10

#define FVM_DTYPE_FLOAT8_E4M3FNUZ 11

#define FVM_DTYPE_FLOAT8_E5M2 12

#define FVM_DTYPE_FLOAT8_E5M2FNUZ 13

#define FVM_DTYPE_FLOAT8_E8M0FNU 14

// How many bytes of temporary copies fvm holds for one stream's unfinished writes and copies before the next such call
// waits. See `fvm_tensor_write`.
#define FVM_MAX_STAGED_BYTES 67108864

// Strides can put several elements of a view at one address. A view can be written only if its number of elements
// exceeds the number of element positions that it spans by no more than this.
#define FVM_MAX_OVERLAP 1048576

// The largest `queue_capacity` of a stream.
#define FVM_MAX_QUEUE 1048576

// The largest number of dimensions of a tensor.
#define FVM_MAX_DIMS 64

// fvm keeps this many bytes of the name of a stream or an op. An error message shows only whole UTF-8 characters of a
// name, and escapes control characters.
#define FVM_MAX_NAME 63

// A pending read: values that have been requested, and may not have reached the host yet.
typedef struct fvm_pending fvm_pending;

// A queue of ops that run in order on one device. On CUDA it launches them on one CUDA stream, its native stream.
typedef struct fvm_stream fvm_stream;

// A typed, strided view of a block of memory, which is called its storage. Each tensor belongs to a stream.
typedef struct fvm_tensor fvm_tensor;

// The VM, an executor for a framework's ops. It orders the ops and reads of its streams by the tensors that they use.
typedef struct fvm_vm fvm_vm;

// The result of a call: `FVM_OK`, or one of the `FVM_ERR_` codes.
typedef int32_t fvm_status;

// A device. It has the same layout as DLPack's `DLDevice`.
typedef struct fvm_device {
  // Either `FVM_DEVICE_CPU` or `FVM_DEVICE_CUDA`.
  int32_t type;
  // The CUDA device ordinal, or `FVM_DEVICE_ID_CURRENT`. The id of the CPU is 0.
  int32_t id;
} fvm_device;

// The options of a read or a wait. A call's options override those of its VM, which override the environment
// variables.
typedef struct fvm_read_options {
  size_t struct_size;
  // An `FVM_ROUTE_` constant. The default comes from the environment variable FVM_ROUTE. Without that, it is the
  // fastest route that is safe on this machine.
  uint32_t route;
  // An `FVM_WAIT_` constant. The default comes from the environment variable FVM_WAIT. Without that, it is
  // `FVM_WAIT_ADAPTIVE`.
  uint32_t policy;
  // How long a wait may last before it gives `FVM_ERR_TIMEOUT`, in nanoseconds or as an `FVM_DURATION_` constant. On
  // a VM's stream the count starts again whenever that stream makes progress. Time in which the process is suspended
  // does not count. The default comes from the environment variable FVM_TIMEOUT_SECONDS. Without that, it is two
  // hours.
  int64_t timeout_ns;
  // The cancel check, which is optional. fvm calls it about every 10 ms during a long wait, after `release_lock`. If
  // it returns true, the wait ends with `FVM_ERR_CANCELLED`.
  bool (*cancelled)(void *context);
  // The first of two optional lock hooks. Set both or neither. fvm calls this one once a wait has lasted 200
  // microseconds, so that you can release a lock of your own, such as Python's GIL. It runs on the waiting thread,
  // at most once in a call.
  void *(*release_lock)(void *context);
  // fvm calls this hook to take your lock again, before the call runs an inline op or a deleter, and before it
  // returns. `token` is what `release_lock` returned.
  void (*retake_lock)(void *context, void *token);
  // fvm passes this pointer to the callbacks that are set in this struct.
  void *context;
  // An `FVM_TRANSPORT_` constant. The default comes from the environment variable FVM_TRANSPORT. Without that, it is
  // `FVM_TRANSPORT_AUTO` in a context that was prepared with `FVM_PREPARE_KERNEL_READS`. In any other context reads
  // use copies, except that `FVM_PREPARE_KERNEL_BATCHES` lets a batch use a kernel.
  uint64_t transport;
} fvm_read_options;

// The address and the size of one value in a batch.
typedef struct fvm_source {
  const void *data;
  size_t bytes;
} fvm_source;

// An element type. It has the same layout as DLPack's `DLDataType`. For example, `float` is `{FVM_DTYPE_FLOAT, 32,
// 1}`.
typedef struct fvm_dtype {
  // An `FVM_DTYPE_` constant.
  uint8_t code;
  // The size of one element in bits.
  uint8_t bits;
  // This must be 1.
  uint16_t lanes;
} fvm_dtype;

// The options of `fvm_vm_create`.
typedef struct fvm_vm_options {
  size_t struct_size;
  // The default options for all of this VM's reads and waits, or null. fvm copies the struct, but its `context` must
  // stay valid until all of the VM's handles have been released.
  const struct fvm_read_options *defaults;
  // How long an idle worker stays awake in case another op arrives. The default comes from the environment variable
  // FVM_WORKER_ONLINE_US. Without that, it is 200 microseconds, or zero under `FVM_WAIT_BLOCK`.
  //
  // With 200 microseconds or more, the worker also stays awake while a caller is spinning for the stream's device.
  // With 200 microseconds or less, a worker that has to share its core with another thread sleeps at once.
  int64_t worker_online_ns;
} fvm_vm_options;

// The options of `fvm_stream_create`.
typedef struct fvm_stream_options {
  size_t struct_size;
  // A name for error messages, or null. fvm copies up to `FVM_MAX_NAME` bytes of it.
  const char *name;
  // Any of the `FVM_STREAM_` flags.
  uint32_t flags;
  // How many ops may be queued for the worker before `fvm_submit` waits for room. The default is 1024, and the limit
  // is `FVM_MAX_QUEUE`.
  uint32_t queue_capacity;
  // The CUDA stream to use with `FVM_STREAM_ADOPT`. Null means the legacy default stream, and `cudaStreamPerThread`
  // is refused. A read waits for everything on this stream, including work that you launched yourself.
  //
  // Keep the CUDA stream valid until the `fvm_stream` and all of its tensors have been released. If a call on the
  // stream has timed out or been cancelled, synchronise the stream before you release them.
  void *native_stream;
} fvm_stream_options;

// The description of a tensor. It has the same layout as DLPack's `DLTensor`.
typedef struct fvm_tensor_info {
  // The address of the first element.
  void *data;
  struct fvm_device device;
  int32_t ndim;
  struct fvm_dtype dtype;
  const int64_t *shape;
  // The strides count elements, not bytes. This pointer is never null.
  const int64_t *strides;
  // This is always 0.
  uint64_t byte_offset;
} fvm_tensor_info;

// The argument of an op's callback. It is valid until the callback returns.
//
// The callbacks of one stream never run at the same time. On CUDA the stream's context is current during the callback,
// except for a green context, which `fvm_stream_create` describes. The callback must launch its work on
// `native_stream`, and must not capture a graph there.
typedef struct fvm_op_call {
  size_t struct_size;
  // The `CUstream` or `cudaStream_t` to launch on. It is null on the CPU.
  void *native_stream;
  // The tensors that the op reads and writes, in the same order as in its `fvm_op`.
  const struct fvm_tensor_info *const *reads;
  const struct fvm_tensor_info *const *writes;
  // The op's own copy of its arguments, aligned to 16 bytes.
  void *args;
} fvm_op_call;

// An op is a unit of work for `fvm_submit`: a callback, and the tensors that the callback reads and writes.
typedef struct fvm_op {
  size_t struct_size;
  // A name for error messages, or null. fvm copies up to `FVM_MAX_NAME` bytes of it.
  const char *name;
  // The callback. On the CPU it does the work, and on CUDA it launches the work on `call->native_stream`. It returns
  // 0 for success. Any other result fails the op.
  int32_t (*run)(const struct fvm_op_call *call);
  // The `read_count` tensors that the op only reads.
  struct fvm_tensor *const *reads;
  size_t read_count;
  // The `write_count` tensors that the op writes. It may read them too, unless it has `FVM_OP_OVERWRITES`.
  struct fvm_tensor *const *writes;
  size_t write_count;
  // `args_size` bytes of arguments for the callback. fvm copies them.
  const void *args;
  size_t args_size;
  // An optional function that frees what the arguments own. It gets the op's copy of `args` exactly once, whether
  // the op ran or was skipped, and follows the rules for deleters. It does not run if `fvm_submit` fails.
  void (*release_args)(void *args);
  // Any of the `FVM_OP_` flags.
  uint64_t flags;
} fvm_op;

// Totals for the whole process, from `fvm_counters_get`. To measure a part of a program, get them before and after it
// and subtract. A batch counts as one read.
typedef struct fvm_counters {
  size_t struct_size;
  // Reads that ended when polling found the value in fvm's pinned buffer.
  uint64_t reads_polled;
  // Reads that ended by waiting for an event or a whole copy. Those are reads with `FVM_ROUTE_SYNC`, large reads,
  // and reads whose value contains the byte pattern by which fvm marks a buffer as not yet written.
  uint64_t reads_synced;
  // Reads that the CPU served with a plain load: those of CPU memory, and those of a finished scalar in pinned
  // memory.
  uint64_t reads_host;
  // Reads that were handed to a worker, because the last write to their tensor had not been launched yet.
  uint64_t reads_queued;
  // Reads that used a separate CUDA stream, so that they did not wait for unrelated ops on their tensor's stream.
  uint64_t reads_ahead;
  // Batches that fvm fetched with its kernel.
  uint64_t reads_gathered;
  // Reads that were given up while the device was still working on them, because of a timeout, a cancellation, a
  // graph capture, or the release of a pending read.
  uint64_t reads_abandoned;
  // How many of the objects that carry out a read have been allocated. Each thread reuses one for each device, so
  // this number does not grow in a loop.
  uint64_t read_instructions;
  // Waits that ended without sleeping.
  uint64_t spins;
  // How often a waiting thread went to sleep. This does not include idle workers.
  uint64_t sleeps;
  // How often an idle worker went to sleep.
  uint64_t worker_sleeps;
  // System calls that were made to wake a sleeping thread.
  uint64_t wake_ups;
  // The pinned memory that fvm holds now. A context's pinned memory is freed only when the context ends.
  uint64_t pinned_bytes;
  // Reads that fvm fetched with its kernel, including batches. Other reads on a CUDA stream used copies, or were
  // calls of `fvm_receive`.
  uint64_t reads_by_kernel;
  // How often fvm's kernel had to wait because the device was full. The reading thread then uses copies for a while.
  uint64_t kernels_starved;
  // Calls of `fvm_receive` that returned their result. Each is also counted above, by the way in which it ended.
  uint64_t reads_received;
} fvm_counters;

// The call succeeded.
#define FVM_OK 0

// An argument is invalid, or one of the `FVM_` environment variables is.
#define FVM_ERR_INVALID_ARGUMENT 1

// The tensor does not have exactly one element.
#define FVM_ERR_NOT_SCALAR 2

// The value does not fit in the type that you asked for.
#define FVM_ERR_OUT_OF_RANGE 3

// The request is valid, but this version of the library, or this device, cannot carry it out.
#define FVM_ERR_UNSUPPORTED 4

// Host, pinned or device memory ran out.
#define FVM_ERR_OUT_OF_MEMORY 5

// There is no driver for CUDA 12.0 or later, or the device does not exist.
#define FVM_ERR_NO_DEVICE 6

// The CUDA driver reported an error, such as a fault in a kernel, or the CUDA context no longer exists.
#define FVM_ERR_DEVICE 7

// The stream is capturing a CUDA graph.
#define FVM_ERR_CAPTURING 8

// An op failed, or the producer of `fvm_receive` did. For an op, `fvm_last_error` has its name and its message.
#define FVM_ERR_OP_FAILED 9

// A wait saw no progress for as long as its timeout.
#define FVM_ERR_TIMEOUT 10

// The `cancelled` callback in the options ended the wait.
#define FVM_ERR_CANCELLED 11

// The call would have to wait for the callback that made it, as when an op's callback reads a tensor of its own VM.
#define FVM_ERR_WOULD_DEADLOCK 12

// The VM that the handle belongs to has been destroyed.
#define FVM_ERR_CLOSED 13

// This process is a forked child, and the handle or the CUDA driver belongs to its parent.
#define FVM_ERR_FORKED 14

// fvm has met a bug of its own.
#define FVM_ERR_INTERNAL 15

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// Returns the message of the last call that failed on this thread, or "" if none has failed. It never returns null.
// The string is valid until another call fails on this thread, or until the thread exits.
const char *fvm_last_error(void);

// Returns the underlying code of the last call that failed on this thread: the driver's `CUresult`, or what a failed
// op or producer returned. It returns 0 if there is no such code.
int32_t fvm_last_native_error(void);

// Returns the name of a status, such as "FVM_ERR_TIMEOUT". A number that is no status gives "FVM_ERR_UNKNOWN". The
// string is static.
const char *fvm_status_name(fvm_status status);

// Says whether you can do the job yourself after a read has returned `status`. If this is true, the read enqueued no
// copy or kernel, ran no producer and wrote no output. Your own copy and synchronise may then run as if fvm were not
// there:
//
//     fvm_status status = fvm_read(device, stream, src, bytes, out);
//     if (fvm_can_fall_back(status)) copy_and_synchronize(stream, src, bytes, out);
//     else if (status != FVM_OK) fail(fvm_last_error());
//
// It is true for `FVM_ERR_INVALID_ARGUMENT`, `FVM_ERR_UNSUPPORTED`, `FVM_ERR_OUT_OF_MEMORY`, `FVM_ERR_NO_DEVICE`,
// `FVM_ERR_CAPTURING` and `FVM_ERR_FORKED`. These cover a driver that is too old, a bad value in an `FVM_` variable,
// and a failure to pin memory. A read that meets such a problem after it has enqueued work returns
// `FVM_ERR_DEVICE` instead.
//
// This holds for `fvm_receive`, and for every read that takes a `native_stream`. After `fvm_wait_until`, true means
// that you can run your own waiting loop. After `fvm_tensor_item` on an adopted stream, your own copy is correct only
// if no other stream writes the tensor. This function does not change `fvm_last_error`.
bool fvm_can_fall_back(fvm_status status);

// Returns the `FVM_ABI_VERSION` of the library that is loaded. If it is at least the `FVM_ABI_VERSION` of your header,
// the library has everything that the header declares.
uint32_t fvm_abi_version(void);

// Copies `bytes` from `src` to `out`, after all the work that is already on `native_stream`. It replaces
// `cudaMemcpyAsync` to the host followed by `cudaStreamSynchronize`.
//
// When it returns `FVM_OK`, all earlier work on the stream has finished, earlier events on the stream are complete,
// and that work's writes to host memory are visible. This is also true of a read of zero bytes, with null for `src`
// and `out`, so such a read can replace a synchronise alone. Unlike a synchronise, a read does not flush the output of
// a kernel's `printf`.
//
// `native_stream` is a `CUstream` or a `cudaStream_t`. Null means the legacy default stream. For null,
// `cudaStreamLegacy` and `cudaStreamPerThread`, fvm uses the thread's current context if that context is on `device`,
// and the device's primary context otherwise. `src` may be device, managed or pinned memory. If `device` is the CPU,
// `native_stream` must be null and the call is a `memcpy`.
//
// If `fvm_can_fall_back` is true of the status, nothing was enqueued and you can run your own copy. After a timeout or
// a cancellation, the device may still read `src` later. After `FVM_OK`, fvm no longer uses `src`.
//
// A read of any size is a single step in stream order. Work that another thread enqueues during the read cannot leave
// you with a mixture of old and new bytes.
//
// The rest of this comment concerns only reads of more than 512 bytes.
//
// The device may copy such a read directly into `out`, so a part of `out` may have been written if the device fails. A
// direct copy cannot be cancelled. The read therefore waits until the stream is idle before it starts one, which costs
// about 5 microseconds. If the timeout is `FVM_DURATION_FOREVER`, there is no cancel check and `out` is pinned, the
// copy starts at once. If another thread enqueues work just before the copy, the read waits for that work as a plain
// copy would, and the timeout cannot end that wait.
//
// A read that has a cancel check, or a timeout below the default, does not wait for a busy stream to become idle. It
// enqueues a copy into fvm's own memory, which it can abandon. That memory is a pinned buffer for up to 16 MiB. If
// fvm's kernel has been loaded, a read of over 1 MiB takes a snapshot in device memory instead, which has the hazard
// of `FVM_PREPARE_KERNEL_READS`. Without the kernel, a read of over 16 MiB has nowhere to put such a copy. It waits up
// to eight times for the stream to become idle, which the timeout and the cancel check can end, and then copies
// straight to `out`.
//
// A source in pinned memory always goes through a snapshot in device memory, which in this case needs no kernel. If
// the device has no room for that snapshot, the read returns `FVM_ERR_OUT_OF_MEMORY`.
fvm_status fvm_read(struct fvm_device device, void *native_stream, const void *src, size_t bytes, void *out);

// Does the same as `fvm_read`, with options such as a timeout.
fvm_status fvm_read_with(struct fvm_device device,
                         void *native_stream,
                         const void *src,
                         size_t bytes,
                         const struct fvm_read_options *options,
                         void *out);

// Reads a batch of `count` values as `fvm_read` does, but waits only once. `sources[i]` is copied to `outs[i]`.
//
// A batch has at most `FVM_MAX_BATCH` values and `FVM_MAX_BATCH_BYTES` bytes. One bad pointer fails the whole batch
// before anything is enqueued. Each value needs a copy of its own, unless `fvm_prepare_with` has allowed kernels.
fvm_status fvm_read_many(struct fvm_device device,
                         void *native_stream,
                         const struct fvm_source *sources,
                         size_t count,
                         const struct fvm_read_options *options,
                         void *const *outs);

// Starts `fvm_read_many`, and returns a pending read without waiting for the values. The result holds the values that
// the sources have at this point in the stream, whatever you enqueue afterwards. The sources must stay allocated until
// the stream has passed this point. A source in pinned host memory gives `FVM_ERR_UNSUPPORTED`.
//
// Get the values with `fvm_pending_wait`, for which `options` become the defaults. Release `*out` with
// `fvm_pending_release`.
//
// The driver queues at most 1,021 copies on a stream. If pending reads have filled that queue, this call waits for
// room, with the timeout, the cancel check and the lock hooks of `options`. fvm cannot see how much of the queue your
// own work takes, or another thread's blocking read. If those fill it, the call blocks inside the driver, as a plain
// copy would.
fvm_status fvm_read_start(struct fvm_device device,
                          void *native_stream,
                          const struct fvm_source *sources,
                          size_t count,
                          const struct fvm_read_options *options,
                          struct fvm_pending **out);

// Lets your own kernel write its result directly to the host, which is faster than computing it on the device and then
// reading it.
//
// fvm provides `bytes` of pinned memory, aligned to 16 bytes. The limit is `FVM_MAX_RECEIVE_BYTES`. It passes the
// address to `produce` as `dst`. `produce` enqueues on `native_stream` the work that writes to `dst`, such as a kernel
// or a call of CUB or cuBLAS. fvm then waits for the result and copies it to `out`. On the CPU, `produce` writes to
// `dst` itself.
//
// `produce` runs once, on this thread, with the stream's context current. It must not keep `dst` for later work. If it
// returns anything but 0, the call gives `FVM_ERR_OP_FAILED`, and `fvm_last_native_error` returns that code. The
// stream, the options and the other errors are the same as for `fvm_read_with`. If the call first has to wait for room
// in the stream's queue, the lock hooks run around that wait too.
//
// With no flags, `dst` starts as zeros and the producer may use it in any way. Atomics work, but each one crosses the
// bus to the host. When the call returns, all earlier work on the stream has finished, as after `fvm_read`.
//
// With `FVM_RECEIVE_WRITTEN_ONCE`, the call returns as soon as every byte of the result has been written, which is
// about 2 microseconds sooner. The producer may then still be running. A byte that the producer does not write, such
// as padding in a struct, has an unspecified value and loses the 2 microseconds.
fvm_status fvm_receive(struct fvm_device device,
                       void *native_stream,
                       size_t bytes,
                       uint64_t flags,
                       int32_t (*produce)(void *dst, void *native_stream, void *context),
                       void *context,
                       const struct fvm_read_options *options,
                       void *out);

// Does fvm's slow set-up now, so that the first read does not have to: it loads the driver, pins memory and creates
// events. Calling it is optional.
//
// It prepares the thread's current context if that context is on `device`, and the device's primary context otherwise.
// Call it again after you reset the context.
//
// It is safe in any program, because it loads no kernel and does not wait for the device. The exception is when the
// environment variable FVM_TRANSPORT is `auto` or `kernel`. It then loads fvm's kernel, as `fvm_prepare_with` does.
fvm_status fvm_prepare(struct fvm_device device);

// Does the same as `fvm_prepare`, with any of the `FVM_PREPARE_` flags. They stay in force for the life of the
// context.
//
// Either flag loads fvm's kernel. Loading a kernel waits for all work on the device, so call this function while the
// device is idle. If the driver cannot compile the kernel, as under CUDA_DISABLE_PTX_JIT=1, the call still succeeds
// and reads go on using copies. `FVM_PREPARE_KERNEL_READS` also makes `FVM_TRANSPORT_AUTO` the default transport.
//
// A read by kernel needs a free multiprocessor, just as your own next kernel does. While another stream occupies the
// whole device, the read waits, and its thread then uses copies for a while. If the kernel that occupies the device is
// itself waiting for the host to read a value, the read ends only at its timeout. A program that has such a kernel
// must pass no flag.
fvm_status fvm_prepare_with(struct fvm_device device, uint64_t flags);

// Reads one value of type `from` at `src`, converts it to type `to`, and stores it in `out`. This is `item()` for a
// framework that keeps its own executor. It needs no VM and no handle, and takes any stream, including
// `cudaStreamPerThread`.
//
// The stream, the ordering, the options and the errors are the same as for `fvm_read_with`, and the conversion is the
// same as for `fvm_convert`. The types are checked before anything is enqueued. `FVM_ERR_OUT_OF_RANGE` means that the
// value was read, but does not fit in `to`.
fvm_status fvm_read_scalar(struct fvm_device device,
                           void *native_stream,
                           const void *src,
                           struct fvm_dtype from,
                           struct fvm_dtype to,
                           const struct fvm_read_options *options,
                           void *out);

// Does the same as `fvm_read_scalar`, but takes the device, the address and the type from a tensor. `dl_tensor` points
// to a DLPack `DLTensor`, such as the `dl_tensor` field of a managed tensor. The parameter is a `void` pointer only
// because DLPack's struct has no tag that this header could declare.
//
// The tensor must have exactly one element, or the call gives `FVM_ERR_NOT_SCALAR`. It must be in CPU, CUDA, pinned or
// managed memory, or the call gives `FVM_ERR_UNSUPPORTED`. For a CPU tensor, `native_stream` must be null.
fvm_status fvm_read_scalar_dltensor(const void *dl_tensor,
                                    void *native_stream,
                                    struct fvm_dtype to,
                                    const struct fvm_read_options *options,
                                    void *out);

// Sets `*ready` to whether the values have arrived, and never waits. If the read has failed, it returns the read's
// error.
fvm_status fvm_pending_test(struct fvm_pending *pending, bool *ready);

// Waits for the values of a pending read, and copies value `i` to `outs[i]`. You may call it again, even after a
// timeout, and it gives the same values each time. The route in `options` has no effect here, because the route was
// chosen when the read started.
//
// The errors are those of the corresponding blocking read. It also gives `FVM_ERR_WOULD_DEADLOCK` in two cases: in a
// cancel check or lock hook of another wait for the same handle, and in a callback of the tensors' VM if the values
// have not arrived yet.
fvm_status fvm_pending_wait(struct fvm_pending *pending, const struct fvm_read_options *options, void *const *outs);

// Releases a pending read, whether or not its values have arrived. It never waits.
void fvm_pending_release(struct fvm_pending *pending);

// Creates a VM. It starts no thread and uses no device until you create a stream. End it with `fvm_vm_destroy`.
fvm_status fvm_vm_create(const struct fvm_vm_options *options, struct fvm_vm **out);

// Finishes the VM's queued work, stops its workers and releases its handle. Streams and tensors that are left give
// `FVM_ERR_CLOSED` from then on, and you must still release them. This call runs deleters.
//
// The handle is released even if the call fails by a timeout, a cancellation, a device fault, or `FVM_ERR_CAPTURING`,
// which means that a graph capture keeps a queued op from being launched (see `fvm_stream_flush`). Ops that have not
// started then never run. Memory that a running op still uses is freed after that op has ended, by a later call that
// runs deleters, on any VM.
//
// The handle stays valid only after `FVM_ERR_WOULD_DEADLOCK`, which means that one of the VM's own callbacks made the
// call.
fvm_status fvm_vm_destroy(struct fvm_vm *vm);

// Creates a stream. Release `*out` with `fvm_stream_release`.
//
// By default the stream has a worker thread that runs its ops. On CUDA it also gets a new non-blocking CUDA stream.
// That is created in the thread's current context if the context is on `device`, and in the device's primary context
// otherwise. If you created the context yourself, destroy the VM and release its handles before you destroy the
// context.
//
// CUDA lets a green context be current on only one thread. So on every other thread, including the worker, fvm makes
// the primary context current instead. Work that is launched on the native stream still runs in the green context.
//
// A worker blocks all signals except those that report a fault, such as SIGSEGV. A process that an op starts inherits
// that signal mask. Once `exit` has begun, a worker runs only the ops that some fvm call is waiting for.
// `fvm_wait_until` counts as waiting for all of them.
fvm_status fvm_stream_create(struct fvm_vm *vm,
                             struct fvm_device device,
                             const struct fvm_stream_options *options,
                             struct fvm_stream **out);

// Sets `*out` to the stream's `CUstream`, or to null on the CPU. The CUDA stream stays valid as long as the
// `fvm_stream` or any of its tensors does. Call `fvm_stream_flush` before you launch work or capture a graph on it.
//
// This call changes how the stream's tensors are read. From now on a read waits for all the work on the CUDA stream,
// as on an adopted stream, so that it sees what you have launched. It no longer overtakes unrelated ops.
//
// An op or a copy on another stream waits for all that work too, if it uses one of this stream's tensors. Submitting
// it records an event on this stream, so do not begin a graph capture here on another thread at the same time. CUDA
// allows no such event during a capture, and the op then waits only for this stream's ops.
fvm_status fvm_stream_native(struct fvm_stream *stream, void **out);

// Waits until every op that was submitted to the stream so far has been launched. That means that the op's callback
// has returned, although the device may still be running its work. Reads of the stream's tensors have then been
// enqueued too, so whatever you launch next on the native stream comes after them. In one of the VM's callbacks, this
// call gives `FVM_ERR_WOULD_DEADLOCK`.
//
// A worker launches nothing while its CUDA stream is capturing a graph, so ops that are submitted during a capture
// wait until the capture ends. If you began the capture without a flush, an earlier op may be held up too. A call that
// waits for such an op gives `FVM_ERR_CAPTURING` after one second.
fvm_status fvm_stream_flush(struct fvm_stream *stream);

// Waits until every op that was submitted to the stream so far has finished. If the stream was adopted, or if you took
// its handle with `fvm_stream_native`, it also waits for the work that you launched yourself. This call runs deleters.
//
// `FVM_ERR_OP_FAILED` reports the first op that failed or was skipped since the previous call. It is reported once,
// and the stream remains usable. A device fault ends the stream, and is reported by every call. The call gives
// `FVM_ERR_WOULD_DEADLOCK` in one of the VM's callbacks, and `FVM_ERR_CAPTURING` if a graph capture is in the way.
fvm_status fvm_stream_synchronize(struct fvm_stream *stream);

// Releases the stream's handle, and never waits. Queued ops still run, and the stream lives as long as any of its
// tensors does. This call runs deleters.
void fvm_stream_release(struct fvm_stream *stream);

// Creates a contiguous tensor whose contents are unspecified. Release `*out` with `fvm_tensor_release`.
//
// CUDA memory is allocated, and later freed, in stream order. The allocation counts as a write to the tensor, so this
// call may wait for the same reasons as `fvm_submit`.
fvm_status fvm_tensor_create(struct fvm_stream *stream,
                             struct fvm_dtype dtype,
                             size_t ndim,
                             const int64_t *shape,
                             struct fvm_tensor **out);

// Creates a tensor that borrows your memory. That is host memory on a CPU stream, and device, managed or pinned memory
// on a CUDA stream. `data` is the address of the first element. `strides` count elements, and null means that the
// tensor is contiguous. Release `*out` with `fvm_tensor_release`.
//
// fvm assumes that the memory holds its value once the work that is now on the native stream of `stream` has finished.
// It waits for no other CUDA stream. If another stream produces the value, first make this stream wait for that one,
// for example with `cudaStreamWaitEvent`.
//
// On an adopted stream you may keep the tensor and use it any number of times. Each read of it, and each op that lists
// it, waits for everything on that stream, so it sees what you have launched there since. `fvm_stream_native` has the
// details, which hold for both kinds of stream. If you write the memory on any other stream, even that of another
// tensor of the same memory, tell fvm by an op on that stream which lists the tensor in its `writes`.
//
// Tensors whose memory overlaps are ordered with each other and share the poison of a failed op, just as the views of
// one tensor do. This holds across streams and VMs, and also if you wrap an address that `fvm_tensor_describe` gave.
//
// An op's callback may use a second VM on the op's tensors. That VM then waits for what came before the op, but not
// for the op itself or for later ones, so let its work finish before the callback returns. This holds for calls on the
// callback's own thread, and for any thread's calls on an operand that the callback's thread wrapped. On CUDA, the
// callback's calls first wait for its stream. So wrap the memory in the callback, and give helper threads the tensor.
// A helper's own wrap looks like that of any other reader, and its uses wait for the op until their timeout. If the
// callback uses memory that its op does not list, and the first VM has a conflicting use of it that is not launched
// yet, the call gives `FVM_ERR_WOULD_DEADLOCK`. If a stream has over 16 such uses of one array queued, the bytes
// between them may count as used too.
//
// `deleter` may be null. fvm calls it with `context` once the tensor and its views have been released and every use of
// them has finished. The memory must stay valid until then. If this call fails, it never calls `deleter`.
fvm_status fvm_tensor_wrap(struct fvm_stream *stream,
                           void *data,
                           struct fvm_dtype dtype,
                           size_t ndim,
                           const int64_t *shape,
                           const int64_t *strides,
                           void (*deleter)(void *context),
                           void *context,
                           struct fvm_tensor **out);

// Does the same as `fvm_tensor_wrap`, for a DLPack tensor. On success fvm owns `source`, and runs its deleter by the
// rules for deleters. On failure you still own it. If `source` is flagged as read-only, writes to the tensor are
// refused.
//
// A CPU stream takes CPU memory and pinned memory. A CUDA stream takes the memory of its own device, managed memory
// and pinned memory.
//
// By DLPack's convention, the library that exports a tensor orders its work before a stream that the importer names.
// Name the stream that `fvm_stream_native` gives, or 1 if that is null.
fvm_status fvm_tensor_from_dlpack(struct fvm_stream *stream,
                                  struct DLManagedTensorVersioned *source,
                                  struct fvm_tensor **out);

// Does the same as `fvm_tensor_from_dlpack`, for the struct that DLPack used before its version 1.0.
fvm_status fvm_tensor_from_dlpack_legacy(struct fvm_stream *stream,
                                         struct DLManagedTensor *source,
                                         struct fvm_tensor **out);

// Creates a view: a tensor that shares the storage of `base`, and is ordered together with it. The view may outlive
// `base`. Release `*out` with `fvm_tensor_release`.
//
// `offset` counts elements from the first element of `base`. Strides may be zero or negative, and null means that the
// view is contiguous. The whole view must lie inside the storage.
fvm_status fvm_tensor_view(struct fvm_tensor *base,
                           size_t ndim,
                           const int64_t *shape,
                           const int64_t *strides,
                           int64_t offset,
                           struct fvm_tensor **out);

// Returns the tensor's address, device, type, shape and strides. The result is valid until the tensor is released. It
// is null if `tensor` is null.
const struct fvm_tensor_info *fvm_tensor_describe(const struct fvm_tensor *tensor);

// Writes the whole tensor from host memory. `src` holds the elements in row-major order, and `bytes` must be the size
// of the tensor. You may reuse `src` as soon as the call returns. The write is ordered like an op on the tensor's
// stream, and has the errors of `fvm_submit`. This call runs deleters.
//
// A view with a stride of zero is refused, and so is a view whose elements overlap by more than `FVM_MAX_OVERLAP`.
//
// fvm keeps a copy of `src` until the write has run. If that copy would take the stream's total past
// `FVM_MAX_STAGED_BYTES`, the call first waits for earlier writes, unless it is made in a callback or during a graph
// capture. A single write that is larger than the limit waits until it is the only one. The temporary buffers of
// strided copies and reads count towards the total too. Copies of up to 4096 bytes do not.
fvm_status fvm_tensor_write(struct fvm_tensor *tensor, const void *src, size_t bytes);

// Sets every element of the tensor to `*value`, which has the tensor's type. `bytes` must be the size of that type.
// The fill is ordered like an op on the tensor's stream, and has the errors of `fvm_submit`. This call runs deleters.
//
// `FVM_MAX_OVERLAP` limits the view as it does for `fvm_tensor_write`, but a stride of zero is allowed.
fvm_status fvm_tensor_fill(struct fvm_tensor *tensor, const void *value, size_t bytes);

// Copies `src` to `dst`, which must have the same type and shape. The two may overlap, and may be on any two devices.
// `dst` has the same limits as the tensor of `fvm_tensor_write`.
//
// The copy is ordered like an op on the stream of `dst`, or on the stream of `src` if only `src` is on a CUDA stream.
// It has the errors of `fvm_submit`. This call runs deleters.
fvm_status fvm_tensor_copy(struct fvm_tensor *dst, const struct fvm_tensor *src);

// Releases the tensor's handle, and never waits. Ops and reads that have already been submitted keep its memory alive.
// This call runs deleters.
void fvm_tensor_release(struct fvm_tensor *tensor);

// Submits `op` to `stream`. The op runs after all earlier writes to the tensors that it reads, and after all earlier
// reads and writes of the tensors that it writes. That includes uses on other streams and devices, and uses through
// other tensors of the same memory.
//
// On a stream with a worker, the call waits only while the worker's queue is full. On an inline stream, it returns
// once the op's callback has run. This call runs deleters.
//
// An error from this call means that the op was refused and will never run. It is `FVM_ERR_CAPTURING` if an inline
// stream is capturing a graph, and `FVM_ERR_WOULD_DEADLOCK` if the call is made in one of the VM's callbacks and would
// have to wait.
//
// A failure of the op itself is reported later. The op poisons the storage that it writes, which marks the contents as
// invalid. A later op that has a poisoned input is skipped, and poisons its own outputs with the first error. Reading
// poisoned storage gives `FVM_ERR_OP_FAILED`, and so does the next `fvm_stream_synchronize`.
//
// After its first rounds, a loop of ops allocates no memory if each op has at most 8 tensors, at most 64 bytes of
// arguments and no `release_args`, each op depends on at most two other streams, and each tensor is used on at most
// two streams. A stream that was adopted, or whose handle was taken, counts twice as one that an op depends on.
fvm_status fvm_submit(struct fvm_stream *stream, const struct fvm_op *op);

// Records why the running op failed. Call it only in that op's callback. It copies `message` and returns -1, so a
// callback can end with `return fvm_op_fail(call, "...")`. The callback may return a nonzero code of its own instead,
// which `fvm_last_native_error` then reports.
int32_t fvm_op_fail(const struct fvm_op_call *call, const char *message);

// Reads the value of a tensor that has exactly one element, and converts it to `dtype` as `fvm_convert` does. The
// value reflects every write that was submitted before this call.
//
// On a stream that fvm created, the call waits only for the last write to the tensor's storage, so other work on the
// stream may still be running when it returns. If the tensor is in pinned host memory and that write has finished, the
// CPU simply loads the value, which takes under 0.2 microseconds.
//
// If the stream was adopted, or if you took its handle with `fvm_stream_native`, neither of those is true: the call
// waits for all the work on the stream.
//
// It gives `FVM_ERR_NOT_SCALAR` for any other number of elements, `FVM_ERR_OUT_OF_RANGE` if the value does not fit in
// `dtype`, `FVM_ERR_OP_FAILED` if the storage is poisoned, `FVM_ERR_CAPTURING` if a graph capture is in the way, and
// `FVM_ERR_WOULD_DEADLOCK` in one of the VM's callbacks.
fvm_status fvm_tensor_item(const struct fvm_tensor *tensor,
                           struct fvm_dtype dtype,
                           const struct fvm_read_options *options,
                           void *out);

// Calls `fvm_tensor_item` with the VM's default options, and converts the value to `float`. The tensor may have any
// type. The next five functions do the same for their own types.
fvm_status fvm_tensor_item_f32(const struct fvm_tensor *tensor, float *out);

fvm_status fvm_tensor_item_f64(const struct fvm_tensor *tensor, double *out);

fvm_status fvm_tensor_item_i32(const struct fvm_tensor *tensor, int32_t *out);

fvm_status fvm_tensor_item_i64(const struct fvm_tensor *tensor, int64_t *out);

fvm_status fvm_tensor_item_u64(const struct fvm_tensor *tensor, uint64_t *out);

fvm_status fvm_tensor_item_bool(const struct fvm_tensor *tensor, bool *out);

// Does the same as `fvm_tensor_item` for up to `FVM_MAX_BATCH` tensors of one VM, but waits only once. The value of
// `tensors[i]` is converted to `dtypes[i]` and stored in `outs[i]`. If `dtypes` is null, each value keeps its tensor's
// type.
//
// The tensors of each stream are read in one atomic step. If one value fails, the whole batch fails. Each value needs
// a copy of its own, unless `fvm_prepare_with` has allowed kernels.
fvm_status fvm_tensor_item_many(struct fvm_tensor *const *tensors,
                                const struct fvm_dtype *dtypes,
                                size_t count,
                                const struct fvm_read_options *options,
                                void *const *outs);

// Starts `fvm_tensor_item_many`, and returns a pending read without waiting for the values. It waits only for the same
// reasons as `fvm_submit`. The result holds the values as of this call, even if you then overwrite or release the
// tensors. If a tensor's last write has not finished, the values may also wait for earlier pending reads of that kind
// on the same stream.
//
// Get the values with `fvm_pending_wait`, for which `options` become the defaults. Release `*out` with
// `fvm_pending_release`.
//
// A tensor in pinned host memory on a CUDA stream gives `FVM_ERR_UNSUPPORTED`. A call in one of the VM's callbacks
// gives `FVM_ERR_WOULD_DEADLOCK`.
fvm_status fvm_tensor_item_start(struct fvm_tensor *const *tensors,
                                 const struct fvm_dtype *dtypes,
                                 size_t count,
                                 const struct fvm_read_options *options,
                                 struct fvm_pending **out);

// Reads the whole tensor into `out`, in row-major order and without converting it. `bytes` must be the size of the
// tensor. The ordering and the errors are the same as for `fvm_tensor_item`, but the tensor may have any shape.
//
// A read of more than 512 bytes that fails may have written a part of `out`. If the tensor is not contiguous, an op on
// its stream first packs it into a temporary buffer.
fvm_status fvm_tensor_read(const struct fvm_tensor *tensor,
                           size_t bytes,
                           const struct fvm_read_options *options,
                           void *out);

// Converts the value of type `from` at `src` to type `to`, and stores it in `out`. Both are in host memory, and
// neither needs to be aligned. Use it on a value that `fvm_read` has fetched, for example.
//
// If the two types are the same, the value is copied bit for bit. Conversion to an integer truncates towards zero, and
// conversion to a float rounds to the nearest value. In conversion to bool, everything but zero is true, including
// NaN.
//
// It gives `FVM_ERR_OUT_OF_RANGE` if the value does not fit in `to`, if it is NaN or infinite and `to` is an integer,
// or if it has a nonzero imaginary part and `to` is a real type. It gives `FVM_ERR_UNSUPPORTED` for an unknown type,
// and for a conversion to an 8-bit float.
fvm_status fvm_convert(struct fvm_dtype from, const void *src, struct fvm_dtype to, void *out);

// Waits until `condition(context)` returns true. It replaces a spin loop of your own, and nothing has to signal it. It
// waits as a read does, with the policy, the timeout, the cancel check and the lock hooks of `options`. The timeout
// counts from the start of the call.
//
// `condition` runs many times, on this thread, so it should be quick. It may run after `release_lock` has released
// your lock.
fvm_status fvm_wait_until(bool (*condition)(void *context), void *context, const struct fvm_read_options *options);

// Fills in the counters. Set `out->struct_size` first: fvm writes only that many bytes. Counters that the loaded
// library is too old to have are set to 0.
fvm_status fvm_counters_get(struct fvm_counters *out);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* FVM_H */
