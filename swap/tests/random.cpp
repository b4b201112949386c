// random SEED: a seeded program of launches, copies and syncs, which knows nothing of fvm. It prints every value, code
// and last error, and has no race, so same.sh can compare runs with the swap and without. An odd seed ends in a fault.
#include <algorithm>
#include <cstring>
#include <iterator>
#include <random>
#include <string>
#include <thread>
#include <vector>

#include "device.hpp"
#ifdef HAVE_CUBLAS
#include <cublas_v2.h>
#endif

namespace {

constexpr unsigned kThreads = 3, kLanes = 4, kSteps = 300;
constexpr size_t kWords = 1024, kTableShare = kTableWords / (kThreads * kLanes);
constexpr cudaMemcpyKind kDown = cudaMemcpyDeviceToHost;

#ifdef CUDA_API_PER_THREAD_DEFAULT_STREAM
constexpr bool kNullIsLegacy = false;
#else
constexpr bool kNullIsLegacy = true;
#endif

// A stream, with memory that no other stream touches.
struct Lane {
  cudaStream_t stream;
  bool precedes_null;  // A copy on the null stream waits for this one.
  uint32_t *device, *pinned, *managed, *table;
  size_t table_offset;
};

class Program {
 public:
  std::string trace;

  Program(unsigned seed, unsigned thread) : random_(seed * kThreads + thread) {
    const cudaStream_t streams[kLanes] = {nullptr, cudaStreamPerThread, new_stream(cudaStreamDefault),
                                          new_stream(cudaStreamNonBlocking)};
    const bool precedes_null[kLanes] = {true, true, kNullIsLegacy, false};
    for (unsigned i = 0; i < kLanes; ++i) {
      const size_t offset = (thread * kLanes + i) * kTableShare;
      const Lane lane = {streams[i],
                         precedes_null[i],
                         allocate(Memory::device, kWords),
                         allocate(Memory::pinned, kWords),
                         allocate(Memory::managed, kWords),
                         table_address() + offset,
                         offset * 4};
      std::fill_n(lane.pinned, kWords, 0);
      for (uint32_t *memory : {lane.device, lane.managed}) add(lane, memory, nullptr, kWords);
      add(lane, lane.table, nullptr, kTableShare);
      lanes_.push_back(lane);
    }
    MUST(cudaEventCreate(&event_));
#ifdef HAVE_CUBLAS
    if (cublasCreate(&blas_)) abort();
#endif
  }

  // `alone` admits the steps whose outcome other threads would change.
  void run(bool alone) {
    using Step = void (Program::*)(const Lane &);
    constexpr Step steps[] = {
        &Program::write,       &Program::write,      &Program::upload,      &Program::read,         &Program::read,
        &Program::read_async,  &Program::read_later, &Program::read_symbol, &Program::read_unusual, &Program::signal,
        &Program::synchronize, &Program::misuse,     &Program::reduce,      &Program::read_freed,   &Program::capture};
    for (unsigned i = 0; i < kSteps; ++i) {
      std::fill_n(pageable_, kWords, 0x5eedf00d);
      const Step step = steps[below(std::size(steps) - (alone ? 0 : 2))];
      (this->*step)(lanes_[below(kLanes)]);
    }
    for (const Lane &lane : lanes_) note("end", cudaStreamSynchronize(lane.stream));
  }

  void fault_the_device() {
    const Lane &lane = lanes_[0];
    MUST(store(lane.stream, lane.device, 1, 3'000'000));
    MUST(cudaStreamSynchronize(lane.stream));
    MUST(launch(KERNEL(fault), 1, lane.stream));
    if (below(2)) note("sync of a fault", cudaStreamSynchronize(lane.stream));
    for (int i = 0; i < 3; ++i) note("copy after a fault", cudaMemcpy(pageable_, lane.device, 4, kDown));
    note("async copy after a fault", cudaMemcpyAsync(pageable_, lane.device, 4, kDown, lanes_[3].stream));
    note("symbol after a fault", cudaMemcpyFromSymbol(pageable_, kTable, 4, 0, kDown));
    note("sync after a fault", cudaStreamSynchronize(lanes_[3].stream));
  }

  const uint32_t *some_device_memory() const { return lanes_[0].device; }

 private:
  uint32_t below(size_t limit) { return random_() % limit; }

  size_t some_size() {
    constexpr size_t sizes[] = {0, 1, 2, 3, 4, 4, 4, 8, 8, 24, 100, 511, 512, 513, 3000};
    return sizes[below(std::size(sizes))];
  }
  char *somewhere_in(uint32_t *words) { return reinterpret_cast<char *>(words) + (below(2) ? 0 : below(17)); }
  cudaMemcpyKind some_kind() { return below(4) ? kDown : static_cast<cudaMemcpyKind>(cudaMemcpyDefault); }

  // The hash covers a whole buffer, so it also sees a write beside the target.
  void note(const char *what, cudaError_t code, const uint32_t *words = nullptr) {
    uint32_t hash = 0;
    for (size_t i = 0; words && i < kWords; ++i) hash = hash * 16777619 + words[i];
    const cudaError_t last = below(3) ? cudaPeekAtLastError() : cudaGetLastError();
    trace += std::string(what) + ": code " + std::to_string(code) + ", last error " + std::to_string(last) +
             ", values " + std::to_string(hash) + "\n";
  }

  void add(const Lane &lane, uint32_t *sum, const uint32_t *term, uint32_t count) {
    const uint32_t *none = nullptr;
    MUST(launch(KERNEL(add_words), count, lane.stream, sum, term, none, static_cast<uint32_t>(random_()), count));
  }

  void order_before_null(const Lane &lane) {
    if (!lane.precedes_null) note("sync", cudaStreamSynchronize(lane.stream));
  }

  void write(const Lane &lane) {
    const uint64_t delay_ns = below(25) ? below(3) * 20'000 : 4'000'000;
    uint32_t *target = lane.device + below(3);
    MUST(store(lane.stream, target, random_(), delay_ns));
    if (below(2)) add(lane, lane.device, lane.device, kWords);
  }

  void upload(const Lane &lane) {
    std::generate_n(pageable_, 64, std::ref(random_));
    note("upload", cudaMemcpyAsync(lane.device, pageable_, 1 + below(256), cudaMemcpyHostToDevice, lane.stream));
  }

  void read(const Lane &lane) {
    write(lane);
    order_before_null(lane);
    uint32_t *target = below(3) ? pageable_ : lane.pinned;
    char *dst = somewhere_in(target), *src = somewhere_in(lane.device);
    const size_t bytes = some_size();
    note("copy", cudaMemcpy(dst, src, bytes, some_kind()), target);
  }

  void read_async(const Lane &lane) {
    write(lane);
    char *dst = somewhere_in(pageable_), *src = somewhere_in(lane.device);
    const size_t bytes = some_size();
    note("pageable copy", cudaMemcpyAsync(dst, src, bytes, some_kind(), lane.stream), pageable_);
  }

  void read_later(const Lane &lane) {
    note("pinned copy", cudaMemcpyAsync(lane.pinned, lane.device, some_size(), kDown, lane.stream));
    write(lane);
    MUST(store(lane.stream, lane.pinned + kWords - 1, random_(), 20'000));
    note("its sync", cudaStreamSynchronize(lane.stream), lane.pinned);
  }

  void read_symbol(const Lane &lane) {
    add(lane, lane.table, lane.table, kTableShare);
    const size_t bytes = 1 + below(kTableShare * 4 - 8), offset = lane.table_offset + below(8);
    if (below(2)) {
      note("async symbol", cudaMemcpyFromSymbolAsync(pageable_, kTable, bytes, offset, kDown, lane.stream), pageable_);
    } else {
      order_before_null(lane);
      note("symbol", cudaMemcpyFromSymbol(pageable_, kTable, bytes, offset, some_kind()), pageable_);
    }
  }

  void read_unusual(const Lane &lane) {
    add(lane, lane.managed, lane.managed, 8);
    order_before_null(lane);
    note("from managed", cudaMemcpy(pageable_, lane.managed, 32, some_kind()), pageable_);
    note("to managed", cudaMemcpy(lane.managed, lane.device, 8, cudaMemcpyDefault));
    note("its sync", cudaStreamSynchronize(nullptr));
    note("from pinned", cudaMemcpy(pageable_, lane.pinned, 8, cudaMemcpyDefault), pageable_);
  }

  // cuBLAS waits for its result inside the library. Without it, this step is a copy like the one that it makes.
  void reduce(const Lane &lane) {
    write(lane);
#ifdef HAVE_CUBLAS
    const float *values = reinterpret_cast<const float *>(lane.device);
    const int count = 1 + below(kWords);
    cublasSetStream(blas_, lane.stream);
    const cublasStatus_t status = below(2) ? cublasIsamax(blas_, count, values, 1, reinterpret_cast<int *>(pageable_))
                                           : cublasSasum(blas_, 1, values, 1, reinterpret_cast<float *>(pageable_));
    note("cuBLAS", static_cast<cudaError_t>(status), pageable_);
#else
    MUST(cudaMemcpyAsync(pageable_, lane.device, 4, kDown, lane.stream));
    MUST(cudaEventRecord(event_, lane.stream));
    note("result", cudaStreamSynchronize(lane.stream), pageable_);
#endif
  }

  // A copy is a barrier for what kernels wrote to host memory.
  void signal(const Lane &lane) {
    MUST(store(lane.stream, lane.pinned + kWords - 2, random_(), 30'000));
    note("barrier", cudaMemcpyAsync(pageable_, lane.device, 4, kDown, lane.stream), lane.pinned);
  }

  void synchronize(const Lane &lane) {
    MUST(store(lane.stream, lane.pinned + kWords - 3, random_(), below(6) ? 0 : 3'000'000));
    if (below(3)) return note("sync", cudaStreamSynchronize(lane.stream), lane.pinned);
    MUST(cudaEventRecord(event_, lane.stream));
    note("event sync", cudaEventSynchronize(event_), lane.pinned);
  }

  void misuse(const Lane &lane) {
    const void *wild = reinterpret_cast<void *>(0x1000);
    switch (below(8)) {
      case 0:
        return note("null source", cudaMemcpy(pageable_, nullptr, 4, kDown), pageable_);
      case 1:
        return note("null target", cudaMemcpyAsync(nullptr, lane.device, 4, kDown, lane.stream));
      case 2:
        return note("wild source", cudaMemcpyAsync(pageable_, wild, 4, kDown, lane.stream), pageable_);
      case 3:
        return note("overrun", cudaMemcpy(pageable_, lane.device + kWords - 1, 64, kDown));
      case 4:
        return note("bad kind", cudaMemcpy(pageable_, lane.device, 4, static_cast<cudaMemcpyKind>(7)), pageable_);
      case 5:
        return note("bad symbol", cudaMemcpyFromSymbol(pageable_, wild, 4, 0, kDown), pageable_);
      case 6:
        return note("symbol overrun", cudaMemcpyFromSymbol(pageable_, kTable, 8, kTableWords * 4 - 4, kDown));
      default:
        return note("nothing", cudaMemcpy(nullptr, nullptr, 0, kDown));
    }
  }

  void read_freed(const Lane &) {
    uint32_t *freed = allocate(Memory::device, 1);
    MUST(cudaFree(freed));
    note("freed source", cudaMemcpy(pageable_, freed, 4, kDown));
  }

  void capture(const Lane &lane) {
    const Lane &capturing = lanes_[2 + below(2)];
    note("device sync", cudaDeviceSynchronize());
    note("begin capture", cudaStreamBeginCapture(capturing.stream, static_cast<cudaStreamCaptureMode>(below(3))));
    const uint32_t choice = below(3);
    if (choice == 0) note("copy in a capture", cudaMemcpy(pageable_, lane.device, 4, kDown), pageable_);
    if (choice == 1)
      note("async in a capture", cudaMemcpyAsync(pageable_, lane.device, 4, kDown, lane.stream), pageable_);
    if (choice == 2) note("sync in a capture", cudaStreamSynchronize(lane.stream));
    cudaGraph_t graph;
    note("end capture", cudaStreamEndCapture(capturing.stream, &graph));
  }

  std::mt19937 random_;
  std::vector<Lane> lanes_;
  cudaEvent_t event_;
#ifdef HAVE_CUBLAS
  cublasHandle_t blas_;
#endif
  uint32_t pageable_[kWords];
};

const uint32_t *left_on_the_device;

void read_at_exit() {
  uint32_t word;
  for (int i = 0; left_on_the_device && i < 2; ++i)
    printf("at exit: code %d\n", cudaMemcpy(&word, left_on_the_device, 4, kDown));
}

}  // namespace

int main(int argc, char **argv) {
  atexit(read_at_exit);
  int devices = 0;
  if (cudaGetDeviceCount(&devices) != cudaSuccess || devices == 0) return 77;
  const unsigned seed = argc > 1 ? atoi(argv[1]) : 0;

  // Reads can use a kernel only until a second thread has launched one.
  Program first(seed + 1000, 0);
  first.run(true);
  fputs(first.trace.c_str(), stdout);

  std::string traces[kThreads];
  std::vector<std::thread> threads;
  for (unsigned i = 0; i < kThreads; ++i) {
    threads.emplace_back([&, i] {
      Program program(seed, i);
      program.run(false);
      traces[i] = program.trace;
    });
  }
  for (std::thread &thread : threads) thread.join();
  for (const std::string &trace : traces) fputs(trace.c_str(), stdout);

  MUST(cudaDeviceReset());
  Program program(~seed, 0);
  program.run(true);
  if (seed % 2) program.fault_the_device();
  fputs(program.trace.c_str(), stdout);
  left_on_the_device = program.some_device_memory();
}
