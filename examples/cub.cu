// Gets two results of CUB to the host with fvm::receive: a sum, in place of thrust::reduce, and the number of items
// that a compaction kept, in place of thrust::copy_if.
//
// FVM_RECEIVE_WRITTEN_ONCE is correct only if the result is written exactly once, and CUB does not promise that. The
// sum of CUB 3.0 is written once, which this program tests by checking every value. With another version of CUB, run
// this program again or leave the flag out. A compaction must not have the flag, because it first writes a count of 0.
#include <thrust/copy.h>
#include <thrust/device_vector.h>
#include <thrust/reduce.h>
#include <thrust/sequence.h>

#include <cub/device/device_reduce.cuh>
#include <cub/device/device_select.cuh>
#include <fvm.hpp>

#include "compare.cuh"

static cudaStream_t stream;
static void *scratch;
static size_t scratch_bytes = 1 << 20;

static void compare_sums(int count) {
  const thrust::device_vector<float> terms(count, 0.5f);
  thrust::device_vector<float> result(1);
  float *pinned;
  check(cudaMallocHost(&pinned, sizeof *pinned));
  check(cudaDeviceSynchronize());

  auto sum = [&](float *dst) {
    return cub::DeviceReduce::Sum(scratch, scratch_bytes, terms.data().get(), dst, count, stream);
  };
  auto by_thrust = [&] { return thrust::reduce(thrust::cuda::par.on(stream), terms.begin(), terms.end()); };
  auto into_pinned = [&] { return check(sum(pinned)), check(cudaStreamSynchronize(stream)), *pinned; };
  auto by_read = [&] { return check(sum(result.data().get())), fvm::read(result.data(), stream); };
  auto received = [&] { return fvm::receive<float>(stream, sum); };
  auto received_once = [&] { return fvm::receive<float>(stream, sum, FVM_RECEIVE_WRITTEN_ONCE); };
  compare(("The sum of " + std::to_string(count) + " floats").c_str(), count / 2,
          {{"thrust::reduce", by_thrust},
           {"CUB into pinned memory, and a sync", into_pinned},
           {"CUB, and fvm::read", by_read},
           {"fvm::receive", received},
           {"fvm::receive, written once", received_once}});
  check(cudaFreeHost(pinned));
}

struct IsOdd {
  __host__ __device__ bool operator()(int number) const { return number % 2; }
};

static void compare_compactions(int count) {
  thrust::device_vector<int> numbers(count), kept(count);
  thrust::sequence(numbers.begin(), numbers.end());

  auto compact = [&](int *dst) {
    return cub::DeviceSelect::If(scratch, scratch_bytes, numbers.data().get(), kept.data().get(), dst, count, IsOdd(),
                                 stream);
  };
  auto by_thrust = [&] {
    return thrust::copy_if(thrust::cuda::par.on(stream), numbers.begin(), numbers.end(), kept.begin(), IsOdd()) -
           kept.begin();
  };
  compare(("The count of a compaction of " + std::to_string(count) + " ints").c_str(), count / 2,
          {{"thrust::copy_if", by_thrust}, {"fvm::receive", [&] { return fvm::receive<int>(stream, compact); }}});
  if (fvm::read_array(kept.data(), 3, stream) != std::vector{1, 3, 5})
    throw std::runtime_error("wrong items were kept");
}

int main() {
  skip_without_gpu();
  check(cudaStreamCreate(&stream));
  check(cudaMalloc(&scratch, scratch_bytes));
  // This lets fvm read with a kernel. That is safe here, because no kernel of this program waits for the host.
  fvm::prepare_with(FVM_PREPARE_KERNEL_READS);
  std::printf("CUB %d.%d\n", CUB_MAJOR_VERSION, CUB_MINOR_VERSION);
  for (int count : {1 << 12, 1 << 20}) compare_sums(count), compare_compactions(count);
}
