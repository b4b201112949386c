// The results, as tables for people and as JSON for programs.
#pragma once

#include <cstdio>

#include "machine.hpp"
#include "section.hpp"

void print_facts(const Facts &facts);
void print_section(const Section &section);
void print_summary(const std::vector<Section> &sections);

void write_json(std::FILE *file, const Facts &facts, const std::vector<Section> &sections);
