// What the cases read: floats that ops keep rewriting, and the bits that each of them must hold.
#pragma once

#include <fvm.h>

#include <memory>
#include <vector>

#include "gpu.h"
#include "kernels.h"

constexpr fvm_device cpu = {FVM_DEVICE_CPU, 0}, cuda = {FVM_DEVICE_CUDA, 0};

[[noreturn]] void throw_last_error(fvm_status status);

inline void check(fvm_status status) {
  if (status != FVM_OK) throw_last_error(status);
}

const gpu_kernels &kernels();

class Scalars {
 public:
  explicit Scalars(size_t count) : expected_(count) {}
  Scalars(const Scalars &) = delete;
  virtual ~Scalars() = default;

  // Queues an op that runs for `duration` and then gives scalar `index` a new value.
  void write(size_t index, double duration = 0);
  void write_bits(size_t index, uint32_t bits, double duration);
  // Gives the first `count` scalars new values, and waits until they are ready.
  void renew(size_t count = 1);
  // Throws unless `value` is the last one written.
  void expect(size_t index, float value) const;

  virtual void flush() {}     // Waits until the ops are launched.
  virtual void finish() = 0;  // Waits until they have finished.
  // How much longer than asked the last op with a duration ran. Only a sleeping thread is that inexact.
  virtual double overrun() const { return 0; }

 protected:
  virtual void store(size_t index, uint32_t bits, double duration) = 0;

  std::vector<uint32_t> expected_;
};

// Written by kernels on a plain CUDA stream: a framework with its own executor.
class DeviceScalars : public Scalars {
 public:
  // They are this far apart within an allocation, as a caching allocator hands them out.
  static constexpr size_t spacing = 512;

  explicit DeviceScalars(size_t count = 1, size_t per_allocation = 1);
  ~DeviceScalars() override;
  void finish() override;

  CUstream stream = nullptr;
  std::vector<void *> addresses;

 private:
  void store(size_t index, uint32_t bits, double duration) override;

  size_t per_allocation_;
};

using Vm = std::shared_ptr<fvm_vm>;
Vm make_vm(uint32_t policy = 0, int64_t worker_online_ns = 0);

// Tensors, written by ops on a stream of their own.
class TensorScalars : public Scalars {
 public:
  explicit TensorScalars(fvm_device device, size_t count = 1, uint32_t stream_flags = 0, Vm vm = make_vm());
  // One scalar in pinned memory, on a CUDA stream.
  TensorScalars(float *pinned, uint32_t stream_flags);
  ~TensorScalars() override;
  void flush() override;
  void finish() override;
  double overrun() const override { return overrun_; }

  // Queues an op with three operands and 32 bytes of arguments, which adds the bits of `a` and `b` into `sum`.
  void add(size_t sum, size_t a, size_t b);

  fvm_stream *stream = nullptr;
  std::vector<fvm_tensor *> tensors;

 private:
  void store(size_t index, uint32_t bits, double duration) override;

  Vm vm_;
  bool on_gpu_;
  alignas(64) double overrun_ = 0;  // The worker writes it, so it stays off the lines that the caller is using.
};
