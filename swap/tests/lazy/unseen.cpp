// Code that links the driver, so that the swap does not see its calls.
#include <dlfcn.h>
#include <sys/mman.h>

#include <functional>
#include <string>

#include "../blas_thread.hpp"
#include "lazy.hpp"

namespace {

// `read_directly` of ../direct.c.
using DirectReader = uint32_t (*)(const uint32_t *source, void *stream);

// The executable has that function if it links the driver itself. Otherwise a plugin that does is loaded now.
DirectReader find_direct_reader() {
  void *function = dlsym(RTLD_DEFAULT, "read_directly");
  if (!function) {
    void *plugin = dlopen(getenv("DIRECT_PLUGIN"), RTLD_NOW);
    if (!plugin) FAIL("%s", dlerror());
    function = dlsym(plugin, "read_directly");
  }
  return reinterpret_cast<DirectReader>(function);
}

void check_direct_reads(Program &program, DirectReader read) {
  for (const Sync kind : {Sync::stream, Sync::device}) {
    program.reset();
    program.needless_syncs(100);
    program.produce(program.result, kind);
    CHECK_EQ(read(program.result, program.second), kNew);
  }
}

// `load` loads a plugin whose constructor reads a result, just after the sync for that result has been put off.
void check_a_read_at_load(const char *file, const std::function<void *(const char *path)> &load) {
  Program program;
  uint32_t value = 0;
  char addresses[64];
  snprintf(addresses, sizeof addresses, "%p %p %p", static_cast<void *>(program.result),
           static_cast<void *>(program.second), static_cast<void *>(&value));
  setenv("READ_AT_LOAD", addresses, 1);
  const std::string path = path_of_mock(file);
  program.produce_lazily();
  if (!load(path.c_str())) FAIL("%s", dlerror());
  CHECK_EQ(value, kNew);
}

}  // namespace

LAZY_TEST(code_that_links_the_driver_sees_the_result) {
  const auto read = find_direct_reader();
  Program program;
  check_direct_reads(program, read);
}

LAZY_TEST(a_plugin_that_links_the_driver_sees_the_result_though_it_is_loaded_late) {
  Program program;
  program.produce_lazily();
  const auto read = find_direct_reader();
  CHECK_EQ(read(program.result, program.second), kNew);
  check_direct_reads(program, read);
}

LAZY_TEST(a_constructor_sees_the_result_though_its_library_has_no_start_files) {
  if (test_is_sanitized()) test_skip("a sanitizer calls dlopen through a pointer that it has looked up");
  check_a_read_at_load("libcudart_direct_bare.so", [](const char *path) { return dlopen(path, RTLD_NOW); });
}

LAZY_TEST(a_constructor_sees_the_result_after_a_jump_out_of_a_handler) {
  if (test_is_sanitized()) test_skip("a sanitizer calls dlopen through a pointer that it has looked up");
  static void *back[5];  // The swap cannot see the compiler's own kind of jump, after which the signal stays blocked.
  check_a_read_at_load("libcudart_direct.so", [](const char *path) {
    signal(SIGUSR1, [](int) { __builtin_longjmp(back, 1); });
    if (!__builtin_setjmp(back)) raise(SIGUSR1);
    return dlopen(path, RTLD_NOW);
  });
}

LAZY_TEST(a_constructor_sees_the_result_though_dlmopen_loads_it) {
  check_a_read_at_load("libcudart_direct_bare.so",
                       [](const char *path) { return dlmopen(LM_ID_BASE, path, RTLD_NOW); });
}

LAZY_TEST(a_constructor_sees_the_result_though_a_saved_pointer_loads_it_with_a_library_of_the_drivers) {
  void *(*const volatile saved)(const char *, int) = dlopen;
  check_a_read_at_load("libcudart_direct_with_nvml.so", [&](const char *path) { return saved(path, RTLD_NOW); });
}

LAZY_TEST(a_pending_dlerror_outlives_syncs_that_are_put_off) {
  Program program;
  program.produce_lazily();
  load_mock("libopenblas.so");
  CHECK(!dlopen("libabsent.so", RTLD_NOW));
  program.reset();
  program.produce_lazily();
  CHECK(dlerror());
}

LAZY_TEST(a_variable_that_held_dlopen_keeps_what_the_program_put_there) {
  void **opener = static_cast<void **>(dlsym(load_mock("libplain_plugin.so"), "opener"));
  *opener = opener;
  Program program;
  program.produce_lazily();
  CHECK(*opener == opener);
}

LAZY_TEST(the_clock_of_a_plugin_that_is_bound_deeply_includes_the_kernel) {
  if (test_is_sanitized()) test_skip("a sanitizer refuses RTLD_DEEPBIND");
  Program program;
  void *plugin = dlopen(path_of_mock("libplain_plugin.so").c_str(), RTLD_LAZY | RTLD_DEEPBIND);
  if (!plugin) FAIL("%s", dlerror());
  const auto read_a_clock = reinterpret_cast<void (*)()>(dlsym(plugin, "read_a_clock"));
  program.settle();
  program.produce(program.result);
  read_a_clock();
  CHECK(program.may_have_ended());
}

LAZY_TEST(a_plugin_that_could_keep_the_address_of_times_ends_lazy_syncs) {
  check_that_it_ends_lazy_syncs([] { load_mock("libno_plt_plugin.so"); });
}

LAZY_TEST(so_does_such_a_plugin_that_was_linked_without_libc) {
  check_that_it_ends_lazy_syncs([] { load_mock("libuntyped_plugin.so"); });
}

LAZY_TEST(a_plugin_in_a_namespace_of_its_own_ends_lazy_syncs) {
  if (test_is_sanitized()) test_skip("the plugin would bring a second copy of the sanitizer");
  check_that_it_ends_lazy_syncs([] {
    if (!dlmopen(LM_ID_NEWLM, path_of_mock("libplain_plugin.so").c_str(), RTLD_NOW)) FAIL("%s", dlerror());
  });
}

// The addresses in its file are then higher than the amount that the loader adds to them.
LAZY_TEST(a_plugins_clock_waits_though_the_plugin_could_not_be_loaded_at_its_own_address) {
  if (test_is_sanitized()) test_skip("a sanitizer may call times through a pointer that it has looked up");
  CHECK(mmap(reinterpret_cast<void *>(0x400000000000), 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) != MAP_FAILED);
  const auto read_ticks = reinterpret_cast<long (*)(void *)>(dlsym(load_mock("libprelinked_plugin.so"), "read_ticks"));
  Program program;
  check_that_it_waits(program, "times", [&] { read_ticks(nullptr); });
}

LAZY_TEST(a_librarys_own_function_named_times_is_still_the_one_that_is_called) {
  if (test_is_sanitized()) test_skip("a sanitizer has a function of that name too");
  Program program;
  void *plugin = dlopen(path_of_mock("libown_times_plugin.so").c_str(), RTLD_LAZY);
  const auto read_ticks = reinterpret_cast<long (*)(void *)>(dlsym(plugin, "read_ticks"));
  program.produce_lazily();
  CHECK_EQ(read_ticks(nullptr), -42);
}
