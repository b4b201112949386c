// Streams, each a queue with a thread of its own, and the events between them.
#include <pthread.h>

#include <algorithm>
#include <thread>

#include "model.hpp"

namespace {

// In the launch queue of a copy engine, and of the multiprocessors. Events take no place.
constexpr uint64_t kCopyPlaces = 1021, kKernelPlaces = 1022;

void flush(const Point &point) {
  if (!point.stream || point.stream->flushed >= point.ticket) return;
  point.stream->flushed = point.ticket;
  point.stream->wake.notify_one();
}

void block_until(const Point &point) {
  flush(point);
  wait_until(driver.progress, [&] { return reached(point); });
}

void run_next(Stream &stream) {
  const Work work = std::move(stream.queue.front());
  stream.queue.pop_front();
  for (const Point &point : work.after) block_until(point);
  if (!work.run) wait_until(driver.progress, [] { return !driver.events_held; });
  bool &engine_full = stream.context->owner().engine_full[work.engine];
  wait_until(driver.progress, [&] { return !engine_full; });
  engine_full = work.fills_engine;

  if (!stream.context->fault) {
    driver.mutex.unlock();
    if (driver.mode == Mode::slow && random_below(2)) sleep_ns(random_below(300'000));
    if (work.run) work.run();
    driver.mutex.lock();
  }
  if (work.fills_engine) engine_full = false;
  stream.places_taken[work.engine] -= work.places;
  ++stream.finished;
  driver.progress.notify_all();
}

void serve(std::shared_ptr<Stream> stream) {
  self.inside = true;
  self.running = stream.get();
  const Guard guard;
  self.random = driver.seed + (self.id << 32);
  for (;;) {
    wait_until(stream->wake, [&] { return stream->finished < stream->flushed || stream->closed; });
    if (stream->queue.empty()) break;
    run_next(*stream);
  }
  auto &streams = stream->context->streams;
  streams.erase(std::find(streams.begin(), streams.end(), stream));
}

void close_per_thread_streams(void *) {
  const Guard guard;
  for (Context &context : driver.contexts) {
    for (const auto &stream : context.streams) {
      if (stream->owner == self.id) close_stream(*stream);
    }
  }
}

Stream &per_thread_stream(Context &context) {
  for (const auto &stream : context.streams) {
    if (stream->owner == self.id && !stream->closed) return *stream;
  }
  static pthread_key_t at_thread_exit;
  [[maybe_unused]] static const int created = pthread_key_create(&at_thread_exit, close_per_thread_streams);
  pthread_setspecific(at_thread_exit, &self);

  Stream &stream = open_stream(context, true);
  stream.owner = self.id;
  return stream;
}

// The legacy stream waits for every blocking stream of its context, and they for it.
std::vector<Point> implicit_dependencies(const Stream &stream) {
  std::vector<Point> points;
  const Stream *legacy = stream.context->legacy;
  for (const auto &other : stream.context->streams) {
    const bool ordered = stream.blocking && other->blocking && (&stream == legacy) != (other.get() == legacy);
    if (ordered && !reached(tail(*other))) points.push_back(tail(*other));
  }
  return points;
}

// What a query or a synchronise of the stream covers.
CUresult find_outstanding(CUstream handle, std::vector<Point> &points) {
  Stream *stream;
  TRY(find_stream(handle, stream));
  TRY(stream->context->fault);
  TRY(check_legacy_use(*stream));
  if (capturing(*stream)) {
    stream->capture_status = CU_STREAM_CAPTURE_STATUS_INVALIDATED;
    return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
  }
  TRY(check_unsafe_call());
  if (stream == stream->context->legacy) points = implicit_dependencies(*stream);
  points.push_back(tail(*stream));
  return CUDA_SUCCESS;
}

CUresult check_observable(const Event &event) {
  TRY(event.context->fault);
  return event.captured ? CUDA_ERROR_CAPTURED_EVENT : check_unsafe_call();
}

CUresult query(const Point point) {
  flush(point);
  if (reached(point)) return CUDA_SUCCESS;
  // Unlike a real device, this one needs a core, which a caller that spins would keep from it.
  driver.mutex.unlock();
  std::this_thread::yield();
  driver.mutex.lock();
  return CUDA_ERROR_NOT_READY;
}

}  // namespace

Stream &open_stream(Context &context, bool blocking) {
  const auto stream = std::make_shared<Stream>();
  stream->context = &context;
  stream->blocking = blocking;
  context.streams.push_back(stream);
  // As in the real driver, the thread starts in this library. A std::thread would start in libstdc++.
  const auto start = [](void *shared) -> void * {
    serve(*std::unique_ptr<std::shared_ptr<Stream>>(static_cast<std::shared_ptr<Stream> *>(shared)));
    return nullptr;
  };
  pthread_t thread;
  if (pthread_create(&thread, nullptr, start, new std::shared_ptr(stream))) misuse("no thread can be started");
  pthread_detach(thread);
  return *stream;
}

void close_stream(Stream &stream) {
  stream.closed = true;
  stream.wake.notify_one();
}

CUresult find_stream(CUstream handle, Stream *&stream) {
  if (handle && handle != CU_STREAM_LEGACY && handle != CU_STREAM_PER_THREAD) {
    stream = &driver.streams[handle];
    return CUDA_SUCCESS;
  }
  Context *context = current_context();
  if (!context || !context->id) return usable(context);
  stream = handle == CU_STREAM_PER_THREAD ? &per_thread_stream(*context) : context->legacy;
  return CUDA_SUCCESS;
}

Point tail(Stream &stream) { return {stream.shared_from_this(), stream.enqueued}; }

bool reached(const Point &point) { return !point.stream || point.stream->finished >= point.ticket; }

CUresult enqueue(Stream &stream, Work work) {
  TRY(stream.context->fault);
  TRY(check_legacy_use(stream));
  if (stream.capture_status == CU_STREAM_CAPTURE_STATUS_INVALIDATED) return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
  if (capturing(stream)) {
    stream.captured.push_back(std::move(work));
    return CUDA_SUCCESS;
  }

  uint64_t &taken = stream.places_taken[work.engine];
  const uint64_t places = work.engine == multiprocessor ? kKernelPlaces : kCopyPlaces;
  if (work.engine != no_engine && taken + work.places > places) {
    about_to_wait();
    flush(tail(stream));
    wait_until(driver.progress, [&] { return taken + work.places <= places; });
  }
  taken += work.places;
  for (Point &point : implicit_dependencies(stream)) work.after.push_back(std::move(point));
  stream.queue.push_back(std::move(work));
  ++stream.enqueued;
  if (driver.mode != Mode::lazy) flush(tail(stream));
  return CUDA_SUCCESS;
}

CUresult wait_for(Point point) {
  about_to_wait();
  return block_for(point);
}

CUresult block_for(Point point) {
  block_until(point);
  print_ring();
  return point.stream ? point.stream->context->fault : CUDA_SUCCESS;
}

CUresult wait_for_device(Context &context) {
  std::vector<Point> points;
  for (const auto &stream : context.streams) points.push_back(tail(*stream));
  for (const Point &point : points) flush(point);
  for (const Point &point : points) wait_for(point);
  return context.fault;
}

CUresult cuStreamCreate(CUstream *handle, unsigned flags) {
  ENTER();
  set_up();
  TRY(usable(current_context()));
  *handle = driver.streams.add(open_stream(*current_context(), !(flags & CU_STREAM_NON_BLOCKING)).shared_from_this());
  return CUDA_SUCCESS;
}

CUresult cuStreamDestroy_v2(CUstream handle) {
  ENTER();
  Stream &stream = driver.streams[handle];
  close_stream(stream);
  driver.streams.live.erase(handle);
  return stream.context->fault;
}

CUresult cuStreamGetCtx(CUstream handle, CUcontext *context) {
  ENTER();
  Stream *stream;
  TRY(find_stream(handle, stream));
  if (stream->context->parent && driver.version >= 12060 && driver.version <= 12090) return CUDA_ERROR_NOT_SUPPORTED;
  *context = reinterpret_cast<CUcontext>(stream->context);
  return CUDA_SUCCESS;
}

CUresult cuStreamGetCtx_v2(CUstream handle, CUcontext *context, CUgreenCtx *green) {
  ENTER();
  Stream *stream;
  TRY(find_stream(handle, stream));
  *context = reinterpret_cast<CUcontext>(&stream->context->owner());
  *green = reinterpret_cast<CUgreenCtx>(stream->context->parent ? stream->context : nullptr);
  return CUDA_SUCCESS;
}

CUresult cuStreamGetId(CUstream handle, unsigned long long *id) {
  ENTER();
  Stream *stream;
  TRY(find_stream(handle, stream));
  TRY(check_unsafe_call());  // Stricter than driver 580, since nothing promises that it is safe.
  static uint64_t last_id;
  *id = stream->id = stream->id ? stream->id : ++last_id;
  return CUDA_SUCCESS;
}

CUresult cuStreamQuery(CUstream handle) {
  ENTER();
  std::vector<Point> points;
  TRY(find_outstanding(handle, points));
  for (const Point &point : points) TRY(query(point));
  return CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream handle) {
  ENTER();
  std::vector<Point> points;
  TRY(find_outstanding(handle, points));
  for (const Point &point : points) TRY(wait_for(point));
  return CUDA_SUCCESS;
}

CUresult cuStreamWaitEvent(CUstream handle, CUevent event, unsigned) {
  ENTER();
  Stream *stream;
  TRY(find_stream(handle, stream));
  std::vector<Point> points = driver.events[event].others;
  points.push_back(driver.events[event].point);
  return enqueue(*stream, {[] {}, points});
}

CUresult cuEventCreate(CUevent *event, unsigned) {
  ENTER();
  set_up();
  TRY(usable(current_context()));
  *event = driver.events.add(std::make_shared<Event>(Event{current_owner()}));
  return CUDA_SUCCESS;
}

CUresult cuEventDestroy_v2(CUevent event) {
  ENTER();
  const CUresult result = driver.events[event].context->fault;
  driver.events.live.erase(event);
  return result;
}

CUresult cuEventRecord(CUevent event, CUstream handle) {
  ENTER();
  Stream *stream;
  TRY(find_stream(handle, stream));
  if (driver.events[event].context != &stream->context->owner()) return CUDA_ERROR_INVALID_HANDLE;
  TRY(enqueue(*stream, {}));
  driver.events[event] = {&stream->context->owner(), tail(*stream), capturing(*stream)};
  return CUDA_SUCCESS;
}

EXPORT CUresult cuCtxRecordEvent(CUcontext handle, CUevent event) {
  ENTER();
  Context &context = *reinterpret_cast<Context *>(handle);
  TRY(usable(&context));
  TRY(check_unsafe_call());
  driver.events[event] = {&context.owner()};
  for (const auto &stream : context.streams) driver.events[event].others.push_back(tail(*stream));
  return CUDA_SUCCESS;
}

CUresult cuEventQuery(CUevent event) {
  ENTER();
  TRY(check_observable(driver.events[event]));
  for (const Point &other : std::vector(driver.events[event].others)) TRY(query(other));
  const Point point = driver.events[event].point;
  TRY(query(point));
  if (Stream *stream = point.stream.get(); stream && point.ticket > stream->late_after) {
    if (point.ticket <= stream->late_until && stream->late_queries-- > 0) return CUDA_ERROR_NOT_READY;
    stream->late_after = point.ticket;
  }
  return CUDA_SUCCESS;
}

CUresult cuEventSynchronize(CUevent event) {
  ENTER();
  TRY(check_observable(driver.events[event]));
  for (const Point &other : std::vector(driver.events[event].others)) TRY(wait_for(other));
  return wait_for(driver.events[event].point);
}

// Events keep no time here, so this only says whether both are done.
CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end) {
  ENTER();
  *milliseconds = 0;
  TRY(query(driver.events[start].point));
  return query(driver.events[end].point);
}
