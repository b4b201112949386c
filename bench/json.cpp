// Writes the results as JSON. Times are nanoseconds, and null stands for no baseline, no target or no verdict.
#include <cmath>

#include "report.hpp"

namespace json {

std::string text(const std::string &value) {
  std::string out = "\"";
  for (const char c : value) {
    if (c == '"' || c == '\\') out += '\\';
    out += static_cast<unsigned char>(c) < ' ' ? ' ' : c;
  }
  return out + '"';
}

std::string number(std::optional<double> value) {
  return value && std::isfinite(*value) ? std::to_string(*value) : "null";
}

std::string object(const Facts &members) {
  std::string out;
  for (const auto &[name, value] : members) out += (out.empty() ? "" : ", ") + text(name) + ": " + value;
  return "{" + out + "}";
}

template <typename Item>
std::string array(const std::vector<Item> &items, std::string (*encode)(const Item &)) {
  std::string out;
  for (const Item &item : items) out += (out.empty() ? "\n" : ",\n") + encode(item);
  return "[" + out + "]";
}

std::string of_case(const Case &subject) {
  return object({{"name", text(subject.name)},
                 {"p50_ns", number(subject.p50())},
                 {"p99_ns", number(subject.p99())},
                 {"cores", number(subject.cores())},
                 {"trials", std::to_string(subject.samples.size())}});
}

std::string of_row(const Row &row) {
  return object({{"case", text(row.subject)},
                 {"against", row.baseline == row.subject ? "null" : text(row.baseline)},
                 {"figure", text(row.figure.name)},
                 {"unit", text(row.figure.unit)},
                 {"value", number(row.value)},
                 {"bound", text(row.figure.higher_is_better ? "at least" : "at most")},
                 {"target", number(row.target)},
                 {"met", row.target ? (row.met() ? "true" : "false") : "null"}});
}

std::string of_section(const Section &section) {
  return object({{"title", text(section.title)},
                 {"method", text(section.method)},
                 {"cases", array(section.cases, of_case)},
                 {"rows", array(section.rows, of_row)}});
}

}  // namespace json

void write_json(std::FILE *file, const Facts &facts, const std::vector<Section> &sections) {
  Facts members;
  for (const auto &[name, value] : facts) members.emplace_back(name, json::text(value));
  const Facts whole = {{"run", json::object(members)}, {"sections", json::array(sections, json::of_section)}};
  std::fprintf(file, "%s\n", json::object(whole).c_str());
}
