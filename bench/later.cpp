// Waiting for less: starting a read for later, and reading ahead of the queue.
#include "groups.hpp"
#include "ways.hpp"

namespace {

// Times `start(&pending)` alone.
template <typename Start>
Case starting(std::string name, Scalars &scalars, Start start) {
  return {std::move(name), [&scalars, start] {
            scalars.renew();
            fvm_pending *pending;
            const double time = timed([&] { check(start(&pending)); });

            float value;
            void *const outs[] = {&value};
            const fvm_status status = fvm_pending_wait(pending, nullptr, outs);
            fvm_pending_release(pending);
            check(status);
            scalars.expect(0, value);
            return time;
          }};
}

Case read_start(DeviceScalars &scalars) {
  return starting("fvm_read_start", scalars, [&scalars](fvm_pending **pending) {
    const fvm_source source = {scalars.addresses[0], sizeof(float)};
    return fvm_read_start(cuda, scalars.stream, &source, 1, nullptr, pending);
  });
}

Case item_start(TensorScalars &scalars, const std::string &kind) {
  return starting("item_start, " + kind, scalars, [&scalars](fvm_pending **pending) {
    return fvm_tensor_item_start(scalars.tensors.data(), nullptr, 1, nullptr, pending);
  });
}

// The value is ready by the clock alone: a synchronise between the two kernels would tell the VM so.
Case before_long_kernel(const Way &way, const std::function<void()> &between = [] {}) {
  return {way.name, [=] {
            way.scalars->write(0);
            between();
            way.scalars->write(1, 1 * ms);
            way.scalars->flush();
            spin_for(20 * us);
            const double time = timed([&] { way.read_and_check(0); });
            way.scalars->finish();
            return time;
          }};
}

// What a program can do by hand: an event behind the value's kernel, and a copy on a second stream that waits for it.
Case by_side_stream(DeviceScalars &scalars, const DeviceScalars &side) {
  const std::shared_ptr<CUevent_st> event = make_event();
  const Way way = {"event + side stream", &scalars, [&, event, buffer = pinned<float>()](size_t index) {
                     GPU_CHECK(cu.StreamWaitEvent(side.stream, event.get(), 0));
                     GPU_CHECK(cu.MemcpyDtoHAsync(buffer.get(), scalars.addresses[index], sizeof(float), side.stream));
                     GPU_CHECK(cu.StreamSynchronize(side.stream));
                     return *buffer;
                   }};
  return before_long_kernel(way, [&scalars, event] { GPU_CHECK(cu.EventRecord(event.get(), scalars.stream)); });
}

}  // namespace

void later_group(const Runner &runner) {
  check(fvm_prepare_with(cuda, FVM_PREPARE_KERNEL_BATCHES));
  GpuWays gpu(2);
  const DeviceScalars side;

  Section start = {"GPU, starting a read for later",
                   "The caller's time to start reading a ready value, against a whole read.",
                   {20, 100, 20},
                   {ready(gpu.pinned)}};
  for (const Case &ours :
       {read_start(gpu.plain), item_start(gpu.on_inline, "inline"), item_start(gpu.on_worker, "worker")}) {
    start.cases.push_back(ours);
    start.rows.push_back({figure::ratio, ours.name, gpu.pinned.name, 0.55});
  }
  runner.run(start);

  Section ahead = {"GPU, a ready value with a 1 ms kernel behind it",
                   "The read starts 20 us after both kernels are launched. fvm_read always waits for its whole stream.",
                   {5, 30, 2},
                   {before_long_kernel(gpu.pinned), by_side_stream(gpu.plain, side)}};
  for (const Way &way : {gpu.item_inline, gpu.item_worker}) {
    ahead.cases.push_back(before_long_kernel(way));
    ahead.rows.push_back({figure::ratio, way.name, gpu.pinned.name, 0.02});
    ahead.rows.push_back({figure::ratio, way.name, ahead.cases[1].name});
  }
  runner.run(ahead);
}
