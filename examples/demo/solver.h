// Conjugate gradient as CUDA programs usually have it: kernels on one stream, and the step sizes on the host.
#ifndef FVM_DEMO_SOLVER_H
#define FVM_DEMO_SOLVER_H

#ifdef __cplusplus
extern "C" {
#endif

// How a dot product gets to the host.
typedef enum { BY_COPY_AND_SYNC, BY_PINNED_RESULT_AND_SYNC, BY_FVM_READ, BY_FVM_RECEIVE, FETCH_WAYS } fetch_way;
extern const char *const fetch_way_names[FETCH_WAYS];

typedef struct solver solver;

// For a square grid with sides of at most 1024, in the current context.
solver *solver_create(int side);
void solver_destroy(solver *self);

// Runs from the start, and returns the microseconds that an iteration took. Every run must have as many iterations.
// It ends the process unless the last residual is, bit for bit, that of the first run.
double solver_time(solver *self, fetch_way way, int iterations);

#ifdef __cplusplus
}
#endif
#endif
