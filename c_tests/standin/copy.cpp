// Copies and fills, including which of them make the caller wait, and how their bytes reach the host.
#include <algorithm>
#include <cstring>
#include <numeric>

#include "model.hpp"

namespace {

constexpr size_t kLargestStaged = 64 << 10;  // From pageable memory, without waiting for the stream.
constexpr size_t kLargestPolled = 4096;      // A reader may be watching up to this many bytes land.
constexpr size_t kFillsEngine = 32 << 20;
constexpr size_t kLargestPitch = INT32_MAX;

// One side of a copy: `height` rows of `width` bytes.
struct Rows {
  const void *start;
  size_t width, height = 1, pitch = width;

  size_t span() const { return (height - 1) * pitch + width; }
  size_t offset(size_t byte) const { return byte / width * pitch + byte % width; }
};

enum class Place { invalid, pageable, pinned, device };

Place place_of(const Rows &rows) {
  if (rows.height > 1 && (rows.pitch < rows.width || rows.pitch > kLargestPitch)) return Place::invalid;
  if (!rows.start) return Place::invalid;
  if (!is_device_address(rows.start) && !find_allocation(rows.start, 1)) return Place::pageable;
  const Allocation *allocation = find_allocation(rows.start, rows.span());
  if (!allocation || allocation->released || !allocation->accessible) return Place::invalid;
  return allocation->kind == Allocation::pinned ? Place::pinned : Place::device;
}

CUresult check_known(const Rows &rows) {
  const Place place = place_of(rows);
  return place == Place::pinned || place == Place::device ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

char *locate(const Rows &rows, Place place) {
  if (place == Place::pageable) return static_cast<char *>(const_cast<void *>(rows.start));
  const Guard guard;
  return contents(rows.start, rows.span());
}

std::vector<char> pack(const char *source, const Rows &rows) {
  std::vector<char> bytes(rows.width * rows.height);
  for (size_t row = 0; row < rows.height; ++row) {
    memcpy(&bytes[row * rows.width], source + row * rows.pitch, rows.width);
  }
  return bytes;
}

// Atomic stores, because a polling reader races with them by design.
void trickle(char *target, const Rows &rows, const std::vector<char> &bytes) {
  std::vector<size_t> order(bytes.size());
  std::iota(order.begin(), order.end(), 0);
  const bool scrambled = driver.mode == Mode::scrambled;
  for (int pass = 0; pass < (scrambled ? 2 : 1); ++pass) {
    for (size_t i = 1; scrambled && i < order.size(); ++i) std::swap(order[i], order[random_below(i + 1)]);
    const size_t pause_at = random_below(order.size());
    for (size_t i = 0; i < order.size(); ++i) {
      if (scrambled && i == pause_at) sleep_ns(random_below(40'000));
      __atomic_store_n(target + rows.offset(order[i]), bytes[order[i]], __ATOMIC_RELEASE);
    }
  }
}

void unpack(const Rows &rows, Place place, const std::vector<char> &bytes) {
  char *target = locate(rows, place);
  if (place == Place::pinned && bytes.size() <= kLargestPolled) return trickle(target, rows, bytes);
  for (size_t row = 0; row < rows.height; ++row) {
    memcpy(target + row * rows.pitch, &bytes[row * rows.width], rows.width);
  }
}

CUresult copy(const Rows &target, const Rows &source, CUstream handle, bool wait = false) {
  Stream *stream;
  TRY(find_stream(handle, stream));
  if (target.width == 0 || target.height == 0) return stream->context->fault;
  const Place to = place_of(target), from = place_of(source);
  if (to == Place::invalid || from == Place::invalid) return CUDA_ERROR_INVALID_VALUE;

  const bool idle = reached(tail(*stream));
  const size_t bytes = source.width * source.height;
  const Engine engine = to != Place::device ? download_engine : from == Place::device ? multiprocessor : upload_engine;
  if (from == Place::pageable && to == Place::device && bytes <= kLargestStaged) {
    const auto run = [=, staged = pack(locate(source, from), source)] { unpack(target, to, staged); };
    TRY(enqueue(*stream, {run, {}, engine, 1 + bytes / 4200}));  // The bytes themselves are in the queue.
  } else {
    const auto run = [=] { unpack(target, to, pack(locate(source, from), source)); };
    TRY(enqueue(*stream, {run, {}, engine, 1, engine == download_engine && bytes >= kFillsEngine}));
    // The caller's own CPU takes part in a copy with pageable memory, and makes one from host to host.
    wait |= from == Place::pageable || to == Place::pageable || (from == Place::pinned && to == Place::pinned);
  }
  if (!wait || capturing(*stream)) return CUDA_SUCCESS;
  // With nothing ahead of it, a download waits only for its own bytes.
  return idle && from == Place::device && to == Place::pageable ? block_for(tail(*stream)) : wait_for(tail(*stream));
}

template <typename Element>
CUresult fill(CUdeviceptr target, size_t pitch, Element value, size_t width, size_t height, CUstream handle) {
  Stream *stream;
  TRY(find_stream(handle, stream));
  if (width == 0 || height == 0) return stream->context->fault;
  const Rows rows = {target, width * sizeof value, height, pitch};
  TRY(check_known(rows));
  if ((reinterpret_cast<uintptr_t>(target) | (height > 1 ? pitch : 0)) % sizeof value) return CUDA_ERROR_INVALID_VALUE;
  const auto run = [=] {
    char *start = locate(rows, Place::device);
    for (size_t row = 0; row < height; ++row) {
      std::fill_n(reinterpret_cast<Element *>(start + row * pitch), width, value);
    }
  };
  return enqueue(*stream, {run, {}, multiprocessor});
}

Rows rows_of(const CUmemcpy2DSide &side, const CUDA_MEMCPY2D &whole) {
  const auto *start = static_cast<const char *>(side.memory_type == CU_MEMORYTYPE_HOST ? side.host : side.device);
  return {start + side.y * side.pitch + side.x_in_bytes, whole.width_in_bytes, whole.height, side.pitch};
}

}  // namespace

void deliver(char *target, const std::vector<char> &bytes) {
  if (!bytes.empty()) trickle(target, {target, bytes.size()}, bytes);
}

// The blocking copies, with the suffix of their names and the default stream that they use.
#define BLOCKING_COPIES(suffix, stream)                                                           \
  EXPORT CUresult cuMemcpyDtoH_v2##suffix(void *target, const void *source, size_t bytes) {       \
    ENTER();                                                                                      \
    if (bytes) TRY(check_known({source, bytes}));                                                 \
    return copy({target, bytes}, {source, bytes}, stream, true);                                  \
  }                                                                                               \
  EXPORT CUresult cuMemcpyHtoD_v2##suffix(CUdeviceptr target, const void *source, size_t bytes) { \
    ENTER();                                                                                      \
    if (bytes) TRY(check_known({target, bytes}));                                                 \
    return copy({target, bytes}, {source, bytes}, stream, true);                                  \
  }                                                                                               \
  EXPORT CUresult cuMemcpy##suffix(CUdeviceptr target, const void *source, size_t bytes) {        \
    ENTER();                                                                                      \
    const bool on_device = is_device_address(target) && is_device_address(source);                \
    return copy({target, bytes}, {source, bytes}, stream, !on_device);                            \
  }

BLOCKING_COPIES(, CU_STREAM_LEGACY)
BLOCKING_COPIES(_ptds, CU_STREAM_PER_THREAD)

CUresult cuMemcpyDtoHAsync_v2(void *target, const void *source, size_t bytes, CUstream stream) {
  ENTER();
  if (bytes) TRY(check_known({source, bytes}));
  return copy({target, bytes}, {source, bytes}, stream);
}

CUresult cuMemcpyHtoDAsync_v2(CUdeviceptr target, const void *source, size_t bytes, CUstream stream) {
  ENTER();
  if (bytes) TRY(check_known({target, bytes}));
  return copy({target, bytes}, {source, bytes}, stream);
}

CUresult cuMemcpyAsync(CUdeviceptr target, const void *source, size_t bytes, CUstream stream) {
  ENTER();
  return copy({target, bytes}, {source, bytes}, stream);
}

CUresult cuMemcpyPeerAsync(CUdeviceptr target, CUcontext, const void *source, CUcontext, size_t bytes,
                           CUstream stream) {
  ENTER();
  if (bytes) TRY(check_known({target, bytes}));
  if (bytes) TRY(check_known({source, bytes}));
  return copy({target, bytes}, {source, bytes}, stream);
}

CUresult cuMemcpy2DAsync_v2(const CUDA_MEMCPY2D *whole, CUstream stream) {
  ENTER();
  return copy(rows_of(whole->dst, *whole), rows_of(whole->src, *whole), stream);
}

CUresult cuMemsetD32Async(CUdeviceptr target, unsigned value, size_t count, CUstream stream) {
  ENTER();
  return fill(target, 0, value, count, 1, stream);
}

CUresult cuMemsetD2D8Async(CUdeviceptr target, size_t pitch, unsigned char value, size_t width, size_t height,
                           CUstream stream) {
  ENTER();
  return fill(target, pitch, value, width, height, stream);
}

CUresult cuMemsetD2D16Async(CUdeviceptr target, size_t pitch, unsigned short value, size_t width, size_t height,
                            CUstream stream) {
  ENTER();
  return fill(target, pitch, value, width, height, stream);
}

CUresult cuMemsetD2D32Async(CUdeviceptr target, size_t pitch, unsigned value, size_t width, size_t height,
                            CUstream stream) {
  ENTER();
  return fill(target, pitch, value, width, height, stream);
}
