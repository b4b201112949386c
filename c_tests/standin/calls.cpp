// What every driver call passes through, and the controls that tests have over it.
#include <pthread.h>

#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string_view>
#include <thread>

#include "model.hpp"

namespace {

struct Ledger {
  std::map<std::string, uint64_t, std::less<>> counts;
  uint64_t total = 0;
  std::string fail_name;
  uint64_t fail_in = 0;
  CUresult fail_with = CUDA_SUCCESS;
  std::function<void()> while_failing;
  const char *failed = nullptr;
};
Ledger &ledger = *new Ledger;
__thread const char *current_call;

int setting(const char *name, int otherwise) {
  const char *value = getenv(name);
  return value ? atoi(value) : otherwise;
}

Mode mode_setting() {
  const char *value = getenv("STANDIN_MODE");
  const std::string_view name = value ? value : "prompt";
  if (name == "prompt") return Mode::prompt;
  if (name == "slow") return Mode::slow;
  if (name == "scrambled") return Mode::scrambled;
  if (name == "lazy") return Mode::lazy;
  misuse("STANDIN_MODE is %s, not prompt, slow, scrambled or lazy", value);
}

}  // namespace

__thread Thread self;
Driver &driver = *new Driver;

Driver::Driver()
    : mode(mode_setting()),
      seed(setting("STANDIN_SEED", 1)),
      devices(setting("STANDIN_DEVICES", 2)),
      version(setting("STANDIN_VERSION", 12000)),
      concurrent_managed_access(setting("STANDIN_CONCURRENT_MANAGED_ACCESS", 1)),
      capability(setting("STANDIN_CAPABILITY", 9)),
      memory_pools(setting("STANDIN_MEMORY_POOLS", 1)),
      host_page_tables(setting("STANDIN_HOST_PAGE_TABLES", 0)),
      memory_mib(setting("STANDIN_MEMORY_MIB", 0)),
      twins(built_in_twins()) {
  for (int device = 0; device < devices; ++device) contexts.push_back({device, true});
  pthread_atfork([] { driver.mutex.lock(); }, [] { driver.mutex.unlock(); },
                 [] {
                   driver.forked = driver.initialized;
                   driver.mutex.unlock();
                 });
}

void misuse(const char *format, ...) {
  fprintf(stderr, "stand-in driver: misuse in %s: ", current_call ? current_call : "queued work");
  va_list arguments;
  va_start(arguments, format);
  vfprintf(stderr, format, arguments);
  va_end(arguments);
  fputc('\n', stderr);
  abort();
}

Guard::Guard() : was_inside(self.inside) {
  static uint64_t threads = 0;
  self.inside = true;
  driver.mutex.lock();
  if (!self.id) self.id = ++threads;
}

Guard::~Guard() {
  driver.mutex.unlock();
  self.inside = was_inside;
}

CUresult admit(const char *function) {
  const std::string_view name(function, strcspn(function, "_"));
  auto count = ledger.counts.find(name);
  if (count == ledger.counts.end()) count = ledger.counts.emplace(name, 0).first;
  ++count->second;
  ++ledger.total;
  current_call = function;

  if (ledger.fail_in && (ledger.fail_name.empty() || ledger.fail_name == name) && --ledger.fail_in == 0) {
    ledger.failed = count->first.c_str();
    const CUresult result = ledger.fail_with;
    if (const auto run = ledger.while_failing) {
      driver.mutex.unlock();
      run();
      driver.mutex.lock();
    }
    return result;
  }
  if (name == "cuDriverGetVersion") return CUDA_SUCCESS;
  if (driver.shut_down) return CUDA_ERROR_DEINITIALIZED;
  if (driver.forked || !(driver.initialized || name == "cuInit")) return CUDA_ERROR_NOT_INITIALIZED;
  return CUDA_SUCCESS;
}

void wait_until(std::condition_variable &condition, const std::function<bool()> &ready) {
  std::unique_lock lock(driver.mutex, std::adopt_lock);
  condition.wait(lock, ready);
  lock.release();
}

void about_to_wait() {
  if (driver.waits_forbidden) misuse("this call waits for the device, which the test forbids");
}

void count(const char *name) { ++ledger.counts[name]; }

void set_up() {
  wait_until(driver.progress, [] { return !driver.set_up_held; });
}

uint64_t random_below(uint64_t limit) {
  self.random = self.random * 6364136223846793005u + 1442695040888963407u;
  return (self.random >> 33) % limit;
}

void sleep_ns(uint64_t nanoseconds) { std::this_thread::sleep_for(std::chrono::nanoseconds(nanoseconds)); }

CUresult cuGetErrorName(CUresult result, const char **name) {
#define NAME(constant, code) \
  case code:                 \
    *name = #constant;       \
    return CUDA_SUCCESS;
  switch (result) { DRIVER_RESULTS(NAME) }
  *name = nullptr;
  return CUDA_ERROR_INVALID_VALUE;
}

namespace controls {

void emulate(const char *kernel, standin_kernel twin) {
  const Guard guard;
  driver.twins[kernel] = twin;
}

bool inside() { return self.inside; }

standin_stats stats() {
  const Guard guard;
  standin_stats stats = {0, 0, 0, driver.streams.live.size(), driver.events.live.size()};
  for (const auto &[address, allocation] : driver.allocations) {
    if (allocation.released) continue;
    (allocation.kind == Allocation::pinned ? stats.pinned_bytes : stats.device_bytes) += allocation.size;
    if (allocation.pooled) stats.pooled_bytes += allocation.size;
  }
  return stats;
}

uint64_t calls(const char *name) {
  const Guard guard;
  return name ? ledger.counts[name] : ledger.total;
}

void fail(const char *name, uint64_t nth, CUresult result) {
  const Guard guard;
  ledger.fail_name = name ? name : "";
  ledger.fail_in = nth;
  ledger.fail_with = result;
  ledger.while_failing = nullptr;
  ledger.failed = nullptr;
}

void while_failing(void (*run)(void *), void *argument) {
  const Guard guard;
  ledger.while_failing = [=] { run(argument); };
}

const char *failed() {
  const Guard guard;
  return ledger.failed;
}

void forbid_waits(bool forbid) {
  const Guard guard;
  driver.waits_forbidden = forbid;
}

void make_events_late(bool late) {
  const Guard guard;
  driver.events_late = late;
}

void hold_events(bool hold) {
  const Guard guard;
  driver.events_held = hold;
  driver.progress.notify_all();
}

void hold_set_up(bool hold) {
  const Guard guard;
  driver.set_up_held = hold;
  driver.progress.notify_all();
}

void shut_down() {
  const Guard guard;
  driver.shut_down = true;
  for (size_t i = 0; i < driver.contexts.size(); ++i) tear_down(driver.contexts[i]);
}

EXPORT const standin_api standin_controls = {
    emulate,      inside,           stats,       calls,       fail,     while_failing, failed,
    forbid_waits, make_events_late, hold_events, hold_set_up, shut_down};

}  // namespace controls
