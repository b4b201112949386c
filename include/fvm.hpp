// The C++17 interface of fvm, which gets a value from a GPU to the host faster than a copy and a synchronise.
//
// This file is a thin layer over fvm.h. Values have C++ types, handles release themselves, an op can be a lambda, and
// a call that fails throws fvm::Error. Each call has the ordering, the threading rules and the errors of the C function
// that it makes, and fvm.h describes those. In these examples `stream` is a cudaStream_t:
//
//   float loss = fvm::read(device_pointer, stream);
//   double item = fvm::read_scalar<double>(data, dtype, stream);
//   auto [norm, overflowed] = fvm::read(std::tuple{d_norm, d_overflowed}, stream);
//   fvm::Pending<float> later = fvm::read_start(device_pointer, stream);
//   float sum = fvm::receive<float>(stream, [&](float *dst) { reduce<<<1, 256, 0, stream>>>(input, dst); });
//
// SPDX-License-Identifier: Apache-2.0
#ifndef FVM_HPP
#define FVM_HPP

#include <array>
#include <complex>
#include <exception>
#include <initializer_list>
#include <memory>
#include <stdexcept>
#include <string>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "fvm.h"

// `cudaStream_t` and `CUstream` are pointers to this struct. Declaring it here avoids including CUDA's headers.
struct CUstream_st;

namespace fvm {

// The exception that a failed call throws. `what` gives fvm's message, and `native_error` gives the code of the driver
// or the op, or 0 if there is none.
class Error : public std::runtime_error {
 public:
  Error(fvm_status status, const std::string &message, int32_t native_error = 0)
      : std::runtime_error(message), status_(status), native_error_(native_error) {}

  fvm_status status() const noexcept { return status_; }
  int32_t native_error() const noexcept { return native_error_; }
  // If this is true, the read that threw has enqueued nothing and written nothing, so you can run your own copy.
  bool can_fall_back() const noexcept { return fvm_can_fall_back(status_); }

 private:
  fvm_status status_;
  int32_t native_error_;
};

// Throws an Error unless `status` is FVM_OK. Call it right after the C function, on the same thread.
inline void check(fvm_status status) {
  if (status != FVM_OK) throw Error(status, fvm_last_error(), fvm_last_native_error());
}

// These name a device. By default, `cuda` means the stream's device, or else the thread's current one.
constexpr fvm_device cpu() { return {FVM_DEVICE_CPU, 0}; }
constexpr fvm_device cuda(int32_t id = FVM_DEVICE_ID_CURRENT) { return {FVM_DEVICE_CUDA, id}; }

// The fvm_dtype of an arithmetic type or a std::complex. You can specialise it for other types, like this:
//   template <> inline constexpr fvm_dtype fvm::dtype_of<__half>{FVM_DTYPE_FLOAT, 16, 1};
template <class T>
inline constexpr fvm_dtype dtype_of = [] {
  static_assert(std::is_arithmetic_v<T> && sizeof(T) <= 8, "specialise fvm::dtype_of for this type");
  if (std::is_same_v<T, bool>) return fvm_dtype{FVM_DTYPE_BOOL, 8, 1};
  if (std::is_floating_point_v<T>) return fvm_dtype{FVM_DTYPE_FLOAT, 8 * sizeof(T), 1};
  return fvm_dtype{std::is_signed_v<T> ? FVM_DTYPE_INT : FVM_DTYPE_UINT, 8 * sizeof(T), 1};
}();
template <class T>
inline constexpr fvm_dtype dtype_of<std::complex<T>>{FVM_DTYPE_COMPLEX, 2 * dtype_of<T>.bits, 1};

// A struct of fvm.h that starts out zeroed and with its struct_size set, so that every option has its default.
// A callback that you store in such a struct is called from C, and must not throw.
template <class Struct>
struct Sized : Struct {
  Sized() : Struct{} { this->struct_size = sizeof(Struct); }
};
using ReadOptions = Sized<fvm_read_options>;
using VmOptions = Sized<fvm_vm_options>;
using StreamOptions = Sized<fvm_stream_options>;

// A parameter type that accepts a braced list or a vector. It borrows the elements only for the length of the call.
template <class T>
struct List {
  List() = default;
  List(std::initializer_list<T> list) : List(list.begin(), list.size()) {}
  List(const std::vector<T> &vector) : List(vector.data(), vector.size()) {}
  explicit List(const T *first, size_t count) : data(first), size(count) {}

  const T *data = nullptr;
  size_t size = 0;
};
using Dims = List<int64_t>;
using Tensors = List<fvm_tensor *>;

namespace detail {

// Owns a handle of fvm.h. It converts to the plain handle, so you can pass it to any C function.
template <class T, auto release>
class Handle {
 public:
  Handle() = default;
  explicit Handle(T *owned) noexcept : handle_(owned) {}

  operator T *() const noexcept { return handle_.get(); }
  // Returns the plain handle, which the caller must then release.
  [[nodiscard]] T *detach() noexcept { return handle_.release(); }

 private:
  struct Release {
    void operator()(T *handle) const noexcept { release(handle); }
  };
  std::unique_ptr<T, Release> handle_;
};

// Calls a C function whose last parameter is its result.
template <class Result, class Function, class... Args>
Result call(Function function, const Args &...args) {
  Result result{};
  check(function(args..., &result));
  return result;
}

template <class T>
void destroy(void *object) noexcept {
  delete static_cast<T *>(object);
}

// Throws unless the tensor's type is T. The C functions check only the size, and would accept an int as a float.
template <class T>
void expect_type(const fvm_tensor_info &tensor) {
  if (tensor.dtype.code == dtype_of<T>.code && tensor.dtype.bits == dtype_of<T>.bits) return;
  auto name = [](fvm_dtype type) { return std::to_string(type.bits) + " bits of code " + std::to_string(type.code); };
  throw Error(FVM_ERR_INVALID_ARGUMENT, "the tensor's type is " + name(tensor.dtype) + ", not " + name(dtype_of<T>));
}

inline const int64_t *strides_for(Dims shape, Dims strides) {
  if (strides.size == 0) return nullptr;
  if (strides.size == shape.size) return strides.data;
  throw Error(FVM_ERR_INVALID_ARGUMENT,
              std::to_string(strides.size) + " strides for " + std::to_string(shape.size) + " dimensions");
}

// A batch is a single object, a tuple or a vector. `map` applies `f` to each of its members, and returns the results
// side by side in memory. It allocates only for a vector.
template <class T, class F>
auto map(T &one, F f) {
  return std::array{f(one)};
}
template <class... T, class F>
auto map(std::tuple<T...> &tuple, F f) {
  return std::apply([&](auto &...member) { return std::array{f(member)...}; }, tuple);
}
template <class T, class F>
auto map(std::vector<T> &vector, F f) {
  static_assert(!std::is_same_v<T, bool>, "a vector<bool> holds no bools to read into: use uint8_t");
  std::vector<std::invoke_result_t<F, T &>> results;
  results.reserve(vector.size());
  for (T &member : vector) results.push_back(f(member));
  return results;
}

// Returns the address that a pointer holds. The pointer may be a class that has `get`, such as thrust::device_ptr.
template <class T>
T *raw(T *pointer) {
  return pointer;
}
template <class Pointer>
auto raw(const Pointer &pointer) -> decltype(detail::raw(pointer.get())) {
  return pointer.get();
}

template <class T, class = void>
inline constexpr bool is_pointer = false;
template <class T>
inline constexpr bool is_pointer<T, std::void_t<decltype(detail::raw(std::declval<T>()))>> = true;

inline constexpr auto to_source = [](auto &pointer) {
  return fvm_source{detail::raw(pointer), sizeof *detail::raw(pointer)};
};
inline constexpr auto to_dtype = [](auto &value) { return dtype_of<std::decay_t<decltype(value)>>; };
inline constexpr auto to_out = [](auto &value) -> void * {
  static_assert(std::is_trivially_copyable_v<std::decay_t<decltype(value)>>, "fvm copies a value as bytes");
  return std::addressof(value);
};

// A function cannot return a C array, so this turns one into a std::array. Any other type stays as it is.
template <class T>
struct Returnable {
  using type = T;
};
template <class T, size_t N>
struct Returnable<T[N]> {
  using type = std::array<typename Returnable<T>::type, N>;
};
template <class Pointer>
using Pointee = typename Returnable<
    std::remove_const_t<std::remove_pointer_t<decltype(detail::raw(std::declval<Pointer>()))>>>::type;

// These declarations give the type of the values that a batch of pointers points to.
template <class Pointer>
Pointee<Pointer> values_of(Pointer);
template <class... Pointer>
std::tuple<Pointee<Pointer>...> values_of(std::tuple<Pointer...>);
template <class Pointer>
std::vector<Pointee<Pointer>> values_of(std::vector<Pointer>);

template <class Values>
struct Room {
  static Values make(size_t) { return {}; }
};
template <class T>
struct Room<std::vector<T>> {
  static std::vector<T> make(size_t count) { return std::vector<T>(count); }
};

template <class Values>
auto dtypes_for(Values &values, Tensors tensors) {
  auto dtypes = map(values, to_dtype);
  if (dtypes.size() == tensors.size) return dtypes;
  throw Error(FVM_ERR_INVALID_ARGUMENT,
              std::to_string(dtypes.size()) + " types for " + std::to_string(tensors.size) + " tensors");
}

}  // namespace detail

// A pending read. `Values` is the type of its result: a single value, a tuple or a vector. It is safe to destroy a
// Pending before its values have arrived.
template <class Values>
class Pending : public detail::Handle<fvm_pending, fvm_pending_release> {
 public:
  Pending() = default;
  Pending(fvm_pending *owned, size_t count) noexcept : Handle(owned), count_(count) {}

  // Says whether the values have arrived, and never waits.
  bool ready() const { return detail::call<bool>(fvm_pending_test, *this); }

  // Waits for the values and returns them. A second call returns the same values.
  Values wait(const fvm_read_options *options = nullptr) const {
    Values values = detail::Room<Values>::make(count_);
    check(fvm_pending_wait(*this, options, detail::map(values, detail::to_out).data()));
    return values;
  }

 private:
  size_t count_ = 0;
};

// ---- Direct reads, of your own memory on your own stream ----

// These do fvm's slow set-up ahead of the first read, and are optional. Read about the hazard of the flags at
// fvm_prepare_with in fvm.h before you pass one.
inline void prepare(fvm_device device = cuda()) { check(fvm_prepare(device)); }
inline void prepare_with(uint64_t flags, fvm_device device = cuda()) { check(fvm_prepare_with(device, flags)); }

// Reads from the device after all the work that is already on the stream, and waits only once.
//
// Given a pointer, it returns the value. Given a tuple or a vector of pointers, it returns a tuple or a vector of their
// values. A pointer may be a thrust::device_ptr. A pointer to a C array gives a std::array.
template <class Pointers>
auto read(Pointers pointers, void *native_stream, const fvm_read_options *options = nullptr,
          fvm_device device = cuda()) {
  auto sources = detail::map(pointers, detail::to_source);
  auto values = detail::Room<decltype(detail::values_of(pointers))>::make(sources.size());
  auto outs = detail::map(values, detail::to_out);
  if constexpr (detail::is_pointer<Pointers>) {
    check(fvm_read_with(device, native_stream, detail::raw(pointers), sizeof values, options, outs[0]));
  } else {
    check(fvm_read_many(device, native_stream, sources.data(), sources.size(), options, outs.data()));
  }
  return values;
}

// Reads a value whose type, `from`, is known only at run time, and converts it to T. This is a framework's item<T>().
template <class T>
T read_scalar(const void *src, fvm_dtype from, void *native_stream, const fvm_read_options *options = nullptr,
              fvm_device device = cuda()) {
  return detail::call<T>(fvm_read_scalar, device, native_stream, src, from, dtype_of<T>, options);
}

// Does the same for a DLPack DLTensor that has one element. For a DLManagedTensor, pass its `dl_tensor` field.
template <class T, class DLTensor, class = decltype(DLTensor::byte_offset)>
T read_scalar(const DLTensor &tensor, void *native_stream, const fvm_read_options *options = nullptr) {
  static_assert(sizeof tensor == sizeof(fvm_tensor_info), "the tensor must be DLPack's DLTensor");
  return detail::call<T>(fvm_read_scalar_dltensor, &tensor, native_stream, dtype_of<T>, options);
}

// Reads `count` consecutive values, and returns them in a vector.
template <class Pointer>
auto read_array(Pointer first, size_t count, void *native_stream, const fvm_read_options *options = nullptr,
                fvm_device device = cuda()) {
  std::vector<detail::Pointee<Pointer>> values(count);
  static_assert(std::is_trivially_copyable_v<detail::Pointee<Pointer>>, "fvm copies a value as bytes");
  check(fvm_read_with(device, native_stream, detail::raw(first), count * sizeof values[0], options, values.data()));
  return values;
}

// Lets your own kernel write its result directly to the host. It calls `produce(T *dst)`, which must enqueue on the
// stream the work that writes a T to `dst`. It then waits for that T, and returns it.
//
// `produce` returns nothing, or a code such as a cudaError_t, where 0 means success. If `produce` throws, this function
// rethrows the exception. `flags` are those of fvm_receive.
template <class T, class Produce>
T receive(void *native_stream, Produce &&produce, uint64_t flags = 0, const fvm_read_options *options = nullptr,
          fvm_device device = cuda()) {
  static_assert(sizeof(T) <= FVM_MAX_RECEIVE_BYTES && alignof(T) <= 16,
                "a result has 512 bytes at most, aligned to 16");
  std::exception_ptr thrown;
  auto run = [&](T *dst) noexcept -> int32_t {
    try {
      if constexpr (std::is_void_v<decltype(produce(dst))>) {
        produce(dst);
        return 0;
      } else {
        return static_cast<int32_t>(produce(dst));
      }
    } catch (...) {
      thrown = std::current_exception();
      return -1;
    }
  };
  auto call = [](void *dst, void *, void *context) {
    return (*static_cast<decltype(run) *>(context))(static_cast<T *>(dst));
  };
  T value{};
  const fvm_status status =
      fvm_receive(device, native_stream, sizeof value, flags, call, &run, options, detail::to_out(value));
  if (thrown) std::rethrow_exception(thrown);
  check(status);
  return value;
}

// Starts `read`, and returns a Pending without waiting. The result holds the values as of this point in the stream.
template <class Pointers>
[[nodiscard]] auto read_start(Pointers pointers, void *native_stream, const fvm_read_options *options = nullptr,
                              fvm_device device = cuda()) {
  auto sources = detail::map(pointers, detail::to_source);
  auto *pending =
      detail::call<fvm_pending *>(fvm_read_start, device, native_stream, sources.data(), sources.size(), options);
  return Pending<decltype(detail::values_of(pointers))>(pending, sources.size());
}

// Converts the value of type `from` at `src`, which is in host memory, to a T.
template <class T>
T convert(fvm_dtype from, const void *src) {
  return detail::call<T>(fvm_convert, from, src, dtype_of<T>);
}

// Waits until `condition()` is true. If `condition` throws, the wait ends and this function rethrows the exception.
template <class Condition>
void wait_until(Condition &&condition, const fvm_read_options *options = nullptr) {
  std::exception_ptr thrown;
  auto poll = [&]() noexcept {
    try {
      return thrown || static_cast<bool>(condition());
    } catch (...) {
      thrown = std::current_exception();
      return true;
    }
  };
  check(fvm_wait_until([](void *context) { return (*static_cast<decltype(poll) *>(context))(); }, &poll, options));
  if (thrown) std::rethrow_exception(thrown);
}

// Returns fvm's counters for the whole process.
inline fvm_counters counters() {
  Sized<fvm_counters> counters;
  check(fvm_counters_get(&counters));
  return counters;
}

// ---- The VM ----
//
// Start with the class Vm, at the end of this file. A Vm creates Streams, and a Stream creates Tensors and runs ops.

// Reads several tensors that have one element each, and waits only once. `Values` names the types to convert them to:
//   auto [loss, done] = fvm::items<std::tuple<float, bool>>({a, b});
//   auto losses = fvm::items<std::vector<float>>(all);
template <class Values>
Values items(Tensors tensors, const fvm_read_options *options = nullptr) {
  Values values = detail::Room<Values>::make(tensors.size);
  auto dtypes = detail::dtypes_for(values, tensors);
  auto outs = detail::map(values, detail::to_out);
  check(fvm_tensor_item_many(tensors.data, dtypes.data(), tensors.size, options, outs.data()));
  return values;
}

// Starts `items`, and returns a Pending without waiting. The result holds the values as of this call.
template <class Values>
[[nodiscard]] Pending<Values> items_start(Tensors tensors, const fvm_read_options *options = nullptr) {
  Values values = detail::Room<Values>::make(tensors.size);
  auto dtypes = detail::dtypes_for(values, tensors);
  return {detail::call<fvm_pending *>(fvm_tensor_item_start, tensors.data, dtypes.data(), tensors.size, options),
          tensors.size};
}

// Owns an fvm_tensor. Work that has already been submitted keeps the memory alive after the Tensor is destroyed.
class Tensor : public detail::Handle<fvm_tensor, fvm_tensor_release> {
 public:
  using Handle::Handle;

  // Returns the tensor's address, device, type, shape and strides.
  const fvm_tensor_info &info() const {
    if (const fvm_tensor_info *description = fvm_tensor_describe(*this)) return *description;
    throw Error(FVM_ERR_INVALID_ARGUMENT, "the tensor is empty or has been moved from");
  }

  // Returns the number of elements.
  size_t size() const {
    const fvm_tensor_info &tensor = info();
    size_t count = 1;
    for (int32_t i = 0; i < tensor.ndim; i++) count *= static_cast<size_t>(tensor.shape[i]);
    return count;
  }

  // Returns the value of a tensor that has one element, converted to T. `item_start` starts that read without waiting.
  template <class T>
  T item(const fvm_read_options *options = nullptr) const {
    return detail::call<T>(fvm_tensor_item, *this, dtype_of<T>, options);
  }

  template <class T>
  [[nodiscard]] Pending<T> item_start(const fvm_read_options *options = nullptr) const {
    return items_start<T>({*this}, options);
  }

  // `read`, `to_vector` and `write` move all the elements, in row-major order. They do not convert, so T must be the
  // tensor's own type.
  template <class T>
  void read(T *out, size_t count, const fvm_read_options *options = nullptr) const {
    detail::expect_type<T>(info());
    check(fvm_tensor_read(*this, count * sizeof(T), options, out));
  }

  template <class T>
  std::vector<T> to_vector(const fvm_read_options *options = nullptr) const {
    std::vector<T> values(size());
    read(values.data(), values.size(), options);
    return values;
  }

  template <class T>
  void write(const T *values, size_t count) {
    detail::expect_type<T>(info());
    check(fvm_tensor_write(*this, values, count * sizeof(T)));
  }

  template <class T>
  void write(const std::vector<T> &values) {
    write(values.data(), values.size());
  }

  // Sets every element to `value`, converted to the tensor's type.
  template <class T>
  void fill(T value) {
    unsigned char element[sizeof(std::complex<double>)];
    check(fvm_convert(dtype_of<T>, &value, info().dtype, element));
    check(fvm_tensor_fill(*this, element, info().dtype.bits / 8u));
  }

  // Copies `src`, which must have the same type and shape. It may be on another device.
  void copy_from(const fvm_tensor *src) { check(fvm_tensor_copy(*this, src)); }

  // Returns a tensor that shares this one's memory. Without strides the view is contiguous, and an empty shape means a
  // scalar. So `view({}, {}, i)` is the element that lies i elements after the first.
  Tensor view(Dims shape, Dims strides = {}, int64_t offset = 0) const {
    return Tensor(detail::call<fvm_tensor *>(fvm_tensor_view, *this, shape.size, shape.data,
                                             detail::strides_for(shape, strides), offset));
  }
};

// The argument of an op's function. It is valid until that function returns.
struct Call {
  // `input` returns the address of the op's tensor `reads[i]`, and `output` that of `writes[i]`. Both throw unless T is
  // the tensor's type.
  template <class T>
  const T *input(size_t i) const {
    detail::expect_type<T>(*raw.reads[i]);
    return static_cast<const T *>(raw.reads[i]->data);
  }

  template <class T>
  T *output(size_t i) const {
    detail::expect_type<T>(*raw.writes[i]);
    return static_cast<T *>(raw.writes[i]->data);
  }

  // Returns the CUDA stream to launch on, or null on the CPU.
  CUstream_st *native_stream() const { return static_cast<CUstream_st *>(raw.native_stream); }

  const fvm_op_call &raw;
};

// Owns an fvm_stream, which is a queue of ops that run in order on one device.
class Stream : public detail::Handle<fvm_stream, fvm_stream_release> {
 public:
  using Handle::Handle;

  // Returns the CUDA stream. From then on a read of this stream's tensors waits for all the work on the stream, and not
  // only for the op that wrote the tensor. Inside an op, use Call::native_stream, which has no such effect.
  CUstream_st *native() const { return static_cast<CUstream_st *>(detail::call<void *>(fvm_stream_native, *this)); }
  // Waits until the ops that were submitted so far have been launched.
  void flush() { check(fvm_stream_flush(*this)); }
  // Waits until they have finished, and throws if one of them failed.
  void synchronize() { check(fvm_stream_synchronize(*this)); }

  // Creates a tensor whose contents are unspecified. Without a shape it is a scalar.
  Tensor tensor(fvm_dtype dtype, Dims shape = {}) {
    return Tensor(detail::call<fvm_tensor *>(fvm_tensor_create, *this, dtype, shape.size, shape.data));
  }

  template <class T>
  Tensor tensor(Dims shape = {}) {
    return tensor(dtype_of<T>, shape);
  }

  // Creates a tensor that borrows your memory. fvm keeps `owner` until the tensor has been released and every use of it
  // has finished, and then destroys it by the rules for deleters in fvm.h.
  template <class T>
  Tensor wrap(T *data, Dims shape = {}, Dims strides = {}, std::shared_ptr<void> owner = {}) {
    auto kept = std::make_unique<std::shared_ptr<void>>(std::move(owner));
    Tensor wrapped(detail::call<fvm_tensor *>(fvm_tensor_wrap, *this, data, dtype_of<T>, shape.size, shape.data,
                                              detail::strides_for(shape, strides),
                                              &detail::destroy<std::shared_ptr<void>>, kept.get()));
    static_cast<void>(kept.release());
    return wrapped;
  }

  // These import a DLPack tensor, and take ownership of `source`. If they throw, you still own it.
  Tensor from_dlpack(DLManagedTensorVersioned *source) {
    return Tensor(detail::call<fvm_tensor *>(fvm_tensor_from_dlpack, *this, source));
  }
  Tensor from_dlpack(DLManagedTensor *source) {
    return Tensor(detail::call<fvm_tensor *>(fvm_tensor_from_dlpack_legacy, *this, source));
  }

  // Submits `function(const Call &)` as an op that reads the tensors in `reads` and writes those in `writes`. The op
  // fails if the function throws, or if it returns a code other than 0. By default the function runs later, on the
  // stream's worker thread, so capture by value anything that may not live until then.
  //
  // A function whose captures are trivially copyable is copied into the stream's queue. Any other function costs an
  // allocation, and is destroyed by the rules for deleters: after the op has finished on the device, and never on a
  // worker.
  template <class Function>
  void submit(const char *name, Tensors reads, Tensors writes, Function function, uint64_t flags = 0) {
    Sized<fvm_op> op;
    op.name = name;
    op.reads = reads.data;
    op.read_count = reads.size;
    op.writes = writes.data;
    op.write_count = writes.size;
    op.flags = flags;
    if constexpr (std::is_trivially_copyable_v<Function> && alignof(Function) <= 16 &&
                  sizeof(Function) <= FVM_MAX_ARGS_SIZE) {
      op.args = std::addressof(function);
      op.args_size = sizeof function;
      op.run = [](const fvm_op_call *call) { return run(*static_cast<Function *>(call->args), call); };
      check(fvm_submit(*this, &op));
    } else {
      auto kept = std::make_unique<Function>(std::move(function));
      Function *pointer = kept.get();
      op.args = &pointer;
      op.args_size = sizeof pointer;
      op.run = [](const fvm_op_call *call) { return run(**static_cast<Function **>(call->args), call); };
      op.release_args = [](void *args) { detail::destroy<Function>(*static_cast<Function **>(args)); };
      check(fvm_submit(*this, &op));
      static_cast<void>(kept.release());
    }
  }

 private:
  template <class Function>
  static int32_t run(Function &function, const fvm_op_call *call) noexcept {
    using Result = std::invoke_result_t<Function &, const Call &>;
    static_assert(std::is_void_v<Result> || std::is_enum_v<Result> || std::is_same_v<Result, int32_t>,
                  "an op returns nothing, or a code such as cudaError_t");
    try {
      if constexpr (std::is_void_v<Result>) {
        function(Call{*call});
        return 0;
      } else {
        return static_cast<int32_t>(function(Call{*call}));
      }
    } catch (const std::exception &exception) {
      return fvm_op_fail(call, exception.what());
    } catch (...) {
      return fvm_op_fail(call, "an exception that is not a std::exception");
    }
  }
};

// Owns an fvm_vm. The destructor finishes the queued work and stops the workers.
class Vm : public detail::Handle<fvm_vm, fvm_vm_destroy> {
 public:
  explicit Vm(const fvm_vm_options &options = VmOptions()) : Handle(detail::call<fvm_vm *>(fvm_vm_create, &options)) {}
  explicit Vm(fvm_vm *owned) noexcept : Handle(owned) {}

  // Creates a stream. By default it has a worker thread and, on a GPU, a new CUDA stream.
  Stream stream(fvm_device device, const fvm_stream_options &options = StreamOptions()) {
    return Stream(detail::call<fvm_stream *>(fvm_stream_create, *this, device, &options));
  }

  // Destroys the VM now. Unlike the destructor, which has to ignore a failure, this function throws.
  void close() {
    fvm_status status = fvm_vm_destroy(*this);
    if (status != FVM_ERR_WOULD_DEADLOCK) static_cast<void>(detach());
    check(status);
  }
};

}  // namespace fvm

#endif
