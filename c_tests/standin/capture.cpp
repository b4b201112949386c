// Graph capture, as far as it can go wrong for a bystander. A graph is the list of the work that one stream captured.
#include <utility>

#include "model.hpp"

namespace {

// The blocking stream whose capture makes this one unusable, if this is the legacy stream.
Stream *implicit_capture(const Stream &stream) {
  if (&stream != stream.context->legacy) return nullptr;
  for (const auto &other : stream.context->streams) {
    if (other->blocking && capturing(*other)) return other.get();
  }
  return nullptr;
}

bool forbids_unsafe_calls(const Stream &stream) {
  if (!capturing(stream) || stream.capture_mode == CU_STREAM_CAPTURE_MODE_RELAXED) return false;
  if (stream.capture_thread == self.id) return true;
  return stream.capture_mode == CU_STREAM_CAPTURE_MODE_GLOBAL && self.capture_mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
}

}  // namespace

bool capturing(const Stream &stream) { return stream.capture_status != CU_STREAM_CAPTURE_STATUS_NONE; }

CUresult check_legacy_use(const Stream &stream) {
  Stream *capture = implicit_capture(stream);
  if (!capture) return CUDA_SUCCESS;
  capture->capture_status = CU_STREAM_CAPTURE_STATUS_INVALIDATED;
  return CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
}

// Queries, waits, allocations and frees are "potentially unsafe": they fail, and break the capture that forbids them.
CUresult check_unsafe_call() {
  if (self.capture_mode == CU_STREAM_CAPTURE_MODE_RELAXED) return CUDA_SUCCESS;
  for (const Context &context : driver.contexts) {
    for (const auto &stream : context.streams) {
      if (!forbids_unsafe_calls(*stream)) continue;
      stream->capture_status = CU_STREAM_CAPTURE_STATUS_INVALIDATED;
      return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    }
  }
  return CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture_v2(CUstream handle, int mode) {
  ENTER();
  Stream *stream;
  TRY(find_stream(handle, stream));
  if (stream == stream->context->legacy) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
  if (capturing(*stream)) return CUDA_ERROR_ILLEGAL_STATE;
  stream->capture_status = CU_STREAM_CAPTURE_STATUS_ACTIVE;
  stream->captured.clear();
  stream->capture_mode = mode;
  stream->capture_thread = self.id;
  return CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream handle, CUgraph *graph) {
  ENTER();
  Stream *stream;
  TRY(find_stream(handle, stream));
  if (!capturing(*stream)) return CUDA_ERROR_ILLEGAL_STATE;
  const bool intact =
      std::exchange(stream->capture_status, CU_STREAM_CAPTURE_STATUS_NONE) == CU_STREAM_CAPTURE_STATUS_ACTIVE;
  *graph = intact ? reinterpret_cast<CUgraph>(stream) : nullptr;
  return intact ? CUDA_SUCCESS : CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
}

CUresult cuStreamIsCapturing(CUstream handle, int *status) {
  ENTER();
  Stream *stream;
  TRY(find_stream(handle, stream));
  if (implicit_capture(*stream)) return CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
  *status = stream->capture_status;
  return CUDA_SUCCESS;
}

CUresult cuThreadExchangeStreamCaptureMode(int *mode) {
  ENTER();
  if (*mode < CU_STREAM_CAPTURE_MODE_GLOBAL || *mode > CU_STREAM_CAPTURE_MODE_RELAXED) return CUDA_ERROR_INVALID_VALUE;
  std::swap(*mode, self.capture_mode);
  return CUDA_SUCCESS;
}

CUresult cuGraphDestroy(CUgraph graph) {
  ENTER();
  return graph ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

// A graph's handle is the address of its stream, so it must be instantiated before that stream's next capture.
CUresult cuGraphInstantiateWithFlags(CUgraphExec *executable, CUgraph graph, unsigned long long) {
  ENTER();
  *executable = reinterpret_cast<CUgraphExec>(new std::vector<Work>(reinterpret_cast<Stream *>(graph)->captured));
  return CUDA_SUCCESS;
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream handle) {
  ENTER();
  Stream *stream;
  TRY(find_stream(handle, stream));
  for (const Work &work : *reinterpret_cast<std::vector<Work> *>(executable)) TRY(enqueue(*stream, work));
  return CUDA_SUCCESS;
}

CUresult cuGraphExecDestroy(CUgraphExec executable) {
  ENTER();
  delete reinterpret_cast<std::vector<Work> *>(executable);
  return CUDA_SUCCESS;
}
