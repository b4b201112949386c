// Every way in which a framework can read a typed scalar, beside fvm_read and beside a pinned copy and a sync.
#include "groups.hpp"
#include "loops.hpp"

namespace {

constexpr fvm_dtype f32 = {FVM_DTYPE_FLOAT, 32, 1};

Way typed_call(DeviceScalars &scalars) {
  return {"fvm_read_scalar", &scalars, [&scalars](size_t index) {
            float value;
            check(fvm_read_scalar(cuda, scalars.stream, scalars.addresses[index], f32, f32, nullptr, &value));
            return value;
          }};
}

// A framework's own scalar and stream, which a VM has adopted.
class Adopted {
 public:
  explicit Adopted(DeviceScalars &scalars) : scalars_(scalars) {
    const fvm_stream_options options = {sizeof options, nullptr, FVM_STREAM_ADOPT, 0, scalars.stream};
    check(fvm_stream_create(vm_.get(), cuda, &options, &stream_));
    kept_ = wrap();
  }
  Adopted(const Adopted &) = delete;
  ~Adopted() {
    fvm_tensor_release(kept_);
    fvm_stream_release(stream_);
  }

  Way kept_wrap() {
    return {"item, a kept wrap", &scalars_, [this](size_t) { return item(kept_); }};
  }

  Way new_wrap() {
    return {"item, a wrap for each read", &scalars_, [this](size_t) {
              fvm_tensor *tensor = wrap();
              const float value = item(tensor);
              fvm_tensor_release(tensor);
              return value;
            }};
  }

 private:
  fvm_tensor *wrap() const {
    fvm_tensor *tensor;
    check(fvm_tensor_wrap(stream_, scalars_.addresses[0], f32, 0, nullptr, nullptr, nullptr, nullptr, &tensor));
    return tensor;
  }

  static float item(const fvm_tensor *tensor) {
    float value;
    check(fvm_tensor_item_f32(tensor, &value));
    return value;
  }

  DeviceScalars &scalars_;
  Vm vm_ = make_vm();
  fvm_stream *stream_ = nullptr;
  fvm_tensor *kept_ = nullptr;
};

struct Entry {
  Way way;
  std::optional<double> target;        // Against a pinned copy and a sync.
  std::optional<double> against_read;  // Against fvm_read, which takes about 0.75 of that.
};

Section compare(Section section, GpuWays &gpu, const std::function<Case(const Way &)> &timing,
                const std::vector<Entry> &entries) {
  section.cases = {timing(gpu.pinned)};
  add_against_first(section, timing(gpu.read));
  for (const auto &[way, target, against_read] : entries) {
    section.cases.push_back(timing(way));
    section.rows.push_back({figure::loop_ratio, way.name, gpu.pinned.name, target});
    if (against_read) section.rows.push_back({figure::loop_ratio, way.name, gpu.read.name, against_read});
  }
  return section;
}

}  // namespace

void item_group(const Runner &runner) {
  GpuWays gpu;
  Adopted adopted(gpu.plain);
  const auto host = pinned<float>(2 * DeviceScalars::spacing);
  TensorScalars host_inline(host.get(), FVM_STREAM_INLINE), host_worker(host.get() + DeviceScalars::spacing, 0);
  const Way pinned_inline = item_call(host_inline, "pinned, inline");
  const Way pinned_worker = item_call(host_worker, "pinned, worker");
  constexpr Plan plan = {15, 160, 20, settling_time};

  runner.run(compare({"GPU, a framework's item of a ready value",
                      "Before each read, a kernel writes a new value and the stream is synchronised.", plan},
                     gpu, [](const Way &way) { return ready(way); },
                     {{typed_call(gpu.plain), {}, 1.013},
                      {gpu.item_worker, {}, 1.027},
                      {gpu.item_inline, {}, 1.027},
                      {adopted.kept_wrap(), {}, 1.027},
                      {adopted.new_wrap(), {}, 1.133},
                      {pinned_worker, 0.05, {}},
                      {pinned_inline, 0.05, {}}}));
  runner.run(compare({"GPU, a tiny op and a framework's item",
                      "Launching or submitting a one-thread kernel, and reading what it wrote.", plan},
                     gpu, [](const Way &way) { return op_then_read(way); },
                     {{typed_call(gpu.plain), {}, 1.013},
                      {gpu.item_worker, 0.90, {}},
                      {gpu.item_inline, 0.85, {}},
                      {adopted.kept_wrap(), {}, 1.027},
                      {adopted.new_wrap(), {}, 1.133},
                      {pinned_worker, 0.87, {}},
                      {pinned_inline, 0.87, {}}}));
}
