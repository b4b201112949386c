// Conjugate gradient as CUDA programs usually write it, with kernels on one stream and the step sizes on the host.
#ifndef FVM_DEMO_SOLVER_H
#define FVM_DEMO_SOLVER_H

#ifdef __cplusplus
extern "C" {
#endif

// How a dot product gets to the host.
typedef enum { BY_COPY_AND_SYNC, BY_PINNED_RESULT_AND_SYNC, BY_FVM_READ, BY_FVM_RECEIVE, FETCH_WAYS } fetch_way;
extern const char *const fetch_way_names[FETCH_WAYS];

typedef struct solver solver;

// Creates a solver in the current CUDA context, for a square grid with sides of at most 1024.
solver *solver_create(int side);
void solver_destroy(solver *self);

// Runs the solver from the start, and returns the time of one iteration in microseconds. It ends the process unless the
// final residual is the same, bit for bit, as in the first run. So every run must have the same number of iterations.
double solver_time(solver *self, fetch_way way, int iterations);

#ifdef __cplusplus
}
#endif
#endif
