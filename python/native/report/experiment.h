// Measures what a loop would gain if a line did not wait. This part only decides: it reads no clock and calls no
// driver.
//
// The line still waits, so no value changes. Afterwards its stream is given a backlog as long as the wait was, which
// is what it would have had if the host had run on, and the wait is taken off the clock. That clock then shows, at the
// end of each wait, when the device would have got that far. A pair compares a few such steps with a few plain ones.
//
// The next wait cuts a backlog short, and the rest of it is only counted. So a step takes at most the host's time plus
// the device's, however many lines would have waited for the same backlog.
#ifndef FVM_PYTHON_EXPERIMENT_H
#define FVM_PYTHON_EXPERIMENT_H

#include <stdbool.h>
#include <stdint.h>

enum { MOST_PAIRS = 64 };

// Nanoseconds for each call of the line. fvm/_report/_gain.py has the same fields.
typedef struct {
  // On the experiment's clock, with the waits and without; and how much of the first was waiting.
  double plain, spared, waited;
  // Over both: on the wall's clock, and how long DataLoader workers were busy.
  double real, loading;
} pair;

// All that is known about sparing one line, or all lines together.
typedef struct {
  int64_t spent;
  int pair_count;
  pair pairs[MOST_PAIRS];
} trial;

// Who waited, and for what.
typedef struct {
  uintptr_t thread;
  int32_t device;
  void *stream;
} lane;

// It starts as zeros, and is in the experiment's list from its first wait on.
typedef struct line {
  struct line *next;
  lane lane;
  // The steps in a row that it has made on that lane, and the last reason why it had to start again.
  uint64_t steps;
  const char *obstacle;
  int64_t calls, waited, last_call, last_step;
  // How many of its pairs were given up because it stayed away, though it came back later.
  int absences;
  trial trial;
} line;

typedef struct {
  line *line;
  lane lane;
  // Why no backlog can stand for this wait, or null.
  const char *obstacle;
  // When it ended, how long it was, and how much of the last backlog it cut short.
  int64_t end, waited, cut;
  // A running total.
  double loading;
} wait_seen;

typedef enum { PLAIN, LEAD_IN, SPARED, SPELLS } spell_kind;

typedef struct {
  int64_t calls, time, real, waited;
  double loading;
} spell;

// It starts as zeros.
typedef struct {
  line *lines;
  trial together;
  // What the experiment's clock is behind the wall's, and what the pairs have added to the program's run.
  int64_t off_the_clock, added;

  // The pair under way, whose steps are those of `anchor`. Both are null between pairs.
  trial *trial;
  line *anchor;
  // Null until the anchor has begun a step, and then the rest of the pair's order.
  const spell_kind *order;
  spell spells[SPELLS];
  int steps_left, patience, others_steps;
  int64_t chosen;
  uint32_t chance;
} experiment;

// Takes each wait as it ends. Returns the backlog to give its stream now, in nanoseconds, or 0.
int64_t experiment_after(experiment *self, const wait_seen *wait);

// After a backlog: the host has spent this long on enqueuing it, or could not.
void experiment_discount(experiment *self, int64_t nanoseconds);
void experiment_give_up(experiment *self, const char *obstacle);

// Forgets all, and leaves each of its lines as zeros.
void experiment_reset(experiment *self);

// Whether the next wait will be longer than the program's own.
bool experiment_disturbs(const experiment *self);

#endif
