// CPU streams, against handing an op to a thread through a condition variable.
#include <condition_variable>
#include <cstring>
#include <mutex>
#include <thread>

#include "groups.hpp"
#include "one_core.hpp"
#include "submit.hpp"

namespace {

// One scalar, written by a thread that sleeps between ops.
class ThreadScalar : public Scalars {
 public:
  ThreadScalar() : Scalars(1), thread_([this] { serve(); }) {}
  ~ThreadScalar() override {
    announce([&] { state_ = State::stopping; });
    thread_.join();
  }

  void finish() override {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return state_ == State::idle; });
  }

  Way way() {
    return {"condition variable", this, [this](size_t) {
              finish();
              return value_;
            }};
  }

 private:
  enum class State { idle, asked, stopping };

  // Notifies after unlocking, or the woken thread would sleep again on the mutex.
  template <typename Change>
  void announce(Change change) {
    std::unique_lock lock(mutex_);
    change();
    lock.unlock();
    changed_.notify_one();
  }

  void store(size_t, uint32_t bits, double) override {
    announce([&] { request_ = bits, state_ = State::asked; });
  }

  void serve() {
    for (;;) {
      std::unique_lock lock(mutex_);
      changed_.wait(lock, [&] { return state_ != State::idle; });
      if (state_ == State::stopping) return;
      std::memcpy(&value_, &request_, sizeof value_);
      state_ = State::idle;
      lock.unlock();
      changed_.notify_one();
    }
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  State state_ = State::idle;
  uint32_t request_ = 0;
  float value_ = 0;
  std::thread thread_;
};

void round_trip(const Runner &runner, std::string title, std::string method, double target) {
  ThreadScalar thread;
  TensorScalars scalars(cpu);
  const Way usual = thread.way(), item = item_call(scalars, "worker");
  runner.run({std::move(title),
              std::move(method),
              {10, 2000, 100},
              {op_then_read(usual), op_then_read(item)},
              {{figure::ratio, item.name, usual.name, target}}});
}

void round_trip_after_idling(const Runner &runner) {
  ThreadScalar thread;
  TensorScalars scalars(cpu);
  const Way usual = thread.way(), item = item_call(scalars, "worker");
  runner.run({"CPU, op then read, after idling",
              "As the first work after 5 ms of sleep, which the time leaves out.",
              {5, 10, 0},
              {after_idling(op_then_read(usual)), after_idling(op_then_read(item))},
              {{figure::ratio, item.name, usual.name}}});
}

// Scalars in plain memory, for fvm_read.
class HostScalars : public Scalars {
 public:
  explicit HostScalars(size_t count) : Scalars(count), words_(count) {}
  void finish() override {}

  Way way() {
    return {"fvm_read", this, [this](size_t index) {
              float value;
              check(fvm_read(cpu, nullptr, &words_[index], sizeof value, &value));
              return value;
            }};
  }

 private:
  void store(size_t index, uint32_t bits, double) override { words_[index] = bits; }

  std::vector<uint32_t> words_;
};

void ready_on_cpu(const Runner &runner) {
  constexpr size_t count = 32;
  HostScalars plain(count);
  TensorScalars on_inline(cpu, count, FVM_STREAM_INLINE), on_worker(cpu, count);
  Section section = {"CPU, value ready",
                     "The time for each of 32 reads in a row, all of new values, between two clock readings.",
                     {10, 500, 20}};
  for (const Way &way : {plain.way(), item_call(on_inline, "inline"), item_call(on_worker, "worker")}) {
    section.cases.push_back(per_item(ready(way, count), count));
    section.rows.push_back({figure::median, way.name, way.name, 50});
  }
  runner.run(section);
}

void ops_on_cpu(const Runner &runner) {
  TensorScalars on_inline(cpu, 3, FVM_STREAM_INLINE), on_worker(cpu, 3);
  const std::string to_worker = "submit, worker", to_inline = "submit, inline";
  const size_t count = runner.quick ? 1500 : 50'000;
  runner.run(
      {"CPU, sustained ops",
       "The time for each of " + std::to_string(count) + " ops that add two words, until the last one's value is read.",
       {10, 1, 0},
       {sustained(to_worker, on_worker, count), sustained(to_inline, on_inline, count)},
       {{figure::rate, to_worker, to_worker}, {figure::rate, to_inline, to_inline}}});
}

}  // namespace

void cpu_group(const Runner &runner) {
  ready_on_cpu(runner);
  round_trip(runner, "CPU, op then read", "Handing an op to another thread, and reading what it wrote.", 0.2);
  round_trip_after_idling(runner);
  ops_on_cpu(runner);

  const OneCore held;
  round_trip(runner, "CPU, op then read, on one core", "With both threads held to the same core.", 1.5);
}
