// What a fragment in the docs may use without declaring it. See snippets.py.
#include <fvm.h>
#include <fvm_loader.h>
#include <stdio.h>
#include <stdlib.h>
#ifdef __cplusplus
#include <fvm.hpp>
#include <iostream>
#endif

typedef struct CUstream_st *cudaStream_t;
typedef enum { cudaSuccess } cudaError_t;
enum cudaMemcpyKind { cudaMemcpyHostToDevice = 1, cudaMemcpyDeviceToHost = 2 };
cudaError_t cudaMemcpyAsync(void *dst, const void *src, size_t bytes, enum cudaMemcpyKind kind, cudaStream_t stream);
cudaError_t cudaMemsetAsync(void *dst, int byte, size_t bytes, cudaStream_t stream);
cudaError_t cudaStreamSynchronize(cudaStream_t stream);
void fail(const char *message);

#ifdef __cplusplus
namespace cub {
struct DeviceReduce {
  static cudaError_t Sum(void *scratch, size_t &bytes, const float *in, float *out, int count, cudaStream_t stream);
};
struct DeviceSelect {
  static cudaError_t Flagged(void *scratch, size_t &bytes, const float *in, const bool *flags, float *out,
                             int *selected, int count, cudaStream_t stream);
};
}  // namespace cub
#endif
typedef struct cublasContext *cublasHandle_t;
enum cublasPointerMode { CUBLAS_POINTER_MODE_HOST, CUBLAS_POINTER_MODE_DEVICE };
int cublasSetPointerMode(cublasHandle_t blas, enum cublasPointerMode mode);
int cublasSdot(cublasHandle_t blas, int count, const float *x, int x_stride, const float *y, int y_stride,
               float *result);

extern cublasHandle_t blas;
extern void *scratch;
extern size_t scratch_bytes;
extern float *d_x, *d_y;
extern bool *d_keep;
extern int count;
extern void *data;
extern fvm_dtype dtype;
extern fvm_device device;
extern cudaStream_t stream;
extern fvm_vm *vm;
extern fvm_stream *queue;
extern fvm_tensor *tensor;
extern float *device_pointer, *d_loss, *d_residual;
extern float value, tolerance;
extern int step;
