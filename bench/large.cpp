// Reads of more than a slot, into pinned memory and into pageable.
#include <algorithm>
#include <cstring>

#include "groups.hpp"
#include "loops.hpp"

namespace {

// A tiny kernel gives the first word a new value before each read.
template <typename Read>
Case downloading(std::string name, DeviceScalars &scalars, size_t bytes, char *out, Read read) {
  const int count = std::clamp<size_t>((8 << 20) / bytes, 1, 60);
  return {std::move(name), [=, &scalars] {
            return timed([&] {
                     for (int i = 0; i < count; ++i) {
                       float first;
                       scalars.write(0);
                       read();
                       std::memcpy(&first, out, sizeof first);
                       scalars.expect(0, first);
                     }
                   }) /
                   count;
          }};
}

std::string size_name(size_t bytes) {
  if (bytes % 1024) return std::to_string(bytes) + " bytes";
  return bytes >> 20 ? std::to_string(bytes >> 20) + " MiB" : std::to_string(bytes >> 10) + " KiB";
}

Section sizes(const Runner &runner, DeviceScalars &scalars, const std::string &kind, char *out) {
  Section section = {"GPU, large reads into " + kind + " memory",
                     "The time for each iteration of a loop of a tiny kernel and a read, against the same copy and a "
                     "sync. 'With a deadline' has a timeout of a minute.",
                     {5, 1, 1}};
  const std::pair<const char *, int64_t> timeouts[] = {
      {"", 0}, {" with a deadline", 60 * second}, {" with no timeout", FVM_DURATION_FOREVER}};
  for (const size_t bytes : {513, 4 << 10, 16 << 10, 64 << 10, 256 << 10, 1 << 20, 4 << 20, 32 << 20, 256 << 20}) {
    if (runner.quick && bytes > 4 << 20) continue;
    const std::string stock = size_name(bytes) + ", copy + sync";
    section.cases.push_back(downloading(stock, scalars, bytes, out, [=, &scalars] {
      GPU_CHECK(cu.MemcpyDtoHAsync(out, scalars.addresses[0], bytes, scalars.stream));
      GPU_CHECK(cu.StreamSynchronize(scalars.stream));
    }));
    for (const auto &[remark, timeout] : timeouts) {
      fvm_read_options options = {};
      options.struct_size = sizeof options;
      options.timeout_ns = timeout;
      const std::string ours = size_name(bytes) + ", fvm_read" + remark;
      section.cases.push_back(downloading(ours, scalars, bytes, out, [=, &scalars] {
        check(fvm_read_with(cuda, scalars.stream, scalars.addresses[0], bytes, &options, out));
      }));
      section.rows.push_back({figure::loop_ratio, ours, stock, timeout ? std::nullopt : std::optional(1.05)});
    }
  }
  return section;
}

}  // namespace

void large_group(const Runner &runner) {
  const size_t largest = runner.quick ? 4 << 20 : 256 << 20;
  DeviceScalars scalars(1, largest / DeviceScalars::spacing + 1);
  std::vector<char> pageable(largest);
  const std::shared_ptr<char> locked = pinned<char>(largest);
  runner.run(sizes(runner, scalars, "pinned", locked.get()));
  runner.run(sizes(runner, scalars, "pageable", pageable.data()));
}
