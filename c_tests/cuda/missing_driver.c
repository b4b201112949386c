// Without a driver, with an old one, or without a device, CUDA is an error and the CPU still works.
#include "fixture.h"

static void check_no_device(const char *reason) {
  uint32_t word = 1, out = UNTOUCHED;
  const fvm_device cuda = {FVM_DEVICE_CUDA, 0}, cpu = {FVM_DEVICE_CPU, 0};
  fvm_vm *vm = new_vm();
  fvm_stream *stream = NULL;
  CHECK_ERROR(fvm_read(cuda, NULL, &word, 4, &out), FVM_ERR_NO_DEVICE, reason);
  CHECK_ERROR(fvm_prepare(cuda), FVM_ERR_NO_DEVICE, reason);
  CHECK_ERROR(fvm_stream_create(vm, cuda, NULL, &stream), FVM_ERR_NO_DEVICE, reason);
  CHECK(out == UNTOUCHED && stream == NULL);

  stream = vm_stream(vm, cpu);
  fvm_tensor *tensor = wrap_word(stream, &word);
  CHECK_EQ(item(tensor), 1);
  END_VM(vm, stream, tensor);
}

// For these two, CMake puts a libcuda.so.1 in front of the machine's own.
static void require_driver(const char *trouble) {
  const char *found = driver_load();
  if (!found || !strstr(found, trouble)) test_skip("run this through ctest, which provides the driver");
}

TEST_WITH(ON_CPU, no_driver_is_an_error) {
  require_driver("no CUDA driver");
  check_no_device("driver");
}

TEST_WITH(ON_CPU, a_driver_that_lacks_functions_is_an_error) {
  require_driver("too old");
  check_no_device("12.0");
}

TEST_WITH(ON_STANDIN | UNOPENED, a_driver_older_than_12_is_an_error_and_is_examined_only_once) {
  setenv("STANDIN_VERSION", "11080", 1);
  check_no_device("12.0");
  driver_load();
  const uint64_t before = standin()->calls("cuDriverGetVersion");
  check_no_device("12.0");
  CHECK_EQ(standin()->calls("cuDriverGetVersion"), before);
}

TEST_WITH(ON_STANDIN | UNOPENED, a_driver_without_devices_is_an_error) {
  setenv("STANDIN_DEVICES", "0", 1);
  check_no_device("CUDA_ERROR_NO_DEVICE");
}

TEST_WITH(ON_CUDA | UNOPENED, fvm_starts_the_driver_if_nobody_has) {
  const fvm_status status = fvm_read(test_device, NULL, NULL, 0, NULL);
  test_open_device();
  CHECK_OK(status);
}
