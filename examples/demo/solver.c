// A plain CUDA solver. The function `dot` is the only place where it matters how a result gets to the host.
#include "solver.h"

#include "check.h"
#include "clock.h"
#include "gpu.h"
#include "solver_kernels.h"

const char *const fetch_way_names[] = {"pinned copy + sync", "result in pinned memory + sync", "fvm_read",
                                       "fvm_receive"};

struct solver {
  int side;
  CUstream stream;
  void *u, *r, *p, *Ap, *result, *pinned;
  float first_residual;
  void *left, *right;  // These are the operands of the dot product that is under way.
};

static int32_t launch_dot(void *dst, void *stream, void *context) {
  solver *self = context;
  void *arguments[] = {&dst, &self->left, &self->right, &(int){self->side * self->side}};
  return gpu_launch(solver_kernels.dot, DOT_BLOCKS, DOT_THREADS, stream, arguments);
}

static float dot(solver *self, fetch_way way, void *left, void *right) {
  const fvm_device gpu = {FVM_DEVICE_CUDA, FVM_DEVICE_ID_CURRENT};
  float value;
  self->left = left, self->right = right;
  if (way == BY_FVM_RECEIVE) {
    CHECK(fvm_receive(gpu, self->stream, sizeof value, FVM_RECEIVE_WRITTEN_ONCE, launch_dot, self, NULL, &value));
    return value;
  }
  GPU_CHECK(launch_dot(way == BY_PINNED_RESULT_AND_SYNC ? self->pinned : self->result, self->stream, self));
  if (way == BY_FVM_READ) {
    CHECK(fvm_read(gpu, self->stream, self->result, sizeof value, &value));
    return value;
  }
  if (way == BY_COPY_AND_SYNC) GPU_CHECK(cu.MemcpyDtoHAsync(self->pinned, self->result, sizeof value, self->stream));
  GPU_CHECK(cu.StreamSynchronize(self->stream));
  return *(float *)self->pinned;
}

// out = a + factor * b
static void add_multiple(solver *self, void *out, void *a, float factor, void *b) {
  void *arguments[] = {&out, &a, &factor, &b};
  GPU_CHECK(gpu_launch(solver_kernels.add_multiple, self->side, self->side, self->stream, arguments));
}

static void fill(solver *self, void *grid, uint32_t bits) {
  GPU_CHECK(cu.MemsetD32Async(grid, bits, (size_t)self->side * self->side, self->stream));
}

double solver_time(solver *self, fetch_way way, int iterations) {
  const uint32_t one = 0x3f800000;
  fill(self, self->u, 0), fill(self, self->r, one), fill(self, self->p, one);
  float residual = dot(self, way, self->r, self->r);

  const double start = now_us();
  for (int i = 0; i < iterations; ++i) {
    void *arguments[] = {&self->Ap, &self->p, &self->side};
    GPU_CHECK(gpu_launch(solver_kernels.stencil, self->side, self->side, self->stream, arguments));
    const float step = residual / dot(self, way, self->p, self->Ap), previous = residual;
    add_multiple(self, self->u, self->u, step, self->p);
    add_multiple(self, self->r, self->r, -step, self->Ap);
    residual = dot(self, way, self->r, self->r);
    add_multiple(self, self->p, self->r, residual / previous, self->p);
  }
  GPU_CHECK(cu.StreamSynchronize(self->stream));
  const double elapsed = now_us() - start;

  if (self->first_residual == 0) self->first_residual = residual;
  if (!(residual > 0 && residual == self->first_residual)) {
    fprintf(stderr, "by %s the residual is %.9g, not %.9g\n", fetch_way_names[way], residual, self->first_residual);
    exit(EXIT_FAILURE);
  }
  return elapsed / iterations;
}

solver *solver_create(int side) {
  solver *self = calloc(1, sizeof *self);
  if (!self) abort();
  self->side = side;
  load_solver_kernels();
  GPU_CHECK(cu.StreamCreate(&self->stream, CU_STREAM_NON_BLOCKING));
  void **grids[] = {&self->u, &self->r, &self->p, &self->Ap};
  for (size_t i = 0; i < sizeof grids / sizeof *grids; ++i)
    GPU_CHECK(cu.MemAlloc(grids[i], sizeof(float) * side * side));
  GPU_CHECK(cu.MemAlloc(&self->result, sizeof(float)));
  GPU_CHECK(cu.MemHostAlloc(&self->pinned, sizeof(float), CU_MEMHOSTALLOC_DEVICEMAP));
  return self;
}

void solver_destroy(solver *self) {
  void *allocations[] = {self->u, self->r, self->p, self->Ap, self->result};
  for (size_t i = 0; i < sizeof allocations / sizeof *allocations; ++i) GPU_CHECK(cu.MemFree(allocations[i]));
  GPU_CHECK(cu.MemFreeHost(self->pinned));
  GPU_CHECK(cu.StreamDestroy(self->stream));
  free(self);
}
