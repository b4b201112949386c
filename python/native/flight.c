#include "flight.h"

#include <pthread.h>

// One call looks at no more busy streams than this, so that its time does not grow with their number. They take turns.
enum { MOST_BUSY_STREAMS = 16 };

// CU_STREAM_PER_THREAD, which names another stream on each thread.
static void *const PER_THREAD = (void *)2;

// The oldest flight of each stream.
static flight *streams, **streams_end = &streams;
static size_t stream_count;

bool flight_has_landed(flight *self) {
  bool ready;
  if (!self->landed) self->landed = fvm_pending_test(self->pending, &ready) != FVM_OK || ready;
  return self->landed;
}

static void push_stream(flight *oldest, flight *newest) {
  oldest->newest = newest;
  oldest->next_stream = NULL;
  *streams_end = oldest;
  streams_end = &oldest->next_stream;
  stream_count++;
}

static flight *pop_stream(void) {
  flight *oldest = streams;
  streams = oldest->next_stream;
  if (!streams) streams_end = &streams;
  stream_count--;
  return oldest;
}

void flights_add(flight *self, int32_t device, void *stream) {
  self->device = device;
  self->stream = stream == PER_THREAD ? (uintptr_t)pthread_self() : (uintptr_t)stream;
  for (flight *oldest = streams; oldest; oldest = oldest->next_stream) {
    if (oldest->device != self->device || oldest->stream != self->stream) continue;
    oldest->newest->next = self;
    oldest->newest = self;
    return;
  }
  push_stream(self, self);
}

flight *flights_take_landed(void) {
  flight *landed = NULL;
  for (size_t left = stream_count, busy = 0; left > 0 && busy < MOST_BUSY_STREAMS; left--) {
    flight *oldest = pop_stream(), *newest = oldest->newest;
    while (oldest && flight_has_landed(oldest)) {
      flight *taken = oldest;
      oldest = taken->next;
      taken->next = landed;
      landed = taken;
    }
    if (!oldest) continue;
    push_stream(oldest, newest);
    busy++;
  }
  return landed;
}
