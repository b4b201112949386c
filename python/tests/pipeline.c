// The experiment, for pipeline.py to drive through ctypes.
#include "../native/report/experiment.c"

#include <string.h>

static experiment the_experiment;
static line lines[64];

void reset(void) {
  the_experiment = (experiment){0};
  memset(lines, 0, sizeof lines);
}

int64_t after(int number, int thread, int64_t end, int64_t waited, int64_t cut, double loading) {
  return experiment_after(&the_experiment,
                          &(wait_seen){&lines[number], {thread, 0, 0}, NULL, end, waited, cut, loading});
}

// Of a line, or with -1 of all together. Returns the number of bytes.
size_t pairs(int number, pair *out) {
  const trial *it = number < 0 ? &the_experiment.together : &lines[number].trial;
  memcpy(out, it->pairs, sizeof it->pairs);
  return it->pair_count * sizeof(pair);
}

const char *obstacle(int number) { return lines[number].obstacle; }
