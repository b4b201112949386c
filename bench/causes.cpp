// Where a read's time goes: the bare poll, with one of fvm's circumstances added at a time.
#include "groups.hpp"
#include "ways.hpp"

namespace {

// What fvm_read asks the driver before its copy, with nothing of fvm's around it.
Way bare_with_checks(DeviceScalars &scalars) {
  return {"bare, with fvm_read's five checks", &scalars, [&scalars, bare = BarePoll()](size_t index) {
            CUcontext context;
            unsigned long long id;
            int answer;
            GPU_CHECK(cu.CtxGetCurrent(&context));
            GPU_CHECK(cu.StreamGetCtx(scalars.stream, &context));
            GPU_CHECK(cu.CtxGetId(context, &id));
            GPU_CHECK(cu.StreamIsCapturing(scalars.stream, &answer));
            GPU_CHECK(cu.PointerGetAttribute(&answer, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, scalars.addresses[index]));
            return bare.copy(scalars.stream, scalars.addresses[index]);
          }};
}

CUstream native(const TensorScalars &scalars) {
  void *stream;
  check(fvm_stream_native(scalars.stream, &stream));
  return static_cast<CUstream>(stream);
}

Way bare_of_tensor(std::string name, TensorScalars &scalars, CUstream stream) {
  const void *address = fvm_tensor_describe(scalars.tensors[0])->data;
  return {std::move(name), &scalars, [=, bare = BarePoll()](size_t) { return bare.copy(stream, address); }};
}

Section where_the_time_goes(GpuWays &gpu) {
  const Way bare = bare_poll(gpu.plain), checked = bare_with_checks(gpu.plain);
  const Way on_inline = bare_of_tensor("bare, on an inline stream", gpu.on_inline, native(gpu.on_inline));
  const Way behind = bare_of_tensor("bare, on a worker's stream", gpu.on_worker, native(gpu.on_worker));
  const Way beside = bare_of_tensor("bare, beside a worker's stream", gpu.on_worker, gpu.plain.stream);
  Section section = {"GPU, where a ready read's time goes",
                     "A bare case runs no code of fvm's while it is timed.",
                     steady,
                     {ready(bare)}};
  const std::pair<Way, Way> steps[] = {
      {checked, bare},     {gpu.read, checked}, {on_inline, bare},        {gpu.item_inline, on_inline},
      {behind, on_inline}, {beside, on_inline}, {gpu.item_worker, beside}};
  for (const auto &[way, baseline] : steps) {
    section.cases.push_back(ready(way));
    section.rows.push_back({figure::excess, way.name, baseline.name});
  }
  return section;
}

}  // namespace

void causes_group(const Runner &runner) {
  GpuWays gpu;
  runner.run(where_the_time_goes(gpu));
}
