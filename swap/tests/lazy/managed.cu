// A program with a __managed__ variable. It never allocates memory that the host can see, but has some from the start.
#include "runtime.hpp"

__managed__ uint32_t answer;

__global__ void answer_slowly(uint32_t value) {
  for (const unsigned long long start = now_ns(); now_ns() - start < 1'000'000;) {
  }
  answer = value;
}

int main() {
  uint32_t *const counter = allocate(Memory::device, 1);
  for (uint32_t round = 1; round <= 20; ++round) {
    for (int i = 0; i < 200; ++i) {
      MUST(add(nullptr, counter, counter, 1));
      MUST(cudaDeviceSynchronize());
    }
    answer_slowly<<<1, 1>>>(round);
    MUST(cudaDeviceSynchronize());
    printf("%u\n", answer);
  }
}
