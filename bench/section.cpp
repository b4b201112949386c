// Running a section's rounds, and the statistics.
#include "section.hpp"

#include <time.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>
#include <stdexcept>
#include <thread>

void sleep_for(double duration) { std::this_thread::sleep_for(std::chrono::duration<double, std::nano>(duration)); }

void spin_for(double duration) {
  for (const double end = now() + duration; now() < end;) {
  }
}

static double process_cpu_time() {
  timespec time;
  clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &time);
  return time.tv_sec * second + time.tv_nsec;
}

// Between two samples it takes the larger, so that a small set does not flatter.
static double quantile(std::vector<double> samples, double share) {
  std::sort(samples.begin(), samples.end());
  return samples[std::ceil(share * (samples.size() - 1))];
}

double Case::p50() const { return quantile(samples, 0.5); }
double Case::p99() const { return quantile(samples, 0.99); }

template <typename Compare>
static double median_of_pairs(const Case &subject, const Case &baseline) {
  std::vector<double> pairs = subject.samples;
  for (size_t i = 0; i < pairs.size(); ++i) pairs[i] = Compare()(pairs[i], baseline.samples[i]);
  return quantile(pairs, 0.5);
}

static double mean_of(const Case &subject, const Case &) {
  return std::accumulate(subject.samples.begin(), subject.samples.end(), 0.0) / subject.samples.size();
}

namespace figure {
const Figure median = {"p50", "ns", [](const Case &a, const Case &) { return a.p50(); }};
const Figure ratio = {"p50 ratio", "x", [](const Case &a, const Case &b) { return a.p50() / b.p50(); }};
const Figure mean = {"mean", "ns", mean_of};
const Figure worst = {"worst", "ns", [](const Case &a, const Case &) { return quantile(a.samples, 1); }};
// Each trial is a whole loop, and has a twin in the baseline that did the same work.
const Figure loop_ratio = {"loop ratio", "x", median_of_pairs<std::divides<>>};
const Figure p99_ratio = {"p99 ratio", "x", [](const Case &a, const Case &b) { return a.p99() / b.p99(); }};
const Figure speedup = {"speed-up", "x", [](const Case &a, const Case &b) { return b.p50() / a.p50(); }, true};
const Figure excess = {"p50 excess", "ns", [](const Case &a, const Case &b) { return a.p50() - b.p50(); }};
const Figure lateness = {"later by", "ns", median_of_pairs<std::minus<>>};
const Figure cores = {"CPU", "cores", [](const Case &a, const Case &) { return a.cores(); }};
const Figure rate = {"rate", "/s", [](const Case &a, const Case &) { return second / a.p50(); }, true};
}  // namespace figure

static void run_round(Case &subject, const Plan &plan) {
  subject.samples.reserve(plan.rounds * plan.trials);
  const double warm = now() + plan.warm_up_time;
  for (int i = 0; i < plan.warm_ups || now() < warm; ++i) subject.trial();
  const double cpu_start = process_cpu_time();
  subject.wall_time += timed([&] {
    for (int i = 0; i < plan.trials; ++i) subject.samples.push_back(subject.trial());
  });
  // Lets this case's workers fall asleep. The kernel books a running thread's time late, which would bill the next
  // case.
  sleep_for(500 * us);
  subject.cpu_time += process_cpu_time() - cpu_start;
}

void Section::measure(const std::function<void(double)> &progress) {
  const size_t steps = plan.rounds * cases.size();
  for (size_t step = 0; step < steps; ++step) {
    progress(static_cast<double>(step) / steps);
    Case &subject = cases[step % cases.size()];
    try {
      run_round(subject, plan);
    } catch (const std::exception &error) {
      throw std::runtime_error(title + ": " + subject.name + ": " + error.what());
    }
  }
  for (Case &subject : cases) subject.trial = nullptr;  // The results outlive what the trials refer to.
  for (Row &row : rows) row.value = row.figure.of(find(row.subject), find(row.baseline));
}

const Case &Section::find(const std::string &name) const {
  for (const Case &subject : cases) {
    if (subject.name == name) return subject;
  }
  throw std::logic_error(title + " has no case '" + name + "'");
}
