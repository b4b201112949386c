// The one op that most tests submit, on any device, and the gates that hold it up.
// Gates take the place of sleeps: what is behind a closed gate has not happened, however busy the machine is.
#ifndef FVM_TEST_TASK_H
#define FVM_TEST_TASK_H

#include <stdatomic.h>

#include "harness.h"
#include "kernels.h"

typedef struct gate gate;

// out = a + b + plus, over contiguous U32 tensors of one size on the stream's device. Every field is optional.
typedef struct {
  const char *name;
  fvm_tensor *out, *a, *b;
  uint32_t plus;
  // Declared as read and as written, and not touched, so they may be on any device.
  fvm_tensor *reads, *writes;
  uint64_t flags;
  // Holds the callback, so that the op is not launched.
  gate *launch_gate;
  // Holds the work: on CUDA the op is launched and not finished, and on the CPU this is a launch gate.
  gate *gate;
  // Fails with this message, and leaves `out` alone.
  const char *failure;
  // Counts the callback's runs.
  atomic_int *runs;
} task;

#define TRY_RUN(stream, ...) submit_task(stream, (task){__VA_ARGS__})
#define RUN(stream, ...) CHECK_OK(TRY_RUN(stream, __VA_ARGS__))
fvm_status submit_task(fvm_stream *stream, task work);

// An op's callback that does nothing.
int32_t do_nothing(const fvm_op_call *call);

// Waits until the stream's worker has gone to sleep for lack of work. It must be the process's only worker.
void await_idle_worker(fvm_stream *owner);

// A closed gate, which is opened when the case ends.
gate *new_gate(void);
void open_gate(gate *opened);
// Opens it from another thread, most likely once the caller has started to wait. No result may depend on that.
void open_soon(gate *opened);
bool is_open(const gate *asked);
// Waits until an op's callback has come to the gate.
void await_arrival(const gate *awaited);
// Holds a CUDA stream of the current context, or for null this thread, until the gate opens.
void hold(void *native_stream, gate *holder);

// The CUDA devices that the tests use: none, the GPU, or two of the stand-in's.
int cuda_device_count(void);
// The kernels of the current context.
const gpu_kernels *current_kernels(void);

// For the fixture.
void tasks_start(void);
void open_all_gates(void);

#endif
