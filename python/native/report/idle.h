// The kernel with which the experiment gives a stream a backlog. At most one is under way in the process.
// It calls the driver itself, so PyTorch's allocator, generators and last error never notice.
#ifndef FVM_PYTHON_IDLE_H
#define FVM_PYTHON_IDLE_H

#include <stdbool.h>
#include <stdint.h>

// The device of this thread's context, or -1.
int32_t idle_current_device(void);

// Whether this is the first call for the device. That caller then calls idle_load, which waits for the whole device
// and needs no GIL.
bool idle_claim_load(int32_t device);
void idle_load(int32_t device, const char *ptx);

bool idle_stream_is_empty(int32_t device, void *stream);

// Fails if the kernel is not loaded, the stream is capturing, or the previous one has not been collected.
bool idle_launch(int32_t device, void *stream, int64_t nanoseconds);

// These end the kernel early, the first two only if it holds up that stream or device. They need no GIL.
void idle_stop_on_stream(int32_t device, void *stream);
void idle_stop_on_device(int32_t device);
void idle_stop(void);

// How much shorter the kernel was than asked. It gives that once, when the kernel has ended, and else 0.
int64_t idle_collect(void);

#endif
