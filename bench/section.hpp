// A section is a set of cases that are timed side by side, and the rows that compare them.
#pragma once

#include <chrono>
#include <functional>
#include <optional>
#include <string>
#include <vector>

// All times are nanoseconds.
constexpr double us = 1e3, ms = 1e6, second = 1e9;

inline double now() {
  using Clock = std::chrono::steady_clock;
  static const Clock::time_point start = Clock::now();
  return std::chrono::duration<double, std::nano>(Clock::now() - start).count();
}

template <typename Body>
double timed(Body body) {
  const double start = now();
  body();
  return now() - start;
}

void sleep_for(double duration);
void spin_for(double duration);

struct Case {
  std::string name;
  std::function<double()> trial;  // Does the job once, checks the values, and returns the time of the part that counts.

  std::vector<double> samples = {};
  double cpu_time = 0, wall_time = 0;  // Of the whole process, over the trials.

  double p50() const;
  double p99() const;
  double cores() const { return cpu_time / wall_time; }
};

// What a row says about a case, given its baseline.
struct Figure {
  const char *name;
  const char *unit;  // "ns", "x", "cores" or "/s".
  double (*of)(const Case &subject, const Case &baseline);
  bool higher_is_better = false;
};
namespace figure {
extern const Figure median, mean, worst, ratio, loop_ratio, p99_ratio, speedup, excess, lateness, cores, rate;
}

struct Row {
  Figure figure;
  std::string subject, baseline;  // Names of cases.
  std::optional<double> target = {};
  double value = 0;

  bool met() const { return figure.higher_is_better ? value >= *target : value <= *target; }
};

// In each round, each case in turn runs its warm-ups and then its trials, so drift in the machine touches all alike.
struct Plan {
  int rounds, trials, warm_ups;
  double warm_up_time = 0;  // The warm-ups go on for at least this long.
};

// For some milliseconds after a worker wakes, it and its caller are both slower.
constexpr double settling_time = 25 * ms;
// For the tables of a single read, whose figures are compared with each other.
constexpr Plan steady = {25, 160, 20, settling_time};

struct Section {
  std::string title, method;
  Plan plan;
  std::vector<Case> cases = {};
  std::vector<Row> rows = {};

  // Fills in the cases' samples and the rows' values. Calls `progress` between cases, with the share that is done.
  void measure(const std::function<void(double)> &progress);
  const Case &find(const std::string &name) const;
};
