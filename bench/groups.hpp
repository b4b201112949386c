// The groups of sections. Each sets up what it needs, and hands its sections to `run` one by one.
#pragma once

#include "section.hpp"

struct Runner {
  bool quick;  // Only checking that the cases work.
  std::function<void(Section)> run;
};

void load_group(const Runner &runner);
void loops_group(const Runner &runner);
void large_group(const Runner &runner);
void behind_group(const Runner &runner);
void solver_group(const Runner &runner);
void read_group(const Runner &runner);
void item_group(const Runner &runner);
void submit_group(const Runner &runner);
void cpu_group(const Runner &runner);
void ladder_group(const Runner &runner);
void batch_group(const Runner &runner);
void later_group(const Runner &runner);
void waits_group(const Runner &runner);
void cpu_waits_group(const Runner &runner);
