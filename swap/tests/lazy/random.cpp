// lazy_random SEED [SYNCS]: a random CUDA program with long runs of needless syncs, which ends after that many syncs.
//
// The program has no race: before a buffer moves to another stream or to the host, it orders that move in one of the
// ways that CUDA offers. So it knows what each buffer must hold, and fails at the first wrong value. It prints a hash
// of all that it saw. Only its last part does what ends lazy syncs, except that one seed in four does so throughout.
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cinttypes>
#include <cstring>
#include <random>
#include <thread>
#include <vector>

#include "runtime.hpp"

namespace {

constexpr uint32_t kWords = 64, kBytes = kWords * 4;
using Words = std::array<uint32_t, kWords>;

// The streams, by index: the two default streams, a blocking one, and then non-blocking ones.
constexpr int kLegacy = 0, kFirstOwn = 2, kFirstNonBlocking = 3, kStreams = 6, kNoStream = -1;

enum class Kind { device, pooled, pinned, registered, managed };

struct Buffer {
  Kind kind;
  uint32_t *words;
  // All of its unfinished uses have finished once this stream's work so far has.
  int busy_on = kNoStream;
  Words expected = {};
};

class RandomProgram {
 public:
  explicit RandomProgram(unsigned seed) : seed_(seed), random_(seed) {
    for (int stream = kFirstOwn; stream < kStreams; ++stream) open(stream);
    for (int i = 0; i < 5; ++i) buffers_.push_back(new_buffer(Kind::device));
    make_a_run_of_short_syncs();
  }

  // Goes on until it has made that many syncs in all, with only such calls as let them stay lazy.
  void run_lazily(uint64_t syncs) {
    while (syncs_ < syncs) ordinary_step();
  }

  // Only the first such step ends lazy syncs, so the seeds take turns at what comes first.
  void run_with_everything(uint64_t syncs) {
    needless_syncs(1 + below(8));
    ending_step(seed_ / 4 * 3 + seed_ % 4);
    while (syncs_ < syncs) below(5) ? ordinary_step() : ending_step(random_());
  }

  void finish() {
    if (neighbour_.joinable()) neighbour_.join();
    for (Buffer &buffer : buffers_) look_at(buffer);
    printf("%" PRIu64 " syncs, %" PRIu64 " looks, hash %016" PRIx64 "\n", syncs_, looks_, hash_);
  }

 private:
  uint32_t below(size_t bound) { return random_() % bound; }
  int any_stream() { return below(kStreams); }
  Buffer &any_buffer() { return buffers_[below(buffers_.size())]; }

  void require(bool condition, const char *what) {
    if (condition) return;
    fprintf(stderr, "seed %u, after %" PRIu64 " syncs: %s\n", seed_, syncs_, what);
    _Exit(EXIT_FAILURE);
  }

  void open(int stream) {
    streams_[stream] = new_stream(stream < kFirstNonBlocking ? cudaStreamDefault : cudaStreamNonBlocking);
  }

  Buffer new_buffer(Kind kind) {
    const int stream = any_stream();
    void *memory = nullptr;
    if (kind == Kind::device) memory = allocate(Memory::device, kWords);
    if (kind == Kind::pinned) memory = allocate(Memory::pinned, kWords);
    if (kind == Kind::managed) memory = allocate(Memory::managed, kWords);
    if (kind == Kind::pooled) MUST(cudaMallocAsync(&memory, kBytes, streams_[stream]));
    if (kind == Kind::registered) {
      const size_t page = sysconf(_SC_PAGESIZE);
      MUST(cudaHostRegister(memory = aligned_alloc(page, page), page, 0));
    }
    Buffer buffer = {kind, static_cast<uint32_t *>(memory), stream};
    MUST(add(streams_[stream], buffer.words, nullptr, 0, kWords));
    return buffer;
  }

  // Ordering.

  void finished(int stream) {
    for (Buffer &buffer : buffers_) {
      if (buffer.busy_on == stream) buffer.busy_on = kNoStream;
    }
  }

  void sync(int stream) {
    ++syncs_;
    if (below(2)) {
      MUST(cudaStreamSynchronize(streams_[stream]));
      return finished(stream);
    }
    MUST(cudaDeviceSynchronize());
    for (Buffer &buffer : buffers_) buffer.busy_on = kNoStream;
  }

  void wait_for(int stream) {
    const uint32_t way = below(10);
    if (way > 1) return sync(stream);
    if (way == 0) {
      MUST(cudaEventRecord(event_, streams_[stream]));
      MUST(cudaEventSynchronize(event_));
    } else {
      cudaError_t code;
      while ((code = cudaStreamQuery(streams_[stream])) == cudaErrorNotReady) std::this_thread::yield();
      MUST(code);
    }
    finished(stream);
  }

  // Makes it safe to use the buffer on that stream, and returns its address.
  uint32_t *use(Buffer &buffer, int stream) {
    if (buffer.busy_on != kNoStream && buffer.busy_on != stream) {
      if (below(4)) {
        wait_for(buffer.busy_on);
      } else {
        MUST(cudaEventRecord(event_, streams_[buffer.busy_on]));
        MUST(cudaStreamWaitEvent(streams_[stream], event_, 0));
      }
    }
    buffer.busy_on = stream;
    return buffer.words;
  }

  // Work.

  // Keeps the stream busy for a while, so that even a fast GPU is behind the host.
  void delay(int stream, uint64_t nanoseconds) { MUST(store(streams_[stream], scratch_ + stream, 0, nanoseconds)); }

  // A kernel, a copy or a memset.
  void compute(int stream) {
    Buffer &source = any_buffer(), &target = any_buffer();
    // A wait for the target could count the source as finished, so the source is marked busy again.
    use(source, stream), use(target, stream), use(source, stream);
    if (below(4) == 0) delay(stream, below(200'000));
    const uint32_t way = below(6), addend = random_();
    if (way == 0 && target.kind <= Kind::pooled) {
      MUST(cudaMemsetAsync(target.words, addend & 0xff, kBytes, streams_[stream]));
      memset(target.expected.data(), addend & 0xff, kBytes);
    } else if (way == 1 && &source != &target) {
      MUST(cudaMemcpyAsync(target.words, source.words, kBytes, cudaMemcpyDefault, streams_[stream]));
      target.expected = source.expected;
    } else {
      enqueue_add(stream, target, source, addend);
    }
  }

  void enqueue_add(int stream, Buffer &target, const Buffer &source, uint32_t addend) {
    MUST(add(streams_[stream], target.words, source.words, addend, kWords));
    for (uint32_t i = 0; i < kWords; ++i) target.expected[i] = source.expected[i] + addend;
  }

  void needless_syncs(int count) {
    int stream = any_stream();
    Buffer &buffer = any_buffer();
    // Many programs sync twice: once in a library's call, and again to check for errors.
    const bool hops = below(4) == 0, twice = below(2);
    for (int i = 0; i < count; ++i) {
      if (hops) stream = any_stream();
      use(buffer, stream);
      if (i == count - 1) delay(stream, below(200'000));
      enqueue_add(stream, buffer, buffer, 1);
      sync(stream);
      if (twice) sync(stream);
    }
  }

  void upload(Buffer &buffer) {
    Words words;
    for (uint32_t &word : words) word = random_();
    buffer.expected = words;
    if (buffer.kind > Kind::pooled) {
      if (buffer.busy_on != kNoStream) wait_for(buffer.busy_on);
      memcpy(buffer.words, words.data(), kBytes);
    } else {
      const int stream = any_stream();
      MUST(cudaMemcpyAsync(use(buffer, stream), words.data(), kBytes, cudaMemcpyHostToDevice, streams_[stream]));
      sync(stream);
    }
  }

  // Looking.

  void look_at(Buffer &buffer) {
    Words seen = {};
    if (buffer.kind > Kind::pooled) {
      if (buffer.busy_on != kNoStream) wait_for(buffer.busy_on);
      memcpy(seen.data(), buffer.words, kBytes);
    } else if (below(2)) {
      MUST(cudaMemcpy(seen.data(), use(buffer, kLegacy), kBytes, cudaMemcpyDeviceToHost));
      finished(kLegacy);
    } else {
      const int stream = any_stream();
      MUST(cudaMemcpyAsync(seen.data(), use(buffer, stream), kBytes, cudaMemcpyDefault, streams_[stream]));
      sync(stream);
    }
    require(seen == buffer.expected, "a buffer has the wrong values");
    ++looks_;
    for (const uint32_t word : seen) hash_ = hash_ * 31 + word;
  }

  void query_behind_a_sync() {
    const int stream = any_stream();
    compute(stream);
    MUST(cudaEventRecord(event_, streams_[stream]));
    sync(stream);
    require((below(2) ? cudaEventQuery(event_) : cudaStreamQuery(streams_[stream])) == cudaSuccess,
            "a query behind a sync says that work is left");
  }

  void time_a_kernel() {
    const int stream = any_stream();
    const auto start = std::chrono::steady_clock::now();
    delay(stream, 300'000);
    sync(stream);
    require(std::chrono::steady_clock::now() - start > std::chrono::microseconds(270), "a timer missed a kernel");
  }

  // Things that come and go.

  void replace(Buffer &buffer) {
    if (buffer.kind == Kind::pooled) {
      const int stream = any_stream();
      MUST(cudaFreeAsync(use(buffer, stream), streams_[stream]));
    } else if (buffer.kind == Kind::device) {
      if (buffer.busy_on != kNoStream) wait_for(buffer.busy_on);
      MUST(cudaFree(buffer.words));
    } else {
      return;
    }
    buffer = new_buffer(below(2) ? Kind::device : Kind::pooled);
  }

  void replace_stream() {
    const int stream = kFirstOwn + below(kStreams - kFirstOwn);
    sync(stream);
    MUST(cudaStreamDestroy(streams_[stream]));
    open(stream);
  }

  // In a long program the runs of needless syncs grow longer too.
  void ordinary_step() {
    const uint32_t choice = below(32);
    if (choice < 2) return needless_syncs(20 + below(200 + std::min<uint64_t>(syncs_ / 1000, 2000)));
    if (choice < 8) return needless_syncs(1 + below(4));
    if (choice < 19) return compute(any_stream());
    if (choice < 25) return look_at(any_buffer());
    if (choice < 27) return upload(any_buffer());
    if (choice < 29) return query_behind_a_sync();
    if (choice < 30) return time_a_kernel();
    if (choice < 31) return replace(any_buffer());
    replace_stream();
  }

  // What ends lazy syncs.

  void add_host_buffer(Kind kind) {
    if (buffers_.size() > 12) return;
    buffers_.push_back(new_buffer(kind));
    const int stream = any_stream();
    use(buffers_.back(), stream);
    delay(stream, 200'000);
    enqueue_add(stream, buffers_.back(), buffers_.back(), random_());
    look_at(buffers_.back());
  }

  void call_host_function(bool in_a_graph) {
    const int stream = any_stream(), recorder = kFirstNonBlocking;
    bool called = false;
    const auto call_on = [&](int stream) {
      MUST(cudaLaunchHostFunc(streams_[stream], [](void *called) { *static_cast<bool *>(called) = true; }, &called));
    };
    cudaGraphExec_t graph = nullptr;
    if (in_a_graph) {
      // A device sync on any thread would break the capture, but the neighbour makes none.
      Buffer &buffer = any_buffer();
      use(buffer, stream);
      graph = capture(streams_[recorder], [&] { enqueue_add(recorder, buffer, buffer, 3), call_on(recorder); });
    }
    delay(stream, 200'000);
    graph ? MUST(cudaGraphLaunch(graph, streams_[stream])) : call_on(stream);
    sync(stream);
    require(called, "a host function had not run after a sync");
    if (graph) MUST(cudaGraphExecDestroy(graph));
  }

  // Another thread copies a buffer, and then works on its copy while this thread goes on.
  void hand_to_a_thread() {
    if (neighbour_.joinable()) neighbour_.join();
    Buffer &buffer = any_buffer();
    if (buffer.busy_on != kNoStream) wait_for(buffer.busy_on);
    std::thread([&] {
      MUST(add(neighbours_stream_, neighbours_words_, buffer.words, 0, kWords));
      MUST(cudaStreamSynchronize(neighbours_stream_));
    }).join();
    neighbour_ = std::thread([this, expected = buffer.expected]() mutable {
      for (int i = 0; i < 50; ++i) {
        MUST(add(neighbours_stream_, neighbours_words_, neighbours_words_, 1, kWords));
        MUST(cudaStreamSynchronize(neighbours_stream_));
      }
      for (uint32_t &word : expected) word += 50;
      Words seen;
      MUST(cudaMemcpyAsync(seen.data(), neighbours_words_, kBytes, cudaMemcpyDeviceToHost, neighbours_stream_));
      MUST(cudaStreamSynchronize(neighbours_stream_));
      require(seen == expected, "another thread saw the wrong values");
    });
  }

  void ending_step(uint32_t choice) {
    switch (choice % 6) {
      case 0:
        return add_host_buffer(Kind::pinned);
      case 1:
        return add_host_buffer(Kind::managed);
      case 2:
        return add_host_buffer(Kind::registered);
      case 3:
        return call_host_function(false);
      case 4:
        return call_host_function(true);
      default:
        return hand_to_a_thread();
    }
  }

  const unsigned seed_;
  std::mt19937 random_;
  cudaStream_t streams_[kStreams] = {nullptr, cudaStreamPerThread};
  const cudaEvent_t event_ = new_event();
  uint32_t *const scratch_ = allocate(Memory::device, kStreams);
  std::vector<Buffer> buffers_;
  uint64_t syncs_ = 0, looks_ = 0, hash_ = 0;

  std::thread neighbour_;
  const cudaStream_t neighbours_stream_ = new_stream(cudaStreamNonBlocking);
  uint32_t *const neighbours_words_ = allocate(Memory::device, kWords);
};

long peak_kibibytes() {
  rusage usage;
  getrusage(RUSAGE_SELF, &usage);
  return usage.ru_maxrss;
}

}  // namespace

int main(int argc, char **argv) {
  if (argc < 2) return fputs("usage: lazy_random SEED [SYNCS]\n", stderr), EXIT_FAILURE;
  const unsigned seed = atoi(argv[1]);
  const uint64_t syncs = argc > 2 ? atof(argv[2]) : 2000, last_part = 400;

  RandomProgram program(seed);
  if (seed % 4 != 3) {
    program.run_lazily(syncs / 2);
    const long half_way = peak_kibibytes();
    program.run_lazily(syncs - std::min(syncs, last_part));
    if (const long growth = peak_kibibytes() - half_way; growth > 32 << 10) {
      return fprintf(stderr, "the process grew by %ld KiB in its second half\n", growth), EXIT_FAILURE;
    }
  }
  program.run_with_everything(syncs);
  program.finish();
}
