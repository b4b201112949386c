// Prints the results as tables.
#include <algorithm>
#include <cmath>
#include <sstream>

#include "report.hpp"

static std::string formatted(const char *format, double value) {
  char text[64];
  std::snprintf(text, sizeof text, format, value);
  return text;
}

static std::string quantity(double value, const std::string &unit) {
  const double size = std::abs(value);
  if (unit == "x") return formatted(size < 1 ? "%.3fx" : "%.2fx", value);
  if (unit == "cores") return formatted("%.1f%%", 100 * value);
  if (unit == "/s") return formatted("%.0f/s", value);
  if (size < us) return formatted("%.0f ns", value);
  return size < ms ? formatted("%.2f us", value / us) : formatted("%.3f ms", value / ms);
}

using Lines = std::vector<std::vector<std::string>>;

// `alignment` has an 'l' or an 'r' for each column.
static void print_columns(const std::string &alignment, const Lines &lines) {
  std::vector<size_t> widths(alignment.size());
  for (const auto &cells : lines) {
    for (size_t i = 0; i < cells.size(); ++i) widths[i] = std::max(widths[i], cells[i].size());
  }
  for (const auto &cells : lines) {
    std::string line;
    for (size_t i = 0; i < cells.size(); ++i) {
      const std::string padding(widths[i] - cells[i].size(), ' ');
      line += "  " + (alignment[i] == 'l' ? cells[i] + padding : padding + cells[i]);
    }
    std::puts(line.erase(line.find_last_not_of(' ') + 1).c_str());
  }
}

static void print_wrapped(const std::string &text) {
  std::istringstream words(text);
  std::string line;
  for (std::string word; words >> word; line += " " + word) {
    if (line.size() + word.size() > 100) std::printf(" %s\n", std::exchange(line, "").c_str());
  }
  std::printf(" %s\n", line.c_str());
}

static std::vector<std::string> cells_of(const Row &row) {
  const std::string bound = row.figure.higher_is_better ? ">= " : "<= ";
  return {row.subject,
          row.baseline == row.subject ? "" : row.baseline,
          row.figure.name,
          quantity(row.value, row.figure.unit),
          row.target ? bound + quantity(*row.target, row.figure.unit) : "",
          row.target ? (row.met() ? "met" : "MISSED") : ""};
}

void print_facts(const Facts &facts) {
  for (const auto &[name, value] : facts) std::printf("%s: %s\n", name.c_str(), value.c_str());
  std::puts("\n'item' is fvm_tensor_item_f32, on an inline stream or on one with a worker.");
  std::puts("CPU is the whole process's share of one core, untimed set-up included.");
}

void print_section(const Section &section) {
  std::printf("\n%s\n", section.title.c_str());
  print_wrapped(section.method);

  Lines cases = {{"case", "p50", "p99", "CPU", "trials"}};
  for (const Case &subject : section.cases) {
    cases.push_back({subject.name, quantity(subject.p50(), "ns"), quantity(subject.p99(), "ns"),
                     quantity(subject.cores(), "cores"), std::to_string(subject.samples.size())});
  }
  std::puts("");
  print_columns("lrrrr", cases);

  Lines rows = {{"case", "against", "figure", "measured", "target"}};
  for (const Row &row : section.rows) rows.push_back(cells_of(row));
  std::puts("");
  print_columns("lllrrl", rows);
  std::fflush(stdout);
}

void print_summary(const std::vector<Section> &sections) {
  size_t targets = 0;
  Lines missed;
  for (const Section &section : sections) {
    for (const Row &row : section.rows) {
      if (!row.target) continue;
      ++targets;
      if (row.met()) continue;
      missed.push_back(cells_of(row));
      missed.back().insert(missed.back().begin(), section.title);
    }
  }
  std::printf("\n%zu of %zu targets met.\n", targets - missed.size(), targets);
  print_columns("llllrrl", missed);
}
