// Every baseline sets up its buffer and event once, and calls the driver directly.
#include "ways.hpp"

#include <cstring>
#include <future>

static float copy_and_sync(const DeviceScalars &scalars, size_t index, float *target) {
  GPU_CHECK(cu.MemcpyDtoHAsync(target, scalars.addresses[index], sizeof(float), scalars.stream));
  GPU_CHECK(cu.StreamSynchronize(scalars.stream));
  return *target;
}

Way pinned_sync(DeviceScalars &scalars) {
  return {"pinned copy + sync", &scalars,
          [&scalars, buffer = pinned<float>()](size_t index) { return copy_and_sync(scalars, index, buffer.get()); }};
}

Way pageable_sync(DeviceScalars &scalars) {
  return {"pageable copy + sync", &scalars, [&scalars](size_t index) {
            float value;
            return copy_and_sync(scalars, index, &value);
          }};
}

static bool has_zero_byte(uint32_t word) { return ((word - 0x01010101) & ~word & 0x80808080) != 0; }

std::shared_ptr<CUevent_st> make_event(unsigned flags) {
  CUevent created;
  GPU_CHECK(cu.EventCreate(&created, CU_EVENT_DISABLE_TIMING | flags));
  return {created, cu.EventDestroy};
}

Way blocking_event(DeviceScalars &scalars) {
  return {"pinned copy + blocking event", &scalars,
          [&scalars, buffer = pinned<float>(), event = make_event(CU_EVENT_BLOCKING_SYNC)](size_t index) {
            GPU_CHECK(cu.MemcpyDtoHAsync(buffer.get(), scalars.addresses[index], sizeof(float), scalars.stream));
            GPU_CHECK(cu.EventRecord(event.get(), scalars.stream));
            GPU_CHECK(cu.EventSynchronize(event.get()));
            return *buffer;
          }};
}

BarePoll::BarePoll() : slot_(pinned<uint32_t>()), event_(make_event()) {}

float BarePoll::copy(CUstream stream, const void *address) const {
  __atomic_store_n(slot_.get(), 0, __ATOMIC_RELAXED);
  GPU_CHECK(cu.MemcpyDtoHAsync(slot_.get(), address, sizeof(float), stream));
  GPU_CHECK(cu.EventRecord(event_.get(), stream));
  const uint32_t *slot = slot_.get();
  // The bound is far beyond a read's time. It is for a driver that holds work back until asked.
  uint32_t bits = 0;
  for (int polls = 0; bits == 0 && polls < 1'000'000; ++polls) bits = __atomic_load_n(slot, __ATOMIC_ACQUIRE);
  if (has_zero_byte(bits)) {
    GPU_CHECK(cu.EventSynchronize(event_.get()));
    bits = __atomic_load_n(slot, __ATOMIC_RELAXED);
  }
  float value;
  std::memcpy(&value, &bits, sizeof value);
  return value;
}

Way bare_poll(DeviceScalars &scalars) {
  return {"bare copy + event + poll", &scalars,
          [&scalars, bare = BarePoll()](size_t index) { return bare.copy(scalars.stream, scalars.addresses[index]); }};
}

Way read_call(DeviceScalars &scalars) {
  return {"fvm_read", &scalars, [&scalars](size_t index) {
            float value;
            check(fvm_read(cuda, scalars.stream, scalars.addresses[index], sizeof value, &value));
            return value;
          }};
}

Way item_call(TensorScalars &scalars, const std::string &kind) {
  return {"item, " + kind, &scalars, [&scalars](size_t index) {
            float value;
            check(fvm_tensor_item_f32(scalars.tensors[index], &value));
            return value;
          }};
}

static fvm_read_options options_of(Setting setting) {
  fvm_read_options options = {};
  options.struct_size = sizeof options;
  options.route = setting.route;
  options.policy = setting.policy;
  options.transport = setting.transport;
  return options;
}

Way read_call(DeviceScalars &scalars, Setting setting) {
  return {std::string("fvm_read, ") + setting.name, &scalars, [&scalars, options = options_of(setting)](size_t index) {
            float value;
            check(fvm_read_with(cuda, scalars.stream, scalars.addresses[index], sizeof value, &options, &value));
            return value;
          }};
}

Way item_call(TensorScalars &scalars, const std::string &kind, Setting setting) {
  return {"item, " + kind + ", " + setting.name, &scalars, [&scalars, options = options_of(setting)](size_t index) {
            float value;
            check(fvm_tensor_item(scalars.tensors[index], {FVM_DTYPE_FLOAT, 32, 1}, &options, &value));
            return value;
          }};
}

Case ready(const Way &way, size_t count, const std::function<void()> &prelude) {
  return {way.name, [=] {
            way.scalars->renew(count);
            prelude();
            return timed([&] {
              for (size_t i = 0; i < count; ++i) way.read_and_check(i);
            });
          }};
}

Case op_then_read(const Way &way, double length) {
  return {way.name, [=] {
            const double time = timed([&] {
              way.scalars->write(0, length);
              way.read_and_check(0);
            });
            return time - length;
          }};
}

Case after_idling(Case busy) {
  return {busy.name, [trial = busy.trial] {
            sleep_for(5 * ms);
            return trial();
          }};
}

Case per_item(Case whole, size_t count) {
  return {whole.name, [trial = whole.trial, count] { return trial() / count; }};
}

Case repeated(Case once, int count) {
  return {once.name, [trial = once.trial, count] {
            double total = 0;
            for (int i = 0; i < count; ++i) total += trial();
            return total / count;
          }};
}

void on_a_new_thread(const std::function<void()> &body) {
  CUcontext context;
  GPU_CHECK(cu.CtxGetCurrent(&context));
  std::async(std::launch::async, [&] {
    GPU_CHECK(cu.CtxSetCurrent(context));
    body();
  }).get();
}

Case named(std::string name, Case subject) { return {std::move(name), std::move(subject.trial)}; }
