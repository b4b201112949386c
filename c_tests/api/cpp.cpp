// fvm.hpp: what it adds to the C ABI, which is types, ownership and exceptions.
#include <atomic>
#include <cstring>
#include <fvm.hpp>
#include <thread>

#include "harness.h"

#define CHECK_THROWS(expression, code, text) check_throws(__LINE__, [&] { static_cast<void>(expression); }, code, text)

struct Half {
  uint16_t bits;
};
template <>
inline constexpr fvm_dtype fvm::dtype_of<Half>{FVM_DTYPE_FLOAT, 16, 1};

// DLPack's two structs. Its DLTensor is laid out as fvm_tensor_info.
struct DLManagedTensor {
  fvm_tensor_info tensor;
  int *deletions;
  void (*deleter)(DLManagedTensor *);
};
struct DLManagedTensorVersioned {
  uint32_t major, minor;
  int *deletions;
  void (*deleter)(DLManagedTensorVersioned *);
  uint64_t flags;
  fvm_tensor_info tensor;
};

static_assert(!std::is_constructible_v<fvm::Tensor, fvm::Tensor &>, "two owners would release one handle twice");
static_assert(std::is_nothrow_move_constructible_v<fvm::Tensor> && sizeof(fvm::Tensor) == sizeof(void *));

namespace {

template <class Function>
void check_throws(int line, Function function, fvm_status status, const char *text) {
  try {
    function();
  } catch (const fvm::Error &error) {
    if (error.status() == status && strstr(error.what(), text)) return;
    test_fail(__FILE__, line, "threw %s: %s", fvm_status_name(error.status()), error.what());
  }
  test_fail(__FILE__, line, "did not throw");
}

struct Fixture {
  template <class T>
  fvm::Tensor scalar(T value) {
    fvm::Tensor tensor = stream.tensor<T>();
    tensor.fill(value);
    stream.flush();
    return tensor;
  }

  fvm::Vm vm;
  fvm::Stream stream = vm.stream(test_device);
};

template <class T>
T *address(const fvm::Tensor &tensor) {
  return static_cast<T *>(tensor.info().data);
}

}  // namespace

TEST(a_read_gives_values_in_the_shape_of_its_pointers) {
  Fixture f;
  fvm::Tensor a = f.scalar(1.5f), b = f.scalar(int64_t{-7}), c = f.scalar(2.5f);
  const float *x = address<float>(a), *z = address<float>(c);
  int64_t *y = address<int64_t>(b);
  fvm::prepare(test_device);

  CHECK(fvm::read(x, f.stream.native(), nullptr, test_device) == 1.5f);
  CHECK(fvm::read(std::tuple{x, y}, f.stream.native(), nullptr, test_device) == std::tuple(1.5f, int64_t{-7}));
  CHECK(fvm::read(std::vector{z, x, z}, f.stream.native(), nullptr, test_device) == std::vector({2.5f, 1.5f, 2.5f}));
}

template <class T, class = void>
constexpr bool is_read_as_a_dltensor = false;
template <class T>
constexpr bool is_read_as_a_dltensor<T, std::void_t<decltype(fvm::read_scalar<int>(std::declval<T>(), nullptr))>> =
    true;
static_assert(is_read_as_a_dltensor<fvm_tensor_info> && !is_read_as_a_dltensor<DLManagedTensorVersioned>);

TEST(a_typed_read_converts_and_says_whether_to_fall_back) {
  Fixture f;
  fvm::Tensor tensor = f.scalar(-2.5f);
  const fvm_tensor_info &dl_tensor = tensor.info();
  void *stream = f.stream.native();

  CHECK(fvm::read_scalar<double>(dl_tensor.data, dl_tensor.dtype, stream, nullptr, test_device) == -2.5);
  CHECK(fvm::read_scalar<int>(dl_tensor, stream) == -2);
  CHECK_THROWS(fvm::read_scalar<unsigned>(dl_tensor, stream), FVM_ERR_OUT_OF_RANGE, "-2.5");
  CHECK(fvm::Error(FVM_ERR_NO_DEVICE, "").can_fall_back() && !fvm::Error(FVM_ERR_OUT_OF_RANGE, "").can_fall_back());
}

template <class T>
struct DevicePointer {
  T *get() const { return pointer; }
  T *pointer;
};

TEST(a_read_takes_pointer_classes_and_arrays) {
  Fixture f;
  fvm::Tensor tensor = f.stream.tensor<int>({3});
  tensor.fill(4);
  f.stream.flush();
  const DevicePointer<const int> wrapped{address<int>(tensor)};
  void *stream = f.stream.native();

  CHECK(fvm::read(wrapped, stream, nullptr, test_device) == 4);
  CHECK(fvm::read(std::tuple{wrapped, wrapped.get()}, stream, nullptr, test_device) == std::tuple(4, 4));
  CHECK(fvm::read_start(std::vector{wrapped}, stream, nullptr, test_device).wait() == std::vector{4});
  CHECK(fvm::read(address<const int[3]>(tensor), stream, nullptr, test_device) == (std::array{4, 4, 4}));
  CHECK(fvm::read_array(wrapped, 2, stream, nullptr, test_device) == std::vector({4, 4}));
}

TEST_WITH(ON_CPU, a_producer_is_a_lambda_that_may_return_a_code_or_throw) {
  auto receive = [](auto produce) { return fvm::receive<double>(nullptr, produce, 0, nullptr, test_device); };
  fvm::prepare_with(FVM_PREPARE_KERNEL_READS, test_device);
  CHECK(receive([](double *dst) { *dst += 1.5; }) == 1.5);
  CHECK(receive([](double *dst) { return *dst = 2, 0; }) == 2);
  CHECK_THROWS(receive([](double *) { return std::errc{7}; }), FVM_ERR_OP_FAILED, "returned 7");
  CHECK_THROWS(receive([](double *) { throw fvm::Error(FVM_ERR_CLOSED, "its own"); }), FVM_ERR_CLOSED, "its own");
}

TEST_WITH(ON_CUDA, a_read_needs_only_a_pointer_and_a_stream) {
  Fixture f;
  fvm::Tensor tensor = f.scalar(3.0);
  fvm_counters before = fvm::counters();
  CHECK(fvm::read(address<double>(tensor), f.stream.native()) == 3.0);
  fvm_counters after = fvm::counters();
  CHECK_EQ(after.reads_polled + after.reads_synced, before.reads_polled + before.reads_synced + 1);
}

TEST(a_pending_read_holds_the_values_as_of_its_start) {
  Fixture f;
  fvm::Tensor a = f.scalar(1), b = f.scalar(0.5);
  auto one = fvm::read_start(address<int>(a), f.stream.native(), nullptr, test_device);
  auto all = fvm::read_start(std::vector(3, address<int>(a)), f.stream.native(), nullptr, test_device);
  auto both = fvm::items_start<std::tuple<double, bool>>({a, b});
  fvm::Pending<float> item;
  CHECK(!item);
  item = b.item_start<float>();
  a.fill(9);
  b.fill(0);

  CHECK(one.wait() == 1 && one.ready());
  CHECK(all.wait() == std::vector({1, 1, 1}));
  CHECK(both.wait() == std::tuple(1.0, true));
  CHECK(item.wait() == 0.5f);
}

TEST(an_item_is_converted_to_the_type_asked_for) {
  Fixture f;
  fvm::Tensor a = f.scalar(-2.75f), b = f.scalar(std::complex<double>(1, 2));
  CHECK_EQ(a.item<int8_t>(), -2);
  CHECK_EQ(a.item<Half>().bits, 0xc180);
  CHECK(b.item<std::complex<float>>() == std::complex<float>(1, 2));
  CHECK_THROWS(a.item<unsigned>(), FVM_ERR_OUT_OF_RANGE, "");
  CHECK((fvm::items<std::tuple<double, bool>>({a, b}) == std::tuple(-2.75, true)));
  CHECK(fvm::items<std::vector<int>>(std::vector<fvm_tensor *>{a, a}) == std::vector({-2, -2}));

  Half one{0x3c00};
  CHECK(fvm::convert<double>(fvm::dtype_of<Half>, &one) == 1.0);
}

TEST(tensors_are_written_filled_viewed_and_copied) {
  Fixture f;
  fvm::Tensor matrix = f.stream.tensor<float>({2, 3}), transposed = f.stream.tensor<float>({3, 2});
  matrix.write<float>({1, 2, 3, 4, 5, 6});
  matrix.view({}, {}, 4).fill(50);
  transposed.copy_from(matrix.view({3, 2}, {1, 3}));
  CHECK(transposed.to_vector<float>() == std::vector<float>({1, 4, 2, 50, 3, 6}));
}

TEST_WITH(ON_CPU, mistakes_that_c_cannot_see_are_refused) {
  Fixture f;
  fvm::Tensor tensor = f.scalar(1.0f);
  CHECK_THROWS(tensor.write<int32_t>({1}), FVM_ERR_INVALID_ARGUMENT, "the tensor's type");
  CHECK_THROWS(tensor.to_vector<int32_t>(), FVM_ERR_INVALID_ARGUMENT, "the tensor's type");
  CHECK_THROWS(tensor.view({1, 1}, {1}), FVM_ERR_INVALID_ARGUMENT, "1 strides for 2 dimensions");
  CHECK_THROWS(fvm::items<float>({tensor, tensor}), FVM_ERR_INVALID_ARGUMENT, "1 types for 2 tensors");
  CHECK_THROWS(fvm::Tensor().size(), FVM_ERR_INVALID_ARGUMENT, "empty");

  f.stream.submit("mistyped", {}, {tensor}, [](const fvm::Call &call) { *call.output<double>(0) = 1; });
  CHECK_THROWS(tensor.item<float>(), FVM_ERR_OP_FAILED, "the tensor's type");
}

TEST_WITH(ON_CPU, an_op_keeps_its_captures) {
  Fixture f;
  fvm::Tensor x = f.scalar(10), y = f.scalar(0);
  struct alignas(64) Aligned {
    int value;
  };
  // Nothing runs until every closure's original is gone.
  std::atomic<bool> go{false};
  f.stream.submit("gate", {}, {}, [&](const fvm::Call &) { fvm::wait_until([&] { return go.load(); }); });
  for (int i = 1; i <= 3; i++) {
    f.stream.submit("plain", {x}, {y}, [i](const fvm::Call &call) { *call.output<int>(0) += i * *call.input<int>(0); });
  }
  f.stream.submit("move-only", {}, {y},
                  [owned = std::make_unique<int>(100)](const fvm::Call &call) { *call.output<int>(0) += *owned; });
  f.stream.submit("over-aligned", {}, {y}, [aligned = Aligned{1000}](const fvm::Call &call) {
    volatile uintptr_t where = reinterpret_cast<uintptr_t>(&aligned);
    if (where % alignof(Aligned) == 0) *call.output<int>(0) += aligned.value;
  });
  go = true;
  CHECK_EQ(y.item<int>(), 1160);
}

TEST(an_op_launches_on_its_streams_native_handle) {
  Fixture f;
  bool same = false;
  f.stream.submit("look", {}, {},
                  [&, native = f.stream.native()](const fvm::Call &call) { same = call.native_stream() == native; });
  f.stream.synchronize();
  CHECK(same);
}

TEST(captures_and_owners_are_destroyed_once_and_not_by_the_worker) {
  Fixture f;
  std::vector<std::thread::id> destroyers;
  auto owner = [&] {
    return std::shared_ptr<void>(nullptr, [&](void *) { destroyers.push_back(std::this_thread::get_id()); });
  };
  fvm::Tensor tensor = f.scalar(4);

  f.stream.submit("runs", {}, {}, [kept = owner()](const fvm::Call &) {});
  CHECK_THROWS(f.stream.submit("refused", {nullptr}, {}, [kept = owner()](const fvm::Call &) {}),
               FVM_ERR_INVALID_ARGUMENT, "");
  CHECK_THROWS(f.stream.wrap(address<int>(tensor), {-1}, {}, owner()), FVM_ERR_INVALID_ARGUMENT, "");
  fvm::Tensor wrapped = f.stream.wrap(address<int>(tensor), {1}, {}, owner());
  CHECK_EQ(wrapped.item<int>(), 4);
  f.stream.synchronize();
  CHECK_EQ(destroyers.size(), 3);

  wrapped = {};
  f.stream.synchronize();
  CHECK(destroyers == std::vector(4, std::this_thread::get_id()));
}

TEST_WITH(ON_CPU, an_op_fails_by_throwing_or_by_returning_a_code) {
  Fixture f;
  fvm::Tensor tensor = f.stream.tensor<int>();
  auto submit = [&](auto function) { f.stream.submit("doomed", {}, {tensor}, function, FVM_OP_OVERWRITES); };

  submit([](const fvm::Call &) { throw std::domain_error("the matrix is singular"); });
  CHECK_THROWS(tensor.item<int>(), FVM_ERR_OP_FAILED, "the matrix is singular");
  submit([](const fvm::Call &) { throw 7; });
  CHECK_THROWS(tensor.item<int>(), FVM_ERR_OP_FAILED, "not a std::exception");

  enum Code { LAUNCH_FAILED = 719 };
  submit([](const fvm::Call &) { return LAUNCH_FAILED; });
  int32_t code = 0;
  try {
    tensor.item<int>();
  } catch (const fvm::Error &error) {
    code = error.native_error();
  }
  CHECK_EQ(code, 719);
}

TEST_WITH(ON_CPU, a_wait_ends_with_its_condition_its_exception_or_its_timeout) {
  int calls = 0;
  fvm::wait_until([&] { return ++calls >= 5; });
  CHECK_GE(calls, 5);
  CHECK_THROWS(fvm::wait_until([]() -> bool { throw fvm::Error(FVM_ERR_DEVICE, "mine"); }), FVM_ERR_DEVICE, "mine");

  fvm::ReadOptions options;
  options.timeout_ns = 1'000'000;
  CHECK_THROWS(fvm::wait_until([] { return false; }, &options), FVM_ERR_TIMEOUT, "");
}

TEST_WITH(ON_CPU, both_kinds_of_dlpack_tensor_are_imported) {
  Fixture f;
  int value = 6, deletions = 0;
  fvm_tensor_info tensor{&value, fvm::cpu(), 0, fvm::dtype_of<int>, nullptr, nullptr, 0};
  auto deleter = [](auto *self) { ++*self->deletions; };
  DLManagedTensor legacy{tensor, &deletions, deleter};
  DLManagedTensorVersioned versioned{1, 0, &deletions, deleter, 0, tensor};
  CHECK_EQ(f.stream.from_dlpack(&legacy).item<int>(), 6);
  CHECK_EQ(f.stream.from_dlpack(&versioned).item<int>(), 6);
  f.stream.synchronize();
  CHECK_EQ(deletions, 2);
}

TEST_WITH(ON_CPU, closing_consumes_the_vm_unless_it_would_deadlock) {
  fvm::Vm vm;
  fvm::StreamOptions options;
  options.flags = FVM_STREAM_INLINE;
  fvm::Stream stream = vm.stream(fvm::cpu(), options);
  fvm::Tensor tensor = stream.tensor<int>();

  bool ran = false;
  stream.submit("close", {}, {}, [&](const fvm::Call &) {
    CHECK_THROWS(vm.close(), FVM_ERR_WOULD_DEADLOCK, "");
    ran = true;
  });
  CHECK(ran && vm);
  vm.close();
  CHECK(!vm);
  CHECK_THROWS(tensor.item<int>(), FVM_ERR_CLOSED, "");
}
