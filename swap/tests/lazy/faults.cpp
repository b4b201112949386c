// A kernel faults, and the program checks only the sync behind it. However the program goes on, it must fail, and the
// error must be named: by the program under stock, and by the swap if that sync was put off.
#include <fcntl.h>
#include <sys/wait.h>

#include <string>

#include "../blas_thread.hpp"
#include "gpu.h"
#include "lazy.hpp"

namespace {

constexpr char kReached[] = "launching the kernel that faults\n";

void fault_and_then(void (*go_on)()) {
  test_open_device();
  Program program;
  // This loads the kernel without running it, since a grid of no threads is refused.
  CHECK(launch(KERNEL(fault), 0, program.first) != cudaSuccess);
  cudaGetLastError();
  program.needless_syncs(100);
  program.settle();

  fputs(kReached, stderr);
  program.store_slowly(program.first, program.result);
  MUST(launch(KERNEL(fault), 1, program.first));
  if (const cudaError_t code = cudaStreamSynchronize(program.first)) {
    // The runtime and the driver give a kernel's fault the same number.
    fprintf(stderr, "the program saw %s\n", gpu_result_name(static_cast<CUresult>(code)));
    _exit(EXIT_FAILURE);
  }
  go_on();
  exit(EXIT_SUCCESS);
}

void check_that_it_fails(void (*go_on)()) {
  int ends[2];
  CHECK_EQ(pipe(ends), 0);
  const pid_t child = fork();
  if (child == 0) {
    dup2(ends[1], STDERR_FILENO);
    fault_and_then(go_on);
  }
  close(ends[1]);
  std::string errors;
  char chunk[256];
  for (ssize_t count; (count = read(ends[0], chunk, sizeof chunk)) > 0;) errors.append(chunk, count);
  int status;
  CHECK_EQ(waitpid(child, &status, 0), child);

  const auto says = [&](const char *text) { return errors.find(text) != std::string::npos; };
  if (!says(kReached)) test_open_device();  // This skips the case if there is no GPU.
  const bool named = says(Program::expects_lazy_syncs() ? "fvm: " : "the program saw ") && says("CUDA_ERROR_");
  if (!says(kReached) || !named || !WIFEXITED(status) || WEXITSTATUS(status) == 0) {
    FAIL("the wait status is %#x, and standard error has: %s", status, errors.c_str());
  }
}

}  // namespace

#define FAULT_TEST(name, ...)                 \
  TEST_WITH(ON_CUDA | UNOPENED, name) {       \
    check_that_it_fails([] { __VA_ARGS__; }); \
  }

FAULT_TEST(a_fault_is_not_hidden_by_exit, exit(EXIT_SUCCESS))
FAULT_TEST(a_fault_is_not_hidden_by_an_exit_without_handlers, _exit(EXIT_SUCCESS))
FAULT_TEST(a_fault_is_not_hidden_by_quick_exit, quick_exit(EXIT_SUCCESS))
FAULT_TEST(a_fault_is_not_hidden_by_another_threads_exit, join(spawn([](void *) { exit(EXIT_SUCCESS); }, nullptr)))
TEST_WITH(ON_CUDA | UNOPENED, a_fault_is_not_hidden_by_an_exit_on_a_librarys_own_thread) {
  BlasThread::skip_if_hidden();
  BlasThread::load();
  check_that_it_fails([] { BlasThread([] { exit(EXIT_SUCCESS); }); });
}
FAULT_TEST(a_fault_is_not_hidden_by_exec, execlp("true", "true", nullptr))
#if __GLIBC_PREREQ(2, 34)
FAULT_TEST(a_fault_is_not_hidden_by_execveat, {
  char name[] = "true", *arguments[] = {name, nullptr};
  execveat(AT_FDCWD, "/bin/true", arguments, environ, 0);
})
#endif
FAULT_TEST(a_fault_is_not_hidden_by_blocking_a_signal_that_has_a_handler, block_a_handled_signal())
FAULT_TEST(a_fault_is_not_hidden_by_an_exit_in_a_signal_handler, {
  signal(SIGTERM, [](int) { exit(EXIT_SUCCESS); });
  raise(SIGTERM);
})
FAULT_TEST(a_fault_is_not_hidden_by_a_reset, cudaDeviceReset())

FAULT_TEST(a_fault_is_not_hidden_by_more_syncs, for (int i = 0; i < 100; ++i) cudaDeviceSynchronize())

FAULT_TEST(a_fault_is_not_hidden_by_writing_a_result_that_was_not_checked, {
  void *word = nullptr;
  uint32_t value = 0;
  cudaMalloc(&word, sizeof value);
  cudaMemcpy(&value, word, sizeof value, cudaMemcpyDeviceToHost);
  FILE *file = tmpfile();
  fprintf(file, "%u\n", value);
  fclose(file);
})
