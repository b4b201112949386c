// One value from a GPU: ready, and behind a tiny kernel.
#include "groups.hpp"
#include "ways.hpp"

static Section value_ready(GpuWays &gpu) {
  Section section = {"GPU, value ready",
                     "Before each read, a kernel writes a new value and the stream is synchronised.", steady};
  const Way pageable = pageable_sync(gpu.plain), bare = bare_poll(gpu.plain);
  for (const Way &way : {pageable, gpu.pinned, bare}) section.cases.push_back(ready(way));
  for (const Way &way : gpu.ours) {
    section.cases.push_back(ready(way));
    section.rows.push_back({figure::ratio, way.name, gpu.pinned.name, 0.76});
    section.rows.push_back({figure::ratio, way.name, pageable.name, 0.60});
    section.rows.push_back({figure::excess, way.name, bare.name, 0.3 * us});
    section.rows.push_back({figure::p99_ratio, way.name, gpu.pinned.name, 1});
  }
  for (const Way &way : {read_call(gpu.plain, sync_route), item_call(gpu.on_worker, "worker", sync_route)}) {
    section.cases.push_back(ready(way));
    section.rows.push_back({figure::ratio, way.name, gpu.pinned.name});
  }
  return section;
}

static Section one_after_another(GpuWays &gpu, size_t count) {
  Section section = {"GPU, ready values one after another",
                     "The time for each of " + std::to_string(count) + " reads in a row, all of new values.",
                     {20, 20, 2}};
  for (const Way &way : {gpu.pinned, bare_poll(gpu.plain)}) section.cases.push_back(per_item(ready(way, count), count));
  for (const Way &way : gpu.ours) {
    section.cases.push_back(per_item(ready(way, count), count));
    section.rows.push_back({figure::ratio, way.name, gpu.pinned.name});
  }
  return section;
}

static Section tiny_kernel(GpuWays &gpu) {
  const Way bare = bare_poll(gpu.plain), synced = read_call(gpu.plain, sync_route);
  return {"GPU, tiny kernel then read",
          "Launching or submitting a one-thread kernel, and reading what it wrote.",
          steady,
          {op_then_read(pageable_sync(gpu.plain)), op_then_read(gpu.pinned), op_then_read(bare), op_then_read(gpu.read),
           op_then_read(gpu.item_inline), op_then_read(gpu.item_worker), op_then_read(synced)},
          {{figure::ratio, gpu.read.name, gpu.pinned.name, 0.85},
           {figure::ratio, gpu.item_inline.name, gpu.pinned.name, 0.85},
           {figure::ratio, gpu.item_worker.name, gpu.pinned.name, 0.90},
           {figure::ratio, synced.name, gpu.pinned.name}}};
}

static Section in_short_spells(GpuWays &gpu) {
  Section section = tiny_kernel(gpu);
  section.title += ", in short spells";
  section.method = "The same without the 25 ms of warm-up, so the worker is awake for only 2 ms at a time.";
  section.plan.warm_up_time = 0;
  for (Row &row : section.rows) row.target.reset();
  return section;
}

void read_group(const Runner &runner) {
  constexpr size_t in_a_row = 16;
  GpuWays gpu(in_a_row);
  runner.run(value_ready(gpu));
  runner.run(one_after_another(gpu, in_a_row));
  runner.run(tiny_kernel(gpu));
  runner.run(in_short_spells(gpu));
}
