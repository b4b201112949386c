// A plugin that links the driver, so the swap does not see its calls.
int cuStreamEndCapture(void *stream, void **graph);

int end_capture(void *stream) {
  void *graph;
  return cuStreamEndCapture(stream, &graph);
}
