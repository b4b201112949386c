// An op is a callback and the tensors that it uses. On a GPU the callback launches a kernel; on the CPU
// it does the work itself. A result other than 0 fails the op, and the next read of its output says so.
#include "ops.h"

#include "check.h"
#include "gpu.h"
#include "solver_kernels.h"

static bool on_gpu(const fvm_op_call *call) { return call->writes[0]->device.type == FVM_DEVICE_CUDA; }

// Every op here has one output, and its first input is a grid.
static int grid_side(const fvm_op_call *call) { return (int)call->reads[0]->shape[0]; }

static void submit(fvm_stream *stream, fvm_tensor *out, fvm_op op) {
  op.struct_size = sizeof op;
  op.writes = &out;
  op.write_count = 1;
  CHECK(fvm_submit(stream, &op));
}

static int32_t run_stencil(const fvm_op_call *call) {
  float *out = call->writes[0]->data;
  const float *in = call->reads[0]->data;
  int side = grid_side(call);
  if (on_gpu(call))
    return gpu_launch(solver_kernels.stencil, side, side, call->native_stream, (void *[]){&out, &in, &side});

  for (int row = 0, i = 0; row < side; ++row) {
    for (int column = 0; column < side; ++column, ++i) {
      const float up = row > 0 ? in[i - side] : 0, down = row < side - 1 ? in[i + side] : 0;
      const float left = column > 0 ? in[i - 1] : 0, right = column < side - 1 ? in[i + 1] : 0;
      out[i] = (in[i] - up) + (in[i] - down) + (in[i] - left) + (in[i] - right);
    }
  }
  return 0;
}

void stencil(fvm_stream *stream, fvm_tensor *out, fvm_tensor *in) {
  submit(stream, out, (fvm_op){.name = "stencil", .run = run_stencil, .reads = &in, .read_count = 1});
}

static int32_t run_dot(const fvm_op_call *call) {
  float *out = call->writes[0]->data;
  const float *a = call->reads[0]->data, *b = call->reads[1]->data;
  int count = grid_side(call) * grid_side(call);
  if (on_gpu(call)) {
    return gpu_launch(solver_kernels.dot, DOT_BLOCKS, DOT_THREADS, call->native_stream,
                      (void *[]){&out, &a, &b, &count});
  }

  double sum = 0;
  for (int i = 0; i < count; ++i) sum += a[i] * b[i];
  *out = (float)sum;
  return 0;
}

void dot(fvm_stream *stream, fvm_tensor *out, fvm_tensor *a, fvm_tensor *b) {
  fvm_tensor *const reads[] = {a, b};
  submit(stream, out, (fvm_op){.name = "dot", .run = run_dot, .reads = reads, .read_count = 2});
}

static int32_t run_add_scaled(const fvm_op_call *call) {
  float *out = call->writes[0]->data, *sign = call->args;
  const float *a = call->reads[0]->data, *b = call->reads[1]->data;
  const float *numerator = call->reads[2]->data, *denominator = call->reads[3]->data;
  const int side = grid_side(call);
  if (on_gpu(call)) {
    void *arguments[] = {&out, &a, sign, &numerator, &denominator, &b};
    return gpu_launch(solver_kernels.add_scaled, side, side, call->native_stream, arguments);
  }

  const float scale = *sign * *numerator / *denominator;
  for (int i = 0; i < side * side; ++i) out[i] = a[i] + scale * b[i];
  return 0;
}

void add_scaled(fvm_stream *stream, fvm_tensor *out, fvm_tensor *a, float sign, fvm_tensor *numerator,
                fvm_tensor *denominator, fvm_tensor *b) {
  fvm_tensor *const reads[] = {a, b, numerator, denominator};
  submit(stream, out,
         (fvm_op){.name = "add_scaled",
                  .run = run_add_scaled,
                  .reads = reads,
                  .read_count = 4,
                  .args = &sign,
                  .args_size = sizeof sign});
}
