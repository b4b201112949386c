// Whole loops of a kernel and the read of its result.
#pragma once

#include "ways.hpp"

// The lengths of a loop's kernels. Every case of a section gets the same ones, in the same order.
using Lengths = std::function<double()>;
Lengths at_random(double shortest, double longest);
Lengths in_turn(double first, double second);

// A kernel of this length has finished before its read starts, and its time does not count.
constexpr double ready_by_then = -1;

// The mean time of `count` iterations. With `beyond_kernels`, less the kernels' own.
Case loop(const Way &way, Lengths lengths, int count, bool beyond_kernels = false);

// Adds `subject`, and a row for its time against that of the section's first case.
void add_against_first(Section &section, Case subject, std::optional<double> target = {});
