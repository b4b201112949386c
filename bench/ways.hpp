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
  float publish(CUstream stream, const void *address) const;  // By a kernel, in place of the copy.

 private:
  float poll(CUstream stream) const;

  std::shared_ptr<uint32_t> slot_;
  std::shared_ptr<CUevent_st> event_;
};

Way pinned_sync(DeviceScalars &scalars);    // PyTorch's and OneFlow's.
Way pageable_sync(DeviceScalars &scalars);  // CuPy's and Thrust's.
Way bare_poll(DeviceScalars &scalars);      // fvm's copy, event and poll, with no check of context, capture or pointer.

// fvm_read and fvm_tensor_item_f32. `kind` tells streams apart in the name.
Way read_call(DeviceScalars &scalars);
Way item_call(TensorScalars &scalars, const std::string &kind);

// The same, with a route or a policy in place of the default.
struct Setting {
  const char *name;
  uint32_t route, policy;
};
constexpr Setting sync_route = {"sync route", FVM_ROUTE_SYNC, 0}, spinning = {"spinning", 0, FVM_WAIT_SPIN};
Way read_call(DeviceScalars &scalars, Setting setting);
Way item_call(TensorScalars &scalars, const std::string &kind, Setting setting);

// fvm's three ways to read from a GPU, with default settings, and the usual one.
struct GpuWays {
  explicit GpuWays(size_t count = 1, const Vm &vm = make_vm())
      : plain(count), on_inline(cuda, count, FVM_STREAM_INLINE, vm), on_worker(cuda, count, 0, vm) {}

  DeviceScalars plain;
  TensorScalars on_inline, on_worker;
  Way pinned = pinned_sync(plain), read = read_call(plain);
  Way item_inline = item_call(on_inline, "inline"), item_worker = item_call(on_worker, "worker");
  std::vector<Way> ours = {read, item_inline, item_worker};
};

// Reading `count` values one after another, once their writes have finished.
Case ready(const Way &way, size_t count = 1);

// Queueing an op and reading its result, less the time that the op is told to take.
Case op_then_read(const Way &way, double length = 0);

// The same case, with a pause before each trial that is long enough for a worker to fall asleep.
Case after_idling(Case busy);

// The same case, with its time divided among `count` items.
Case per_item(Case whole, size_t count);

Case named(std::string name, Case subject);

template <typename T>
std::shared_ptr<T> pinned() {
  void *memory;
  GPU_CHECK(cu.MemHostAlloc(&memory, sizeof(T), 0));
  return {static_cast<T *>(memory), cu.MemFreeHost};
}
