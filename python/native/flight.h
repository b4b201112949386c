// Reads that the device has not finished, in a queue for each stream. A stream runs in order, so only the oldest read
// of each needs to be asked, and a stream that is stuck holds up no other. The GIL guards all of this.
#ifndef FVM_PYTHON_FLIGHT_H
#define FVM_PYTHON_FLIGHT_H

#include <fvm.h>

// It starts as zeros, but for `pending`.
typedef struct flight {
  fvm_pending *pending;
  bool landed;
  int32_t device;
  uintptr_t stream;
  // The next on its stream. The oldest of a stream also knows the newest, and the oldest of another stream.
  struct flight *next, *newest, *next_stream;
} flight;

// Whether the device is done with the read's sources, which it also is if the read has failed. Never waits.
bool flight_has_landed(flight *self);

// The flight must stay where it is until flights_take_landed has returned it.
void flights_add(flight *self, int32_t device, void *stream);

// Takes the flights that have landed out of their queues, and returns them as a list through `next`.
flight *flights_take_landed(void);

#endif
