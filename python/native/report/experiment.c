#include "experiment.h"

#include <stddef.h>

enum {
  // A call ends a step if it comes this long after the one before, so a burst of calls is one step.
  STEP_GAP = 1000000,
  // In a loop with no such gap, a step is this long.
  LONGEST_STEP = 10000000,
  // A real launch queue fills too. And a display's watchdog kills a kernel that runs for seconds.
  LONGEST_BACKLOG = 1000000000,
  WARM_UP_STEPS = 8,
  SPELL_STEPS = 4,
  // The anchor's loop has ended once each other line has made this many steps without it.
  // That doubles each time, so that a line which waits only once in hundreds of steps gets its turn too.
  PATIENCE_STEPS = 24,
  MOST_DOUBLINGS = 8,
  MOST_LINES_TRIED = 4,
  FEWEST_PAIRS = 4,
  // A line that waits under a twentieth as long as the first can gain little, and gets half the time.
  MINOR = 20,
};

// Backlogs build up over a step, which is not counted. Chance picks the order, so no rhythm of the loop favours a side.
static const spell_kind ORDERS[2][4] = {{PLAIN, LEAD_IN, SPARED, SPELLS}, {LEAD_IN, SPARED, PLAIN, SPELLS}};

static bool same_stream(lane a, lane b) { return a.device == b.device && a.stream == b.stream; }

static bool same_lane(lane a, lane b) { return a.thread == b.thread && same_stream(a, b); }

static bool is_warm(const line *it) { return it->steps >= WARM_UP_STEPS; }

bool experiment_disturbs(const experiment *self) { return self->order && *self->order != PLAIN; }

static void end_pair(experiment *self, int64_t now) {
  self->trial->spent += now - self->chosen;
  self->trial = NULL, self->anchor = NULL, self->order = NULL;
}

void experiment_give_up(experiment *self, const char *obstacle) {
  self->anchor->obstacle = obstacle;
  self->anchor->steps = 0;
  end_pair(self, self->anchor->last_call > self->chosen ? self->anchor->last_call : self->chosen);
}

void experiment_reset(experiment *self) {
  for (line *it = self->lines, *next; it; it = next) next = it->next, *it = (line){0};
  *self = (experiment){0};
}

void experiment_discount(experiment *self, int64_t nanoseconds) { self->off_the_clock += nanoseconds; }

// Returns whether this call ends one of the line's steps.
static bool note(experiment *self, const wait_seen *wait, int64_t now) {
  line *it = wait->line;
  if (!it->lane.thread) {
    it->next = self->lines, self->lines = it;
    it->lane = wait->lane;
  }
  const char *obstacle = same_lane(it->lane, wait->lane) ? wait->obstacle : "it waits on several threads or streams";
  const bool ends_step = now - it->last_call >= STEP_GAP || now - it->last_step >= LONGEST_STEP;
  it->steps = obstacle ? 0 : it->steps + ends_step;
  if (obstacle) it->obstacle = obstacle;
  if (ends_step) it->last_step = now;
  it->lane = wait->lane;
  it->last_call = now;
  it->calls++;
  if (!experiment_disturbs(self)) it->waited += wait->waited;
  return ends_step;
}

// Of the lines that have waited since the last choice, it takes those that wait most and then all together, in turns.
static void choose(experiment *self, int64_t now) {
  line *top[MOST_LINES_TRIED] = {0};
  int count = 0;
  for (line *it = self->lines; it; it = it->next) {
    if (!is_warm(it) || it->last_call < self->chosen) continue;
    count++;
    line *rest = it;
    for (line **place = top; rest && place < top + MOST_LINES_TRIED; place++) {
      if (*place && (*place)->waited >= rest->waited) continue;
      line *displaced = *place;
      *place = rest, rest = displaced;
    }
  }
  int64_t least = INT64_MAX;
  for (int i = 0; i < MOST_LINES_TRIED && top[i]; i++) {
    const int64_t spent = top[i]->trial.spent * (top[i]->waited < top[0]->waited / MINOR ? 2 : 1);
    if (spent >= least || top[i]->trial.pair_count == MOST_PAIRS) continue;
    least = spent, self->anchor = top[i], self->trial = &top[i]->trial;
  }
  // All together is the figure that counts most, and the noisiest. So once each line has a figure, it gets more time.
  const int weight = self->trial && self->trial->pair_count >= FEWEST_PAIRS ? 3 : 1;
  if (count > 1 && self->together.spent / weight < least && self->together.pair_count < MOST_PAIRS) {
    self->anchor = top[0], self->trial = &self->together;
  }
  self->chosen = now;
  self->patience = count * PATIENCE_STEPS << (self->anchor ? self->anchor->absences : 0);
  self->others_steps = 0;
}

static void keep_pair(experiment *self) {
  const spell *plain = &self->spells[PLAIN], *lead_in = &self->spells[LEAD_IN], *spared = &self->spells[SPARED];
  const double calls = plain->calls + lead_in->calls + spared->calls, real = plain->real + lead_in->real + spared->real;
  const pair made = {.plain = (double)plain->time / plain->calls,
                     .spared = (double)spared->time / spared->calls,
                     .waited = (double)plain->waited / plain->calls,
                     .real = real / calls,
                     .loading = (plain->loading + lead_in->loading + spared->loading) / calls};
  self->trial->pairs[self->trial->pair_count++] = made;
  self->added += (made.real - made.plain) * calls;
}

// A spell's clocks hold minus their start, until its end is added.
static void begin_spell(experiment *self, const wait_seen *wait, int64_t now) {
  self->spells[*self->order] = (spell){.time = -now, .real = -wait->end, .loading = -wait->loading};
  self->steps_left = *self->order == LEAD_IN ? 1 : SPELL_STEPS;
}

static void end_spell(experiment *self, const wait_seen *wait, int64_t now) {
  spell *ended = &self->spells[*self->order++];
  ended->time += now, ended->real += wait->end, ended->loading += wait->loading;
  if (*self->order != SPELLS) return begin_spell(self, wait, now);
  keep_pair(self);
  end_pair(self, now);
}

static bool is_tried(const experiment *self, const line *it) {
  return it == self->anchor ||
         (self->trial == &self->together && is_warm(it) && same_lane(it->lane, self->anchor->lane));
}

int64_t experiment_after(experiment *self, const wait_seen *wait) {
  self->off_the_clock -= wait->cut;
  const int64_t now = wait->end - self->off_the_clock;
  const line *it = wait->line;
  const bool ends_step = note(self, wait, now);

  if (self->anchor) {
    self->others_steps = it == self->anchor ? 0 : self->others_steps + ends_step;
    if (!is_warm(self->anchor) || self->others_steps > self->patience) {
      self->anchor->absences += is_warm(self->anchor) && self->anchor->absences < MOST_DOUBLINGS;
      end_pair(self, now);
    } else if (same_stream(wait->lane, self->anchor->lane) && wait->lane.thread != self->anchor->lane.thread) {
      experiment_give_up(self, "another thread waits for the same stream");
    } else if (self->order && is_tried(self, it)) {
      self->spells[*self->order].waited += wait->waited;
      self->spells[*self->order].calls += it == self->anchor;
      if (it == self->anchor && ends_step && --self->steps_left == 0) end_spell(self, wait, now);
    }
  }
  if (!self->anchor && ends_step) choose(self, now);
  if (it == self->anchor && ends_step && !self->order) {
    self->chance = self->chance * 1664525 + 1013904223;
    self->order = ORDERS[self->chance >> 31];
    begin_spell(self, wait, now);
  }

  if (!experiment_disturbs(self) || !is_tried(self, it)) return 0;
  const int64_t backlog = wait->waited + wait->cut < LONGEST_BACKLOG ? wait->waited + wait->cut : LONGEST_BACKLOG;
  self->off_the_clock += backlog;
  return backlog;
}
