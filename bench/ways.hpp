// The ways to read a scalar, fvm's and the usual ones, and the situations in which they are timed.
#pragma once

#include "scalars.hpp"
#include "section.hpp"

struct Way {
  std::string name;
  Scalars *scalars;
  std::function<float(size_t index)> read;

  void read_and_check(size_t index) const { scalars->expect(index, read(index)); }
};

// Fetches a float into a pinned word, records an event, and polls the word.
class BarePoll {
 public:
  BarePoll();
  float copy(CUstream stream, const void *address) const;

 private:
  std::shared_ptr<uint32_t> slot_;
  std::shared_ptr<CUevent_st> event_;
};

Way pinned_sync(DeviceScalars &scalars);     // PyTorch's and OneFlow's.
Way pageable_sync(DeviceScalars &scalars);   // CuPy's and Thrust's.
Way blocking_event(DeviceScalars &scalars);  // A pinned copy, and a sleep in the driver until its event.
Way bare_poll(DeviceScalars &scalars);  // fvm's copy, event and poll, with no check of context, capture or pointer.

// fvm_read and fvm_tensor_item_f32. `kind` tells streams apart in the name.
Way read_call(DeviceScalars &scalars);
Way item_call(TensorScalars &scalars, const std::string &kind);

// The same, with a route, a policy or a transport in place of the default.
struct Setting {
  const char *name;
  uint32_t route, policy, transport = 0;
};
constexpr Setting sync_route = {"sync route", FVM_ROUTE_SYNC, 0}, spinning = {"spinning", 0, FVM_WAIT_SPIN};
constexpr Setting by_copies = {"copies only", 0, 0, FVM_TRANSPORT_COPY};
Way read_call(DeviceScalars &scalars, Setting setting);
Way item_call(TensorScalars &scalars, const std::string &kind, Setting setting);

// fvm's three ways to read from a GPU, with default settings, and the usual one.
struct GpuWays {
  explicit GpuWays(size_t count = 1)
      : plain(count), on_inline(cuda, count, FVM_STREAM_INLINE, vm), on_worker(cuda, count, 0, vm) {}

  const Vm vm = make_vm();
  DeviceScalars plain;
  TensorScalars on_inline, on_worker;
  Way pinned = pinned_sync(plain), read = read_call(plain);
  Way item_inline = item_call(on_inline, "inline"), item_worker = item_call(on_worker, "worker");
  std::vector<Way> ours = {read, item_inline, item_worker};
};

// Reading `count` values one after another, once their writes have finished and `prelude` has run.
Case ready(const Way &way, size_t count = 1, const std::function<void()> &prelude = [] {});

// The same with one fvm_read_many.
Case read_many(std::string name, DeviceScalars &scalars, size_t count, const std::function<void()> &prelude = [] {});

// Queueing an op and reading its result, less the time that the op is told to take.
Case op_then_read(const Way &way, double length = 0);

// The same case, with a pause before each trial that is long enough for a worker to fall asleep.
Case after_idling(Case busy);

// The same case, with its time divided among `count` items.
Case per_item(Case whole, size_t count);

// The mean of `count` trials of the same case.
Case repeated(Case once, int count);

Case named(std::string name, Case subject);

std::shared_ptr<CUevent_st> make_event(unsigned flags = 0);

// With this thread's context, but none of the history that fvm keeps for each thread.
void on_a_new_thread(const std::function<void()> &body);

template <typename T>
std::shared_ptr<T> pinned(size_t count = 1) {
  void *memory;
  GPU_CHECK(cu.MemHostAlloc(&memory, count * sizeof(T), 0));
  return {static_cast<T *>(memory), cu.MemFreeHost};
}
