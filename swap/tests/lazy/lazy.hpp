// What the cases of lazy syncs share. Each case is a plain CUDA program that checks its own values, so it must pass
// without the swap too. With FVM_LAZY_SYNCS set, it also checks that the sync which it is about was really put off.
#pragma once

#include <setjmp.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "runtime.hpp"

extern "C" {
#include "harness.h"
#include "host.h"
#include "standin.h"
}

// Lazy syncs can end for good, so each case has a process of its own.
#define LAZY_TEST(name) TEST_WITH(ON_CUDA | ISOLATED, name)

// How long the kernel runs whose result a case looks at. A host that does not wait for it sees the old value.
constexpr int64_t kSlow = 20 * MILLISECOND;
constexpr uint32_t kOld = 0x01010101, kNew = 7;

inline uint32_t download(const uint32_t *source, cudaStream_t stream) {
  uint32_t value = 0;
  MUST(cudaMemcpyAsync(&value, source, sizeof value, cudaMemcpyDeviceToHost, stream));
  MUST(cudaStreamSynchronize(stream));
  return value;
}

// The thread's mask is then as it would be inside that signal's handler.
inline void block_a_handled_signal() {
  signal(SIGUSR1, [](int) {});
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGUSR1);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
}

// With 0, no signal is blocked.
inline void block_only(int number) {
  sigset_t signals;
  sigemptyset(&signals);
  if (number) sigaddset(&signals, number);
  sigprocmask(SIG_SETMASK, &signals, nullptr);
}

inline void set_a_jump_target() {
  jmp_buf target;
  setjmp(target);
}

enum class Sync { stream, device };

// A program that has made thousands of needless syncs. Its two streams are not ordered with each other, nor with the
// legacy stream.
class Program {
 public:
  const cudaStream_t first = new_stream(cudaStreamNonBlocking), second = new_stream(cudaStreamNonBlocking);
  // Each starts as kOld.
  uint32_t *const result = allocate(Memory::device, 1), *const other = allocate(Memory::device, 1);

  // With `false`, it has made hardly any syncs yet.
  explicit Program(bool makes_needless_syncs = true) {
    // A kernel's first launch loads it, which would wait for the device in the middle of a case.
    MUST(store(first, other, 1));
    MUST(launch(KERNEL(gate), 1, first, other));
    MUST(add(first, other, other, 1));
    reset();
    // A sanitizer makes each of them slow, and has nothing more to find in the later ones.
    if (makes_needless_syncs) needless_syncs(test_is_sanitized() ? 50 : 2000);
  }

  void reset() {
    MUST(cudaDeviceSynchronize());
    MUST(store(first, result, kOld));
    MUST(store(first, other, kOld));
    MUST(cudaDeviceSynchronize());
  }

  void needless_syncs(int count) {
    make_a_run_of_short_syncs();
    for (int i = 0; i < count; ++i) {
      MUST(add(first, counter_, counter_, 1));
      MUST(i % 2 ? cudaStreamSynchronize(first) : cudaDeviceSynchronize());
    }
    make_a_run_of_short_syncs();  // Other processes can make those syncs so long that lazy syncs pause.
  }

  // Launches the slow kernel, which stores kNew as it ends.
  void store_slowly(cudaStream_t stream, uint32_t *target) {
    launched_at_ = unseen_time();
    MUST(store(stream, target, kNew, kSlow));
  }

  // If this is false, the slow kernel is certainly still running, so nothing has waited for it.
  bool may_have_ended() const { return unseen_time() - launched_at_ >= kSlow * 9 / 10; }

  // Has a slow kernel on the first stream store kNew, and syncs.
  void produce(uint32_t *target, Sync kind = Sync::stream) {
    store_slowly(first, target);
    sync(kind);
  }

  // The same for `result`, where the sync must be put off.
  void produce_lazily(Sync kind = Sync::stream) {
    settle();
    store_slowly(first, result);
    sync_lazily(kind);
  }

  // Only so many syncs in a row are put off. A download starts that count again.
  void settle() {
    MUST(cudaDeviceSynchronize());
    uint32_t value;
    MUST(cudaMemcpy(&value, counter_, sizeof value, cudaMemcpyDeviceToHost));
  }

  void sync(Sync kind) { MUST(kind == Sync::stream ? cudaStreamSynchronize(first) : cudaDeviceSynchronize()); }

  // Syncs behind the slow kernel, and says whether that sync returned without waiting.
  bool is_put_off(Sync kind) {
    const uint64_t waits = driver_waits();
    sync(kind);
    return controls ? driver_waits() == waits : !may_have_ended();
  }

  void sync_lazily(Sync kind = Sync::stream) { CHECK_EQ(is_put_off(kind), expects_lazy_syncs()); }

  static bool expects_lazy_syncs() { return setting("FVM_LAZY_SYNCS", 0); }

  // Null on a GPU. They are looked up only once, since `dlsym` makes the swap wait.
  const standin_api *const controls = standin();

  // How often the stand-in has been asked to wait.
  uint64_t driver_waits() const {
    if (!controls) return 0;
    return controls->calls("cuStreamSynchronize") + controls->calls("cuCtxSynchronize") +
           controls->calls("cuEventSynchronize");
  }

 private:
  uint32_t *const counter_ = allocate(Memory::device, 1);
  int64_t launched_at_ = 0;
};

// Runs `look` behind a stream sync that was put off, and again behind a device sync.
template <typename Look>
void behind_each_sync(Program &program, Look look) {
  for (const Sync kind : {Sync::stream, Sync::device}) {
    program.produce_lazily(kind);
    look();
    program.reset();
  }
}

// Behind a sync that was put off, the call returns only when the slow kernel has ended.
template <typename Call>
void check_that_it_waits(Program &program, const char *name, Call call) {
  program.produce_lazily();
  call();
  if (!program.may_have_ended()) FAIL("%s returned before the kernel had ended", name);
}

// A kernel that never ends has had its sync put off, and then `give_up` ends the process with `status`.
inline void check_that_it_ends(int status, void (*give_up)()) {
  if (!Program::expects_lazy_syncs()) test_skip("without lazy syncs, the sync itself would never return");
  const pid_t child = fork();
  if (child == 0) {
    test_open_device();
    Program program;
    MUST(store(program.first, program.other, 0));
    program.settle();
    MUST(launch(KERNEL(gate), 1, program.first, program.other));
    program.sync_lazily();
    give_up();
    abort();
  }
  int actual = -1;
  CHECK_EQ(waitpid(child, &actual, 0), child);
  CHECK(WIFEXITED(actual));
  CHECK_EQ(WEXITSTATUS(actual), status);
}

// If the swap waited, the gate would fault after 20 seconds, and the status would be 1.
#define GIVING_UP(name, status, ...)                 \
  TEST_WITH(ON_STANDIN | UNOPENED, name) {           \
    check_that_it_ends(status, [] { __VA_ARGS__; }); \
  }

inline void check_that_it_ends_lazy_syncs(void (*call)()) {
  Program program;
  check_that_it_waits(program, "the call that ends lazy syncs", call);
  program.store_slowly(program.first, program.result);
  CHECK(!program.is_put_off(Sync::stream));
}
