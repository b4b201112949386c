// The values, and the ops that write them.
#include "scalars.hpp"

#include <cstring>
#include <stdexcept>
#include <string>
#include <utility>

#include "section.hpp"

void throw_last_error(fvm_status status) {
  throw std::runtime_error(std::string(fvm_status_name(status)) + ": " + fvm_last_error());
}

const gpu_kernels &kernels() {
  static const gpu_kernels loaded = kernels_load();
  return loaded;
}

// A float of either sign from 2^-15 to 2 with a random mantissa, so its bytes match a sentinel as often as real ones.
static uint32_t random_float_bits() {
  static thread_local uint64_t state = 1;
  state = state * 6364136223846793005 + 1442695040888963407;
  return (static_cast<uint32_t>(state >> 32) & 0x87FFFFFF) | 0x38000000;
}

void Scalars::write(size_t index, double duration) { write_bits(index, random_float_bits(), duration); }

void Scalars::write_bits(size_t index, uint32_t bits, double duration) {
  expected_[index] = bits;
  store(index, bits, duration);
}

void Scalars::renew(size_t count) {
  for (size_t i = 0; i < count; ++i) write(i);
  finish();
}

void Scalars::expect(size_t index, float value) const {
  uint32_t bits;
  std::memcpy(&bits, &value, sizeof bits);
  if (bits == expected_[index]) return;
  char message[80];
  std::snprintf(message, sizeof message, "wrong value: scalar %zu gave %#010x, not %#010x", index, bits,
                expected_[index]);
  throw std::runtime_error(message);
}

DeviceScalars::DeviceScalars(size_t count, size_t per_allocation)
    : Scalars(count), addresses(count), per_allocation_(per_allocation) {
  GPU_CHECK(cu.StreamCreate(&stream, CU_STREAM_NON_BLOCKING));
  for (size_t i = 0; i < count; ++i) {
    if (i % per_allocation == 0) {
      GPU_CHECK(cu.MemAlloc(&addresses[i], (per_allocation - 1) * spacing + sizeof(float)));
    } else {
      addresses[i] = static_cast<char *>(addresses[i - 1]) + spacing;
    }
  }
}

DeviceScalars::~DeviceScalars() {
  cu.StreamSynchronize(stream);
  for (size_t i = 0; i < addresses.size(); i += per_allocation_) cu.MemFree(addresses[i]);
  cu.StreamDestroy(stream);
}

void DeviceScalars::finish() { GPU_CHECK(cu.StreamSynchronize(stream)); }

void DeviceScalars::store(size_t index, uint32_t bits, double duration) {
  GPU_CHECK(launch_store_word(&kernels(), stream, addresses[index], bits, duration));
}

Vm make_vm(uint32_t policy, int64_t worker_online_ns) {
  fvm_read_options defaults = {};
  defaults.struct_size = sizeof defaults;
  defaults.policy = policy;
  const fvm_vm_options options = {sizeof options, &defaults, worker_online_ns};
  fvm_vm *vm;
  check(fvm_vm_create(&options, &vm));
  return Vm(vm, fvm_vm_destroy);
}

TensorScalars::TensorScalars(fvm_device device, size_t count, uint32_t stream_flags, Vm vm)
    : Scalars(count), tensors(count), vm_(std::move(vm)), on_gpu_(device.type == FVM_DEVICE_CUDA) {
  fvm_stream_options options = {};
  options.struct_size = sizeof options;
  options.flags = stream_flags;
  check(fvm_stream_create(vm_.get(), device, &options, &stream));
  for (fvm_tensor *&tensor : tensors) check(fvm_tensor_create(stream, {FVM_DTYPE_FLOAT, 32, 1}, 0, nullptr, &tensor));
}

TensorScalars::TensorScalars(float *pinned, uint32_t stream_flags) : TensorScalars(cuda, 1, stream_flags) {
  fvm_tensor *wrapped;
  check(fvm_tensor_wrap(stream, pinned, {FVM_DTYPE_FLOAT, 32, 1}, 0, nullptr, nullptr, nullptr, nullptr, &wrapped));
  fvm_tensor_release(std::exchange(tensors[0], wrapped));
}

TensorScalars::~TensorScalars() {
  fvm_stream_synchronize(stream);
  for (fvm_tensor *tensor : tensors) fvm_tensor_release(tensor);
  fvm_stream_release(stream);
}

void TensorScalars::flush() { check(fvm_stream_flush(stream)); }
void TensorScalars::finish() { check(fvm_stream_synchronize(stream)); }

namespace {

struct Arguments {
  uint64_t bits;
  double duration;
  double *overrun;
  uint64_t unused;
};
static_assert(sizeof(Arguments) == 32);

const Arguments &arguments_of(const fvm_op_call *call) { return *static_cast<const Arguments *>(call->args); }
uint32_t &word(const fvm_tensor_info *tensor) { return *static_cast<uint32_t *>(tensor->data); }
CUstream stream_of(const fvm_op_call *call) { return static_cast<CUstream>(call->native_stream); }

int32_t store_on_gpu(const fvm_op_call *call) {
  const Arguments &arguments = arguments_of(call);
  return launch_store_word(&kernels(), stream_of(call), call->writes[0]->data, arguments.bits, arguments.duration);
}

// A long op sleeps, so that the process's CPU time is that of the waiting alone.
int32_t store_on_cpu(const fvm_op_call *call) {
  const Arguments &arguments = arguments_of(call);
  if (const double duration = arguments.duration; duration > 0) {
    *arguments.overrun = timed([=] { duration < ms ? spin_for(duration) : sleep_for(duration); }) - duration;
  }
  word(call->writes[0]) = arguments.bits;
  return 0;
}

int32_t add_on_gpu(const fvm_op_call *call) {
  return launch_add_words(&kernels(), stream_of(call), call->writes[0]->data, call->reads[0]->data,
                          call->reads[1]->data, 0, 1);
}

int32_t add_on_cpu(const fvm_op_call *call) {
  word(call->writes[0]) = word(call->reads[0]) + word(call->reads[1]);
  return 0;
}

fvm_op op_that_writes(fvm_tensor *const &output, const Arguments &arguments) {
  fvm_op op = {};
  op.struct_size = sizeof op;
  op.writes = &output;
  op.write_count = 1;
  op.args = &arguments;
  op.args_size = sizeof arguments;
  return op;
}

}  // namespace

void TensorScalars::store(size_t index, uint32_t bits, double duration) {
  const Arguments arguments = {bits, duration, &overrun_, 0};
  fvm_op op = op_that_writes(tensors[index], arguments);
  op.name = "store";
  op.run = on_gpu_ ? store_on_gpu : store_on_cpu;
  check(fvm_submit(stream, &op));
}

void TensorScalars::add(size_t sum, size_t a, size_t b) {
  const Arguments arguments = {};
  fvm_tensor *const reads[] = {tensors[a], tensors[b]};
  fvm_op op = op_that_writes(tensors[sum], arguments);
  op.name = "add";
  op.run = on_gpu_ ? add_on_gpu : add_on_cpu;
  op.reads = reads;
  op.read_count = 2;
  check(fvm_submit(stream, &op));
  expected_[sum] = expected_[a] + expected_[b];
}
