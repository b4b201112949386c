// Redirecting a library's imports, its copy-and-sync pairs, and the observer.
#include <fvm_cudart.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <cstdlib>
#include <cstring>
#include <thread>
#include <vector>

#include "host.hpp"

// The swap calls this for each read-only slot that it writes. When this count runs out, one call fails.
static std::atomic<int> protections_left = -1;
extern "C" int mprotect(void *address, size_t bytes, int access) {
  if (access & PROT_WRITE && protections_left >= 0 && protections_left-- == 0) return errno = EACCES, -1;
  return syscall(SYS_mprotect, address, bytes, access);
}

namespace {

#ifdef __x86_64__
#define PAIR_TEST(name) TEST_WITH(ISOLATED, name)
#else
#define PAIR_TEST(name) [[maybe_unused]] void name()
#endif

// Loaded as ctypes does, so that its runtime's names are not in the global scope.
#define SWAP(name) reinterpret_cast<decltype(&name)>(dlsym(dlopen("libfvm_cudart.so", RTLD_NOW), #name))

constexpr uint64_t kLongNs = 20'000'000;

const Framework &redirected(const char *library = LIBRARY("lazy"), bool (*stand_aside)() = nullptr) {
  const Framework &framework = load(library);
  if (const char *reason = SWAP(fvm_cudart_redirect)(library, stand_aside)) FAIL("%s", reason);
  return framework;
}

uint32_t *pinned_word() {
  void *word;
  GPU_CHECK(cu.MemHostAlloc(&word, 4, 0));
  *static_cast<uint32_t *>(word) = 0;
  return static_cast<uint32_t *>(word);
}

Transfer upload(void *dst, const void *src, size_t bytes = 4) {
  return {dst, src, bytes, cudaMemcpyHostToDevice, nullptr};
}

struct Told {
  uint32_t kind;
  void *stream;
  uint64_t nanoseconds;
};
thread_local std::vector<Told> told;

void observer(uint32_t kind, void *stream, bool ended) {
  thread_local Told begun;
  const uint64_t now = std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
  if (ended) {
    CHECK(begun.kind == kind && begun.stream == stream);
    told.push_back({kind, stream, now - begun.nanoseconds});
  }
  begun = {ended ? 0 : kind, stream, now};
}

void check_a_pair_is_one_read(const char *library) {
  const Framework &framework = redirected(library);
  uint32_t *source = device_words(7), *pinned = pinned_word();
  framework.copy_and_sync(download(pinned, source));
  CHECK_EQ(*pinned, 7);
  CHECK_EQ(reads(), 1);
  CHECK_EQ(syncs(), 0);
  CHECK_EQ(standin()->calls("cuModuleLoadData"), 0);

  // One restore undoes any number of redirections.
  redirected(library);
  SWAP(fvm_cudart_restore)();
  for (int i = 0; i < 2; ++i) framework.copy_and_sync(download(pinned, source));
  CHECK_EQ(reads(), 1);
  CHECK_EQ(syncs(), 2);
}

PAIR_TEST(a_pair_is_one_read_until_the_restore) { check_a_pair_is_one_read(LIBRARY("lazy")); }
PAIR_TEST(the_same_with_read_only_slots) { check_a_pair_is_one_read(LIBRARY("sealed")); }
PAIR_TEST(the_same_with_marked_stubs) { check_a_pair_is_one_read(LIBRARY("marked")); }
PAIR_TEST(the_same_with_runtime_13) { check_a_pair_is_one_read(LIBRARY("newer")); }

TEST_WITH(ISOLATED, a_copy_whose_sync_is_not_certain_does_not_block) {
  const Framework &framework = redirected();
  const gpu_kernels kernels = kernels_load();
  static uint32_t *open = pinned_word();
  uint32_t *source = device_words(7), *pinned = pinned_word();
  for (int i = 0; i < 3; ++i) framework.copy_and_maybe_sync(download(pinned, source), true);
  GPU_CHECK(launch_gate(&kernels, nullptr, open));
  framework.copy_and_maybe_sync(download(pinned, source), false);
  framework.copy_call_and_sync(download(pinned, source), [] { __atomic_store_n(open, 1, __ATOMIC_RELEASE); });
  CHECK_EQ(syncs(), 4);
}

TEST_WITH(ISOLATED, a_copy_to_pinned_memory_does_not_block_if_another_stream_is_synced) {
  const Framework &extension = redirected(EXTENSION);
  const gpu_kernels kernels = kernels_load();
  uint32_t *source = device_words(7), *pinned = pinned_word(), *open = pinned_word();
  CUstream another;
  GPU_CHECK(cu.StreamCreate(&another, CU_STREAM_NON_BLOCKING));
  GPU_CHECK(launch_gate(&kernels, nullptr, open));
  extension.copy_and_sync_another(download(pinned, source), another);
  CHECK_EQ(*pinned, 0);
  __atomic_store_n(open, 1, __ATOMIC_RELEASE);
  extension.sync_device();
  CHECK_EQ(*pinned, 7);
}

PAIR_TEST(once_a_kernel_can_print_a_download_is_left_to_the_runtime_or_ends_with_a_wait_of_the_drivers) {
  const Framework &framework = redirected();
  uint32_t *source = device_words(7), *pinned = pinned_word(), pageable = 0;
  for (int i = 0; i < 40; ++i) framework.copy_and_sync(download(pinned, source));
  CHECK_EQ(syncs() + standin()->calls("cuEventSynchronize"), 0);
  reinterpret_cast<void (*)()>(driver_symbol("standin_kernel_printf"))();
  // An observer makes the calls take the usual way through the swap.
  for (const bool is_observed : {false, true}) {
    SWAP(fvm_cudart_observe)(is_observed ? observer : nullptr);
    for (uint32_t *target : {pinned, &pageable}) {
      // The first is a read, and so is any that follows a long wait. The harness ends an endless case.
      for (const uint64_t before = syncs(); syncs() == before;) {
        *target = 0, told.clear();
        framework.copy_and_sync(download(target, source));
        CHECK_EQ(*target, 7);
        CHECK_EQ(told.size(), is_observed);
      }
    }
  }
  CHECK_GE(reads(), 41);
  CHECK_EQ(standin()->calls("cuEventSynchronize"), reads() - 40);
}

PAIR_TEST(a_pair_that_is_only_passed_on_asks_neither_the_host_nor_the_driver) {
  static int questions;
  const Framework &framework = redirected(LIBRARY("lazy"), [] { return ++questions, false; });
  uint32_t *words = device_words(7), *pinned = pinned_word(), pageable = 0;
  reinterpret_cast<void (*)()>(driver_symbol("standin_kernel_printf"))();
  const auto asked = [] { return standin()->calls("cuPointerGetAttributes") + standin()->calls("cuCtxGetId"); };
  uint64_t asked_before, syncs_before;
  // On a busy machine a wait may be long, and later calls then take the usual way. The harness ends an endless case.
  do {
    questions = 0, asked_before = asked(), syncs_before = syncs(), ++pageable;
    framework.copy_and_sync(upload(words, &pageable));
    framework.copy_and_sync({words + 1, words, 4, cudaMemcpyDeviceToDevice, nullptr});
    framework.copy_and_sync(download(pinned, words + 1));
    CHECK_EQ(*pinned, pageable);
  } while (questions != 0);
  CHECK_EQ(asked(), asked_before);
  CHECK_EQ(syncs() - syncs_before, 3);
}

PAIR_TEST(once_a_kernel_can_print_a_long_download_among_many_short_ones_is_still_a_read) {
  const Framework &framework = redirected();
  const gpu_kernels kernels = kernels_load();
  uint32_t *source = device_words(0), pageable = 0;
  reinterpret_cast<void (*)()>(driver_symbol("standin_kernel_printf"))();
  // Two rounds do, unless a busy machine lets a kernel end before its wait. The harness ends an endless case.
  for (uint32_t value = 1, is_a_read = false; !is_a_read; ++value) {
    for (int i = 0; i < 20; ++i) framework.copy_and_sync(download(&pageable, source));
    const uint64_t before = reads();
    GPU_CHECK(launch_store_word(&kernels, nullptr, source, value, kLongNs));
    framework.copy_and_sync(download(&pageable, source));
    CHECK_EQ(pageable, value);
    is_a_read = reads() > before;
  }
}

TEST_WITH(UNOPENED, with_the_swap_off_a_redirected_call_is_only_observed) {
  setenv("FVM_SWAP", "0", 1);
  test_open_device();
  SWAP(fvm_cudart_observe)(observer);
  uint32_t word = 0;
  CHECK_EQ(redirected().blocking_copy(download(&word, device_words(7))), cudaSuccess);
  CHECK_EQ(word, 7);
  CHECK_EQ(reads(), 0);
  CHECK_EQ(told.size(), 1);
}

PAIR_TEST(a_redirect_that_is_refused_half_way_changes_nothing) {
  const Framework &first = redirected(), &sealed = load(LIBRARY("sealed"));
  uint32_t *source = device_words(7), *pinned = pinned_word();
  for (int written = 0; written < 5; ++written) {
    protections_left = written;
    CHECK(strstr(SWAP(fvm_cudart_redirect)(LIBRARY("sealed"), [] { return true; }), "cannot be written"));
    SWAP(fvm_cudart_observe)(observer);
    sealed.copy_and_sync(download(pinned, source));
    sealed.blocking_copy(download(pinned, source));
    sealed.sync_device();
    CHECK_EQ(told.size(), written);
    first.copy_and_sync(download(pinned, source));
    CHECK_EQ(reads(), written + 1);
  }
}

TEST_WITH(ISOLATED, a_sync_is_made_if_it_could_have_more_to_wait_for) {
  const Framework &framework = redirected();
  uint32_t *source = device_words(7), *pinned = pinned_word(), word = 0, value = 9;
  uint64_t delay_ns = kLongNs;
  void *arguments[] = {&pinned, &value, &delay_ns};
  CUstream another;
  GPU_CHECK(cu.StreamCreate(&another, CU_STREAM_NON_BLOCKING));
  framework.copy_and_sync_another(download(&word, source), another);
  CHECK_EQ(syncs(), 1);
  for (; value < 12; ++value) {
    framework.copy_launch_and_sync(download(&word, source), arguments);
    CHECK_EQ(*pinned, value);
  }
}

TEST_WITH(ISOLATED, a_pair_fails_as_under_stock) {
  const Framework &framework = redirected();
  const auto thrown_by = [&](Transfer transfer) {
    try {
      framework.copy_and_sync(transfer);
    } catch (int code) {
      CHECK_EQ(framework.last_error(), code);
      return code;
    }
    return 0;
  };
  const gpu_kernels kernels = kernels_load();
  uint32_t *source = device_words(7), *pinned = pinned_word();
  CHECK_EQ(thrown_by(download(pinned, nullptr)), CUDA_ERROR_INVALID_VALUE);
  CUstream capturing;
  CUgraph graph;
  GPU_CHECK(cu.StreamCreate(&capturing, CU_STREAM_NON_BLOCKING));
  GPU_CHECK(cu.StreamBeginCapture(capturing, CU_STREAM_CAPTURE_MODE_GLOBAL));
  CHECK_EQ(thrown_by(download(pinned, source, 4, capturing)), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  CHECK_EQ(cu.StreamEndCapture(capturing, &graph), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
  GPU_CHECK(launch_fault(&kernels, nullptr));
  CHECK_EQ(thrown_by(download(pinned, source)), CUDA_ERROR_LAUNCH_FAILED);
  CHECK_EQ(*pinned, 0);
}

TEST_WITH(ISOLATED, an_upload_is_a_barrier_that_waits_with_fvm_after_long_waits) {
  const Framework &framework = redirected();
  const gpu_kernels kernels = kernels_load();
  uint32_t *target = device_words(0), *pinned = pinned_word();
  // Two rounds do, unless a busy machine lets a kernel end before its wait. The harness ends an endless case.
  for (uint32_t value = 1; counters().spins + counters().sleeps == 0; ++value) {
    GPU_CHECK(launch_store_word(&kernels, nullptr, pinned, value, kLongNs));
    framework.copy_and_sync(upload(target, &value));
    CHECK_EQ(*pinned, value);
  }
}

PAIR_TEST(nowait_skips_the_sync_of_small_pageable_uploads_only) {
  setenv("FVM_UPLOADS", " NoWait", 1);
  const Framework &framework = redirected();
  const gpu_kernels kernels = kernels_load();
  uint32_t *target = device_words(0), *open = pinned_word(), value = 5;
  GPU_CHECK(launch_gate(&kernels, nullptr, open));
  framework.copy_and_sync(upload(target, &value));
  value = 6;
  CHECK_EQ(syncs(), 0);
  __atomic_store_n(open, 1, __ATOMIC_RELEASE);
  GPU_CHECK(cu.MemcpyDtoH(&value, target, 4));
  CHECK_EQ(value, 5);

  const std::vector<char> large((64 << 10) + 1);
  framework.copy_and_sync(upload(target, large.data(), large.size()));
  framework.copy_and_sync(upload(target, open));
  unsetenv("FVM_UPLOADS");
  redirected().copy_and_sync(upload(target, &value));
  CHECK_EQ(syncs(), 3);
}

TEST_WITH(ISOLATED, a_library_that_cannot_be_redirected_gets_a_reason) {
  const auto redirect = [](const char *library) { return SWAP(fvm_cudart_redirect)(library, nullptr); };
  CHECK(strstr(redirect(nullptr), "null"));
  CHECK(strstr(redirect(LIBRARY("lazy")), "not loaded"));
  CHECK(strstr(redirect("libc.so.6"), "imports no"));
}

TEST_WITH(ISOLATED, each_redirected_library_keeps_its_own_runtime) {
  const Framework &older = redirected(), &newer = redirected(LIBRARY("newer"));
  uint32_t word = 0;
  CHECK_EQ(newer.blocking_copy(download(&word, nullptr)), cudaErrorInvalidValue);
  CHECK_EQ(older.last_error(), cudaSuccess);
  CHECK_EQ(newer.last_error(), cudaErrorInvalidValue);
}

PAIR_TEST(a_call_is_served_once) {
  const Framework &framework = redirected();
  uint32_t *source = device_words(7), word = 0;
  SWAP(fvm_cudart_observe)(observer);
  standin()->fail("cuMemcpyDtoHAsync", 1, CUDA_ERROR_UNKNOWN);
  framework.copy_and_sync(download(&word, source));
  CHECK_EQ(word, 7);
  CHECK_EQ(reads(), 0);
  CHECK_EQ(told.size(), 1);
}

PAIR_TEST(while_the_host_has_it_stand_aside_calls_are_the_runtimes_and_unobserved) {
  static bool aside;
  const Framework &framework = redirected(LIBRARY("lazy"), [] { return aside; });
  uint32_t *source = device_words(7), *pinned = pinned_word();
  SWAP(fvm_cudart_observe)(observer);
  for (const bool now : {true, false, true}) aside = now, framework.copy_and_sync(download(pinned, source));
  CHECK_EQ(reads(), 1);
  CHECK_EQ(syncs(), 2);
  CHECK_EQ(told.size(), 1);
}

TEST_WITH(ISOLATED, one_librarys_import_can_be_replaced) {
  const auto replace = SWAP(fvm_cudart_replace_import);
  const Framework &framework = load(LIBRARY("sealed")), &other = load(LIBRARY("lazy"));
  const auto function = reinterpret_cast<void (*)()>(+[] { return 42; });
  CHECK(replace(LIBRARY("sealed"), "cudaGetLastError", function) == nullptr);
  CHECK_EQ(framework.last_error(), 42);
  CHECK_EQ(other.last_error(), 0);
  CHECK(strstr(replace(LIBRARY("sealed"), "cudaMalloc", function), "does not import"));
  CHECK(strstr(replace(LIBRARY("sealed"), nullptr, function), "null"));
  CHECK(strstr(replace(LIBRARY("sealed"), "cudaGetLastError", nullptr), "null"));
}

TEST_WITH(ISOLATED, values_stay_right_while_the_swap_goes_on_and_off) {
  const Framework &framework = redirected(LIBRARY("sealed"));
  std::atomic<bool> done = false;
  std::thread toggler([&] {
    while (!done) SWAP(fvm_cudart_restore)(), redirected(LIBRARY("sealed"));
  });
  uint32_t *source = device_words(0), *pinned = pinned_word();
  for (uint32_t i = 1; i <= 300; ++i) {
    GPU_CHECK(cu.MemsetD32Async(source, i, 1, nullptr));
    framework.copy_and_sync(download(pinned, source));
    CHECK_EQ(*pinned, i);
  }
  done = true;
  toggler.join();
}

PAIR_TEST(the_observer_hears_of_each_wait_once_on_its_thread) {
  const Framework &framework = redirected(), &other = redirected(LIBRARY("sealed"));
  const gpu_kernels kernels = kernels_load();
  uint32_t *source = device_words(7), *pinned = pinned_word(), large[1024];
  CUstream stream;
  CUevent event;
  GPU_CHECK(cu.StreamCreate(&stream, CU_STREAM_NON_BLOCKING));
  GPU_CHECK(cu.EventCreate(&event, 0));
  CHECK(SWAP(fvm_cudart_observe)(observer) == nullptr);

  GPU_CHECK(launch_store_word(&kernels, stream, source, 1, 10 * kLongNs));
  framework.copy_and_sync(download(pinned, source, 4, stream));
  framework.copy_and_sync(download(large, source, sizeof large));
  framework.copy_and_sync(upload(source, large));
  framework.copy_and_maybe_sync(download(pinned, source), false);
  CHECK(framework.blocking_copy(download(large, nullptr)) != cudaSuccess);
  other.sync_stream(stream);
  other.sync_device();
  other.sync_event(event);
  std::thread([&] { other.sync_device(), CHECK_EQ(told.size(), 1); }).join();
  CHECK(SWAP(fvm_cudart_observe)(nullptr) == observer);
  other.sync_device();

  const Told expected[] = {{FVM_CUDART_WAIT_DOWNLOAD, stream, kLongNs}, {FVM_CUDART_WAIT_DOWNLOAD, nullptr, 1},
                           {FVM_CUDART_WAIT_UPLOAD, nullptr, 1},        {FVM_CUDART_WAIT_STREAM, stream, 1},
                           {FVM_CUDART_WAIT_DEVICE, nullptr, 1},        {FVM_CUDART_WAIT_EVENT, nullptr, 1}};
  CHECK_EQ(told.size(), std::size(expected));
  for (size_t i = 0; i < told.size(); ++i) {
    CHECK_EQ(told[i].kind, expected[i].kind);
    CHECK(told[i].stream == expected[i].stream);
    CHECK_GE(told[i].nanoseconds, expected[i].nanoseconds);
  }
}

PAIR_TEST(what_the_observer_enqueues_is_not_waited_for_and_its_own_waits_are_not_observed) {
  static const Framework &framework = redirected();
  static const gpu_kernels kernels = kernels_load();
  static uint32_t *open = pinned_word(), calls, large[1024];
  const uint32_t *source = device_words(7);
  SWAP(fvm_cudart_observe)([](uint32_t, void *stream, bool ended) {
    if (!ended) return;
    framework.sync_device();
    if (++calls == 1) GPU_CHECK(launch_gate(&kernels, static_cast<CUstream>(stream), open));
  });
  framework.copy_and_sync(download(large, source, sizeof large));
  CHECK_EQ(calls, 1);
  CHECK_EQ(cu.StreamQuery(nullptr), CUDA_ERROR_NOT_READY);
  __atomic_store_n(open, 1, __ATOMIC_RELEASE);
}

}  // namespace
