// The stand-in's model of a driver. One mutex guards all of it: a call holds it throughout, except while it waits,
// and a stream's thread holds it except while it runs a piece of work.
#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "standin.h"

#define EXPORT extern "C" __attribute__((visibility("default")))
#define DECLARE(name, suffix, parameters) EXPORT CUresult cu##name##suffix parameters;
DRIVER_FUNCTIONS(DECLARE)
DRIVER_GREEN_FUNCTIONS(DECLARE)
DECLARE(StreamGetCtx, _v2, (CUstream stream, CUcontext *context, CUgreenCtx *green))

#define TRY(expression) \
  if (const CUresult failure = (expression)) return failure

// Starts every exported function.
#define ENTER()      \
  const Guard guard; \
  TRY(admit(__func__))

struct Context;
struct Stream;

// The moment when a stream has finished its first `ticket` pieces of work.
struct Point {
  std::shared_ptr<Stream> stream;
  uint64_t ticket = 0;
};

// What runs a piece of work. A stream has a launch queue for each, and a copy within the device is a kernel.
enum Engine { no_engine, multiprocessor, download_engine, upload_engine, engine_count };

struct Work {
  std::function<void()> run;  // Empty for an event.
  std::vector<Point> after = {};
  Engine engine = no_engine;
  uint64_t places = 1;        // In the launch queue.
  bool fills_engine = false;  // While it runs, no other stream's work on that engine starts.
};

struct Stream : std::enable_shared_from_this<Stream> {
  Context *context = nullptr;
  uint64_t id = 0;        // Given when it is first asked for.
  bool blocking = false;  // Ordered with the legacy stream.
  uint64_t owner = 0;     // The thread, for a per-thread stream.
  bool closed = false;    // Its thread ends once the queue is empty.
  std::deque<Work> queue;
  uint64_t enqueued = 0, flushed = 0, finished = 0;  // Only flushed work may start.
  uint64_t places_taken[engine_count] = {};
  uint64_t late_after = 0, late_until = 0;  // The events between these tickets seem unfinished,
  int late_queries = 0;                     // to this many more queries.
  std::condition_variable wake;

  int capture_status = CU_STREAM_CAPTURE_STATUS_NONE;
  int capture_mode = 0;
  uint64_t capture_thread = 0;
  std::vector<Work> captured;  // By the latest capture.
};

struct Event {
  Context *context;
  Point point = {};
  bool captured = false;
  std::vector<Point> others = {};  // An event of a whole context has a point on each stream.
};

struct Module {
  Context *context;
  std::string ptx;
};

struct Function {
  Context *context;
  std::string name;
  std::vector<size_t> parameter_sizes;
  bool waits_for_predecessor;
};

struct Allocation {
  enum Kind { device, pinned, managed };
  Context *context;
  Kind kind;
  char *address;  // What the caller sees.
  size_t size;
  char *bytes = nullptr;  // Where the contents are.
  uint64_t id = 0;
  bool registered = false;  // The caller's own memory.
  bool accessible = true;
  bool pooled = false;
  bool born = true;       // For stream-ordered memory, not until its stream gets there.
  bool released = false;  // The caller has freed it, though its stream may not have got there.
};

// Never freed, so that a primary context keeps its address across a reset.
struct Context {
  int device;
  bool primary;
  unsigned long long id = 0;  // Zero while it is not alive.
  CUresult fault = CUDA_SUCCESS;
  Stream *legacy = nullptr;
  std::vector<std::shared_ptr<Stream>> streams = {};  // Including closed ones that still have work.
  Context *parent = nullptr;                          // Of a green context.
  bool engine_full[engine_count] = {};
  unsigned flags = 0;
  bool can_print = false;
  uint64_t holder = 0, holds = 0;  // The thread that has a green context current, and how often.

  // The context that holds its memory, events and modules.
  Context &owner() { return parent ? *parent : *this; }
};

[[noreturn]] __attribute__((format(printf, 1, 2))) void misuse(const char *format, ...);

// Handles are never reused, so a dead one is always recognised.
template <typename Handle, typename Object>
struct Handles {
  const char *kind;
  uintptr_t last;
  std::map<Handle, std::shared_ptr<Object>> live = {};

  Handle add(std::shared_ptr<Object> object) {
    return live.emplace(reinterpret_cast<Handle>(last += 16), std::move(object)).first->first;
  }
  Object &operator[](Handle handle) {
    const auto found = live.find(handle);
    if (found == live.end()) misuse("%p is not a live %s", static_cast<void *>(handle), kind);
    return *found->second;
  }
  void forget(const Context &context) {
    for (auto i = live.begin(); i != live.end();) i = i->second->context == &context ? live.erase(i) : std::next(i);
  }
};

enum class Mode { prompt, slow, scrambled, lazy };

struct Driver {
  Driver();

  Mode mode;
  int seed, devices, version, concurrent_managed_access, capability, memory_pools, host_page_tables, memory_mib;

  std::mutex mutex;
  std::condition_variable progress;  // Some stream has finished a piece of work.
  bool initialized = false, shut_down = false, forked = false;
  bool waits_forbidden = false, events_held = false, events_late = false, set_up_held = false;

  std::deque<Context> contexts;  // The primary ones first, by device.
  Handles<CUstream, Stream> streams{"stream", 0x1000'0000'0000};
  Handles<CUevent, Event> events{"event", 0x2000'0000'0000};
  Handles<CUmodule, Module> modules{"module", 0x3000'0000'0000};
  Handles<CUfunction, Function> functions{"function", 0x4000'0000'0000};
  std::map<const char *, Allocation> allocations;  // By address.
  std::map<const char *, size_t> reservations;     // Address ranges of the virtual memory API.
  std::map<std::string, standin_kernel> twins;
};

// Never destroyed: streams' threads and callers' exit handlers outlive static destructors.
extern Driver &driver;

// Plain data, so that it works while a thread exits, and never allocated, so that malloc may look at it.
struct Thread {
  bool inside;
  uint64_t id;
  int capture_mode;
  size_t depth;
  Context *contexts[16];
  Stream *running;  // On a stream's thread.
  uint64_t random;
};
extern __thread Thread self __attribute__((tls_model("initial-exec")));

// calls.cpp
struct Guard {
  Guard();
  ~Guard();
  bool was_inside;
};
CUresult admit(const char *function);
void wait_until(std::condition_variable &condition, const std::function<bool()> &ready);
void about_to_wait();
void set_up();
void count(const char *name);
uint64_t random_below(uint64_t limit);
void sleep_ns(uint64_t nanoseconds);

// context.cpp
CUresult usable(const Context *context);
Context *current_context();
Context *current_owner();
void tear_down(Context &context);

// stream.cpp
Stream &open_stream(Context &context, bool blocking);
void close_stream(Stream &stream);
CUresult find_stream(CUstream handle, Stream *&stream);
Point tail(Stream &stream);
bool reached(const Point &point);
CUresult enqueue(Stream &stream, Work work);
CUresult wait_for(Point point);
CUresult block_for(Point point);  // The same, even where a test forbids waits.
CUresult wait_for_device(Context &context);

// capture.cpp
bool capturing(const Stream &stream);
CUresult check_legacy_use(const Stream &stream);
CUresult check_unsafe_call();

// memory.cpp
bool is_device_address(const void *pointer);
Allocation *find_allocation(const void *pointer, size_t bytes);
bool reaches(const Context &context, const Allocation &allocation);
char *contents(const void *pointer, size_t bytes);
void free_allocations(const Context &context);

// copy.cpp
void deliver(char *target, const std::vector<char> &bytes);

// printing.cpp
void print_ring();

// kernel.cpp and twins.cpp
void fault(CUresult code);
std::map<std::string, standin_kernel> built_in_twins();
