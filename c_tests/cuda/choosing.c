// Which transport a read takes, from how its thread's recent reads went. Each case has a fresh thread's history.
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "fixture.h"

enum { BATCH = 8 };

static uint64_t kernel_reads(void) { return counters().reads_by_kernel; }

// Each is behind a kernel that runs until the read has waited for a while. Returns how many went by kernel.
static uint64_t read_behind_running_work(CUstream stream, uint32_t *word, uint32_t reads) {
  const uint64_t before = kernel_reads();
  for (uint32_t round = 1; round <= reads; round++) {
    gate closed = close_gate(stream);
    store(stream, word, round, 0);
    CHECK_EQ(read_word(stream, word, OPENING(closed)), round);
  }
  return kernel_reads() - before;
}

static void read_batch(CUstream stream, const uint32_t *word, uint32_t expected, const fvm_read_options *options) {
  fvm_source sources[BATCH];
  uint32_t values[BATCH];
  void *outs[BATCH];
  for (size_t i = 0; i < BATCH; i++) sources[i] = (fvm_source){word, 4}, outs[i] = &values[i];
  CHECK_OK(fvm_read_many(test_device, stream, sources, BATCH, options, outs));
  for (size_t i = 0; i < BATCH; i++) CHECK_EQ(values[i], expected);
}

TEST_WITH(ON_CUDA | ISOLATED, reads_behind_running_work_go_by_kernel_and_then_a_ready_one_passes_a_full_device) {
  CUstream stream = new_stream(), full = new_stream();
  uint32_t *word = new_word(0);
  CHECK_OK(fvm_prepare_with(test_device, FVM_PREPARE_KERNEL_READS));
  const uint64_t by_kernel = read_behind_running_work(stream, word, 20);
  // A busy machine can hold the stand-in's kernel back. fvm then counts that kernel as starved, and copies for a while.
  CHECK_GE(by_kernel, standin() && counters().kernels_starved ? 1 : 18);
  gate closed = fill_device(full);
  CHECK_EQ(read_word(stream, word, OPTIONS(.timeout_ns = 10 * SECOND)), 20);
  open_gate(closed);
}

TEST_WITH(ON_GPU | ISOLATED, ready_values_go_by_copy_again_within_ten_reads) {
  CUstream stream = new_stream();
  uint32_t *word = new_word(0);
  CHECK_OK(fvm_prepare_with(test_device, FVM_PREPARE_KERNEL_READS));
  read_behind_running_work(stream, word, 20);
  for (int i = 0; i < 10; i++) CHECK_EQ(read_word(stream, word, NULL), 20);
  const uint64_t before = kernel_reads();
  for (int i = 0; i < 100; i++) CHECK_EQ(read_word(stream, word, NULL), 20);
  CHECK_EQ(kernel_reads(), before);
}

TEST_WITH(ON_CUDA | ISOLATED, plain_fvm_prepare_and_every_read_after_it_pass_a_full_device) {
  CUstream stream = new_stream(), full = new_stream();
  uint32_t *word = new_word(1);
  gate closed = fill_device(full);
  CHECK_OK(fvm_prepare(test_device));  // Loading a kernel would wait for the gate.
  for (uint64_t transport = 0; transport <= FVM_TRANSPORT_KERNEL; transport++) {
    const fvm_read_options *options = OPTIONS(.transport = transport, .timeout_ns = 10 * SECOND);
    read_batch(stream, word, 1, options);
    CHECK_EQ(read_word(stream, word, options), 1);
  }
  CHECK_EQ(kernel_reads(), 0);
  open_gate(closed);
}

// As a program does that trades messages with a persistent kernel.
TEST_WITH(ON_CUDA | ISOLATED, with_kernels_for_batches_alone_single_reads_never_need_a_multiprocessor) {
  CUstream stream = new_stream(), full = new_stream();
  uint32_t *word = new_word(0), *message = new_word_in(PINNED_MEMORY, 0);
  CHECK_OK(fvm_prepare_with(test_device, FVM_PREPARE_KERNEL_BATCHES));
  CHECK_EQ(read_behind_running_work(stream, word, 10), 0);
  gate closed = fill_device(full);
  for (*message = 1; *message <= 20; ++*message) {
    GPU_CHECK(cu.MemcpyHtoDAsync(word, message, 4, stream));
    CHECK_EQ(read_word(stream, word, OPTIONS(.timeout_ns = 10 * SECOND)), *message);
  }
  open_gate(closed);
}

TEST_WITH(ON_CUDA | ISOLATED, the_environment_can_allow_kernel_reads_after_fvm_prepare_alone) {
  setenv("FVM_TRANSPORT", "auto", 1);
  CHECK_OK(fvm_prepare(test_device));
  CHECK_GE(read_behind_running_work(new_stream(), new_word(0), 4), 1);
}

TEST_WITH(ON_CUDA | ISOLATED, the_environment_can_forbid_kernels_for_batches_too) {
  setenv("FVM_TRANSPORT", "copy", 1);
  uint32_t *word = new_word(0);
  CHECK_OK(fvm_prepare_with(test_device, FVM_PREPARE_KERNEL_READS));
  read_behind_running_work(NULL, word, 6);
  read_batch(NULL, word, 6, NULL);
  CHECK_EQ(kernel_reads(), 0);
}

TEST_WITH(ON_CUDA | ISOLATED | BOTH_STREAM_KINDS, items_behind_running_ops_go_by_kernel_but_not_one_that_reads_ahead) {
  fvm_vm *vm = new_vm();
  fvm_stream *stream = vm_stream(vm, test_device);
  fvm_tensor *tensor = new_scalar(stream);
  CHECK_OK(fvm_prepare_with(test_device, FVM_PREPARE_KERNEL_READS));
  for (uint32_t round = 0; kernel_reads() == 0; round++) {
    CHECK_LE(round, 100);
    CHECK_OK(submit_store(stream, tensor, round, 2 * MILLISECOND));
    CHECK_EQ(item(tensor), round);
  }
  CHECK_OK(submit_store(stream, tensor, 1000, 20 * MILLISECOND));
  gate closed = submit_gate(stream);
  CHECK_OK(fvm_stream_flush(stream));
  CHECK_EQ(item(tensor), 1000);
  CHECK_EQ(kernel_reads(), 1);
  open_gate(closed);
  END_VM(vm, stream, tensor);
}

static bool open_on_third_check(void *closed) {
  static int checks;
  if (++checks % 3 == 0) open_gate(closed);
  return false;
}

TEST_WITH(ON_CUDA | ISOLATED, batches_that_meet_a_full_device_go_by_copies_from_the_third_on) {
  CUstream stream = new_stream(), full = new_stream();
  uint32_t *word = new_word(1);
  CHECK_OK(fvm_prepare_with(test_device, FVM_PREPARE_KERNEL_BATCHES));
  for (int round = 1; round <= 10; round++) {
    gate closed = fill_device(full);
    read_batch(
        stream, word, 1,
        round < 3 ? OPTIONS(.cancelled = open_on_third_check, .context = closed) : OPTIONS(.timeout_ns = 10 * SECOND));
    open_gate(closed);
    GPU_CHECK(cu.StreamSynchronize(full));
  }
  CHECK_GE(counters().kernels_starved, 1);
  CHECK_LE(kernel_reads(), 2);
}

TEST_WITH(ON_CUDA | ISOLATED, beside_large_downloads_a_ready_value_soon_goes_by_kernel) {
  const size_t bytes = standin() ? 32 << 20 : 128 << 20;
  test_skip_if_kernels_are_serial(NULL);
  CUstream stream = new_stream(), other = new_stream();
  uint32_t *word = new_word(1);
  void *large, *target;
  GPU_CHECK(cu.MemAlloc(&large, bytes));
  GPU_CHECK(cu.MemHostAlloc(&target, bytes, 0));
  CHECK_OK(fvm_prepare_with(test_device, FVM_PREPARE_KERNEL_READS));
  for (int round = 1; kernel_reads() == 0; round++) {
    CHECK_LE(round, standin() ? 100 : 9);
    GPU_CHECK(cu.MemcpyDtoHAsync(target, large, bytes, other));
    sleep_for(200 * MICROSECOND);
    CHECK_EQ(read_word(stream, word, NULL), 1);
    GPU_CHECK(cu.StreamSynchronize(other));
  }
}

TEST_WITH(ON_GPU | UNOPENED, while_another_process_keeps_the_gpu_busy_ready_reads_go_by_copies) {
  test_skip_if_kernels_are_serial(NULL);
  int started[2];
  CHECK_EQ(pipe(started), 0);
  const pid_t other = fork();
  test_open_device();
  uint32_t *word = new_word(1);
  if (other == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    store(NULL, word, 1, 5 * SECOND);
    CHECK_EQ(write(started[1], "", 1), 1);
    _exit(cu.CtxSynchronize());
  }
  CUstream stream = new_stream();
  CHECK_OK(fvm_prepare_with(test_device, FVM_PREPARE_KERNEL_READS));
  CHECK_EQ(read(started[0], &(char){0}, 1), 1);
  for (int round = 0; round < 100; round++) {
    sleep_for(MILLISECOND);
    read_batch(stream, word, 1, NULL);
    CHECK_EQ(read_word(stream, word, NULL), 1);
  }
  kill(other, SIGKILL);
  waitpid(other, NULL, 0);
  CHECK_LE(kernel_reads(), 10);
}
