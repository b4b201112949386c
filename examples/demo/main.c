// The demo solves Poisson's equation on the unit square by conjugate gradient.
//
// On a GPU it first times a plain CUDA solver (solver.c), with and without fvm. Then, on a GPU or on the CPU, it runs
// the arithmetic as ops on fvm's VM (ops.c). In each iteration the host reads one number, the residual, to decide when
// to stop.
#include <fvm.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "check.h"
#include "clock.h"
#include "gpu.h"
#include "latency.h"
#include "ops.h"
#include "solver_kernels.h"

enum { SIDE = 128, MAX_ITERATIONS = 2000, EXIT_USAGE = 2, EXIT_NO_GPU = 77 };
static const float TOLERANCE = 1e-6f;  // The solver stops when the residual's norm has shrunk by this factor.
static const double MAX_ERROR = 1e-5;  // The solution peaks at about 0.15.

// The equation is -laplace(u) = f, with u = 0 on the edges. The five-point stencil is exact for this u, so the solver's
// answer can be checked against it.
static double exact_u(double x, double y) { return x * (1 - x * x) * y * (1 - y * y); }
static double source_f(double x, double y) { return 6 * x * y * (2 - x * x - y * y); }

static const double SPACING = 1.0 / (SIDE + 1);
static double coordinate(int index) { return (index + 1) * SPACING; }

static fvm_tensor *new_tensor(fvm_stream *stream, size_t ndim) {
  const fvm_dtype f32 = {FVM_DTYPE_FLOAT, 32, 1};
  const int64_t shape[] = {SIDE, SIDE};
  fvm_tensor *tensor;
  CHECK(fvm_tensor_create(stream, f32, ndim, shape, &tensor));
  return tensor;
}

// Replaces the right-hand side in `grid` with the solution, and returns the number of iterations.
static int solve(fvm_stream *stream, float grid[SIDE][SIDE]) {
  fvm_tensor *u = new_tensor(stream, 2), *r = new_tensor(stream, 2);
  fvm_tensor *p = new_tensor(stream, 2), *Ap = new_tensor(stream, 2);
  fvm_tensor *rr = new_tensor(stream, 0), *old_rr = new_tensor(stream, 0), *pAp = new_tensor(stream, 0);

  const float zero = 0;
  CHECK(fvm_tensor_fill(u, &zero, sizeof zero));
  CHECK(fvm_tensor_write(r, grid, sizeof(float[SIDE][SIDE])));
  CHECK(fvm_tensor_copy(p, r));
  dot(stream, rr, r, r);

  float residual;  // This is the square of the residual's norm.
  CHECK(fvm_tensor_item_f32(rr, &residual));
  const float goal = residual * TOLERANCE * TOLERANCE;

  int iterations = 0;
  for (; residual > goal && iterations < MAX_ITERATIONS; ++iterations) {
    fvm_tensor *const spare = old_rr;
    old_rr = rr;
    rr = spare;

    // These only queue work. The VM orders it by the tensors that each op reads and writes.
    stencil(stream, Ap, p);
    dot(stream, pAp, p, Ap);
    add_scaled(stream, u, u, +1, old_rr, pAp, p);
    add_scaled(stream, r, r, -1, old_rr, pAp, Ap);
    dot(stream, rr, r, r);
    add_scaled(stream, p, r, +1, rr, old_rr, p);

    // This waits for the op that wrote rr, and not for the op that was submitted after it.
    CHECK(fvm_tensor_item_f32(rr, &residual));
  }
  CHECK(fvm_tensor_read(u, sizeof(float[SIDE][SIDE]), NULL, grid));

  fvm_tensor *const tensors[] = {u, r, p, Ap, rr, old_rr, pAp};
  for (size_t i = 0; i < sizeof tensors / sizeof *tensors; ++i) fvm_tensor_release(tensors[i]);
  return iterations;
}

static bool solve_and_check(fvm_stream *stream) {
  static float grid[SIDE][SIDE];
  for (int i = 0; i < SIDE; ++i) {
    for (int j = 0; j < SIDE; ++j) grid[i][j] = (float)(SPACING * SPACING * source_f(coordinate(i), coordinate(j)));
  }

  const double start = now_us();
  const int iterations = solve(stream, grid);
  printf("\nOn fvm's VM, Poisson's equation on a %d x %d grid: %d iterations of conjugate gradient in %.1f ms.\n", SIDE,
         SIDE, iterations, (now_us() - start) / 1000);

  double worst = 0;
  for (int i = 0; i < SIDE; ++i) {
    for (int j = 0; j < SIDE; ++j) {
      const double error = fabs(grid[i][j] - exact_u(coordinate(i), coordinate(j)));
      if (error > worst || isnan(error)) worst = error;
    }
  }
  const bool correct = iterations < MAX_ITERATIONS && worst <= MAX_ERROR;
  printf("Largest difference from the exact solution: %.1e (%s).\n", worst, correct ? "correct" : "WRONG");
  return correct;
}

int main(int argc, char **argv) {
  const char *const flag = argc == 2 ? argv[1] : "";
  const bool want_cpu = strcmp(flag, "--cpu") == 0, want_gpu = strcmp(flag, "--gpu") == 0;
  if (argc > 1 && !want_cpu && !want_gpu) {
    const bool help = strcmp(flag, "--help") == 0;
    fputs("usage: fvm-demo [--cpu | --gpu]\nWith neither, it takes the GPU if there is one.\n", help ? stdout : stderr);
    return help ? EXIT_SUCCESS : EXIT_USAGE;
  }

  const char *const no_gpu = want_cpu ? "--cpu was given" : gpu_open(0);
  if (no_gpu && want_gpu) {
    fprintf(stderr, "fvm-demo: no GPU: %s\n", no_gpu);
    return EXIT_NO_GPU;
  }
  if (no_gpu) {
    printf("Running on the CPU (%s).\n", no_gpu);
  } else {
    char name[128];
    GPU_CHECK(cu.DeviceGetName(name, sizeof name, 0));
    printf("Running on the GPU (%s).\n", name);
    load_solver_kernels();
    CHECK(fvm_prepare_with((fvm_device){FVM_DEVICE_CUDA, 0}, FVM_PREPARE_KERNEL_READS));
    print_solver_times();
  }

  const fvm_device device = {no_gpu ? FVM_DEVICE_CPU : FVM_DEVICE_CUDA, 0};
  fvm_vm *vm;
  fvm_stream *stream;
  CHECK(fvm_vm_create(NULL, &vm));
  CHECK(fvm_stream_create(vm, device, NULL, &stream));

  const bool correct = solve_and_check(stream);
  if (correct) {
    fvm_tensor *const scalar = new_tensor(stream, 0);
    print_latency(stream, scalar);
    fvm_tensor_release(scalar);
  }

  fvm_stream_release(stream);
  CHECK(fvm_vm_destroy(vm));
  return correct ? EXIT_SUCCESS : EXIT_FAILURE;
}
