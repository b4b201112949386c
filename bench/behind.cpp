// Reads once kernel reads are allowed: behind running work, and where a kernel would be the wrong choice.
#include <random>

#include "groups.hpp"
#include "loops.hpp"
#include "solver.h"

namespace {

// Its kernel writes the result to the host itself.
class ProducedScalar : public Scalars {
 public:
  explicit ProducedScalar(CUstream stream) : Scalars(1), stream_(stream) {}
  void finish() override {}

  Way received(std::string name, uint64_t flags) {
    return {std::move(name), this, [=](size_t) {
              float value;
              check(fvm_receive(cuda, stream_, sizeof value, flags, launch, this, nullptr, &value));
              return value;
            }};
  }

  Way into_pinned() {
    return {"result in pinned memory + sync", this, [this, result = pinned<float>()](size_t) {
              GPU_CHECK(launch(result.get(), stream_, this));
              GPU_CHECK(cu.StreamSynchronize(stream_));
              return *result;
            }};
  }

 private:
  void store(size_t, uint32_t, double duration) override { duration_ = duration; }

  static int32_t launch(void *dst, void *stream, void *context) {
    const auto *self = static_cast<ProducedScalar *>(context);
    return launch_store_word(&kernels(), static_cast<CUstream>(stream), dst, self->expected_[0], self->duration_);
  }

  CUstream stream_;
  double duration_ = 0;
};

void behind_kernels(const Runner &runner, GpuWays &gpu, const char *name, const Lengths &lengths, bool has_targets) {
  ProducedScalar produced(gpu.plain.stream);
  const auto beyond = [&](const Way &way) { return loop(way, lengths, runner.quick ? 2 : 200, true); };
  Section section = {
      std::string("GPU, a read behind ") + name,
      "The time of a loop of 200 kernels and their reads, less the kernels' lengths, for each iteration.",
      {9, 1, 0},
      {beyond(gpu.pinned)}};
  const std::pair<Way, std::optional<double>> ways[] = {
      {pageable_sync(gpu.plain), {}},
      {produced.into_pinned(), {}},
      {read_call(gpu.plain, by_copies), {}},
      {gpu.read, 0.58},
      {gpu.item_inline, 0.58},
      {gpu.item_worker, 0.64},
      {produced.received("fvm_receive", 0), {}},
      {produced.received("fvm_receive, written once", FVM_RECEIVE_WRITTEN_ONCE), 0.55}};
  for (const auto &[way, target] : ways) add_against_first(section, beyond(way), has_targets ? target : std::nullopt);
  runner.run(section);
}

void ready_and_busy(const Runner &runner, GpuWays &gpu) {
  const auto busy_with_chance = [](double chance) -> Lengths {
    return [random = std::mt19937(2), is_busy = std::bernoulli_distribution(chance),
            length = at_random(10 * us, 100 * us)]() mutable { return is_busy(random) ? length() : ready_by_then; };
  };
  const std::pair<const char *, Lengths> mixes[] = {
      {"in turn",
       [turn = 0, length = at_random(10 * us, 100 * us)]() mutable { return turn++ % 2 ? length() : ready_by_then; }},
      {"at random, half of them busy", busy_with_chance(0.5)},
      {"at random, a tenth of them busy", busy_with_chance(0.1)}};
  for (const auto &[name, lengths] : mixes) {
    const int count = runner.quick ? 4 : 300;
    Section section = {std::string("GPU, ready and busy reads ") + name,
                       "The time for each of 300 reads. A busy one is behind 10 to 100 us, which the time leaves out.",
                       {9, 1, 0},
                       {loop(read_call(gpu.plain, by_copies), lengths, count, true)}};
    add_against_first(section, loop(gpu.read, lengths, count, true), 1);
    add_against_first(section, loop(gpu.pinned, lengths, count, true));
    runner.run(section);
  }
}

Section ready_after_busy(GpuWays &gpu) {
  const auto after_busy = [](const Way &way) {
    return Case{way.name, [busy = loop(way, in_turn(30 * us, 50 * us), 8), quick = repeated(ready(way), 10)] {
                  busy.trial(), quick.trial();
                  return quick.trial();
                }};
  };
  Section section = {"GPU, a ready value, ten reads after busy ones",
                     "Eight reads behind kernels and ten of ready values, and then the mean of the next ten.",
                     {9, 15, 1},
                     {after_busy(gpu.pinned)}};
  for (const Way &way : {gpu.read, gpu.item_inline}) add_against_first(section, after_busy(way), 0.76);
  return section;
}

// Has `enqueue` put work on the other stream, and lets that work start.
std::function<void()> disturbing(const DeviceScalars &other, std::function<CUresult()> enqueue) {
  return [&other, enqueue] {
    GPU_CHECK(cu.StreamSynchronize(other.stream));
    GPU_CHECK(enqueue());
    spin_for(100 * us);
  };
}

// Each runs on a new thread, so that one's history does not steer the other.
void beside_other_streams(const Runner &runner, GpuWays &gpu, size_t batch) {
  const size_t bytes = runner.quick ? 1 << 20 : 128 << 20;
  DeviceScalars other(1, bytes / DeviceScalars::spacing + 1);
  const auto fill = disturbing(other, [&, value = 0u, length = static_cast<uint64_t>(5 * ms)]() mutable {
    void *arguments[] = {other.addresses.data(), &value, &length};
    return gpu_launch(kernels().store_word, blocks_to_fill_device(), 1024, other.stream, arguments);
  });
  const Case many = read_many("fvm_read_many of " + std::to_string(batch), gpu.plain, batch, fill);
  on_a_new_thread([&] {
    runner.run(
        {"GPU, ready values while another stream fills the device",
         "Another stream runs a kernel of 5 ms on every multiprocessor. The first two trials do not count.",
         {1, 20, 2},
         {ready(gpu.pinned, 1, fill), ready(gpu.read, 1, fill), many},
         {{figure::worst, gpu.read.name, gpu.read.name, 2 * ms}, {figure::worst, many.name, many.name, 2 * ms}}});
  });

  const auto download = disturbing(other, [&, target = pinned<char>(bytes)] {
    return cu.MemcpyDtoHAsync(target.get(), other.addresses[0], bytes, other.stream);
  });
  on_a_new_thread([&] {
    runner.run(
        {"GPU, a ready value beside another stream's 128 MiB download",
         "The first nine trials do not count.",
         {1, 40, 9},
         {ready(gpu.pinned, 1, download), ready(gpu.read, 1, download)},
         {{figure::mean, gpu.pinned.name, gpu.pinned.name}, {figure::mean, gpu.read.name, gpu.read.name, 100 * us}}});
  });
  other.finish();
}

void whole_solver(const Runner &runner, int side) {
  const std::shared_ptr<solver> whole(solver_create(side), solver_destroy);
  const auto by = [&](fetch_way way) {
    return Case{fetch_way_names[way], [=] { return solver_time(whole.get(), way, 200) * us; }};
  };
  Section section = {"GPU, conjugate gradient on a grid of " + std::to_string(side) + " by " + std::to_string(side),
                     "The time for each of 200 iterations of six kernels, with two dot products on the host.",
                     {11, 1, 0},
                     {by(BY_COPY_AND_SYNC)}};
  add_against_first(section, by(BY_PINNED_RESULT_AND_SYNC));
  add_against_first(section, by(BY_FVM_READ), side == 256 ? std::optional(0.74) : std::nullopt);
  add_against_first(section, by(BY_FVM_RECEIVE), side == 256 ? std::optional(0.70) : std::nullopt);
  runner.run(section);
}

}  // namespace

void solver_group(const Runner &runner) {
  check(fvm_prepare_with(cuda, FVM_PREPARE_KERNEL_READS));
  for (const int side : {256, 1024}) whole_solver(runner, side);
}

void behind_group(const Runner &runner) {
  constexpr size_t batch = 8;
  check(fvm_prepare_with(cuda, FVM_PREPARE_KERNEL_READS));
  GpuWays gpu(batch);
  behind_kernels(runner, gpu, "10 to 100 us", at_random(10 * us, 100 * us), true);
  behind_kernels(runner, gpu, "a tiny kernel", in_turn(0, 0), false);
  ready_and_busy(runner, gpu);
  runner.run(ready_after_busy(gpu));
  beside_other_streams(runner, gpu, batch);
}
