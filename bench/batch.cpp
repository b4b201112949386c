// Many values with one wait, first by a copy for each and then with FVM_PREPARE_KERNEL_BATCHES.
#include <stdexcept>

#include "groups.hpp"
#include "ways.hpp"

namespace {

constexpr size_t largest = 64;

// Times `read_all(outs)` on `count` new values.
template <typename ReadAll>
Case batch(
    std::string name, Scalars &scalars, size_t count, ReadAll read_all, const std::function<void()> &prelude = [] {}) {
  return {std::move(name), [&scalars, count, read_all, prelude] {
            float values[largest];
            void *outs[largest];
            for (size_t i = 0; i < count; ++i) outs[i] = &values[i];
            scalars.renew(count);
            prelude();
            const double time = timed([&] { check(read_all(outs)); });
            for (size_t i = 0; i < count; ++i) scalars.expect(i, values[i]);
            return time;
          }};
}

Case copies_and_one_sync(DeviceScalars &scalars, size_t count) {
  return batch(std::to_string(count) + " copies + one sync", scalars, count,
               [&scalars, count, buffer = pinned<float>(count)](void *const *outs) {
                 for (size_t i = 0; i < count; ++i)
                   GPU_CHECK(cu.MemcpyDtoHAsync(buffer.get() + i, scalars.addresses[i], sizeof(float), scalars.stream));
                 GPU_CHECK(cu.StreamSynchronize(scalars.stream));
                 for (size_t i = 0; i < count; ++i) *static_cast<float *>(outs[i]) = buffer.get()[i];
                 return FVM_OK;
               });
}

Case item_many(std::string name, TensorScalars &scalars, size_t count) {
  return batch(std::move(name), scalars, count, [&scalars, count](void *const *outs) {
    return fvm_tensor_item_many(scalars.tensors.data(), nullptr, count, nullptr, outs);
  });
}

Section batches(GpuWays &gpu, DeviceScalars &pooled, bool kernels_allowed) {
  Section section = {kernels_allowed ? "GPU, batches with kernels allowed" : "GPU, batches by default",
                     "Ready values, against a pinned copy for each and one sync. Each is in an allocation of its own, "
                     "except that pooled ones are 512 bytes apart in one, as PyTorch's are.",
                     {10, 25, 3}};
  for (const size_t count : {size_t{1}, size_t{2}, size_t{3}, size_t{4}, size_t{8}, largest}) {
    const std::string number = std::to_string(count);
    const Case usual = copies_and_one_sync(gpu.plain, count);
    section.cases.push_back(usual);
    std::vector<Case> ways = {read_many("fvm_read_many of " + number, gpu.plain, count),
                              item_many("item_many of " + number, gpu.on_worker, count)};
    if (count == largest) ways.push_back(read_many("fvm_read_many of " + number + ", pooled", pooled, count));
    for (const Case &ours : ways) {
      section.cases.push_back(ours);
      section.rows.push_back({figure::ratio, ours.name, usual.name});
    }
  }
  return section;
}

uint64_t batches_gathered() {
  fvm_counters counters = {};
  counters.struct_size = sizeof counters;
  check(fvm_counters_get(&counters));
  return counters.reads_gathered;
}

}  // namespace

Case read_many(std::string name, DeviceScalars &scalars, size_t count, const std::function<void()> &prelude) {
  std::vector<fvm_source> sources;
  for (size_t i = 0; i < count; ++i) sources.push_back({scalars.addresses[i], sizeof(float)});
  const auto read_all = [&scalars, sources](void *const *outs) {
    return fvm_read_many(cuda, scalars.stream, sources.data(), sources.size(), nullptr, outs);
  };
  return batch(std::move(name), scalars, count, read_all, prelude);
}

// Allowing kernels cannot be undone, so no group that allows them may run before this one.
void batch_group(const Runner &runner) {
  GpuWays gpu(largest);
  DeviceScalars pooled(largest, largest);
  runner.run(batches(gpu, pooled, false));
  if (batches_gathered() != 0) throw std::logic_error("batches were gathered before kernels were allowed");
  check(fvm_prepare_with(cuda, FVM_PREPARE_KERNEL_BATCHES));
  runner.run(batches(gpu, pooled, true));
  if (batches_gathered() == 0) throw std::logic_error("no batch was gathered after kernels were allowed");
}
