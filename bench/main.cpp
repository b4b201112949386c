// fvm-bench: the command line, and running the chosen groups.
#include <unistd.h>

#include <algorithm>
#include <set>
#include <stdexcept>
#include <system_error>

#include "groups.hpp"
#include "report.hpp"
#include "scalars.hpp"

namespace {

constexpr int exit_usage = 2, exit_no_gpu = 77;

struct Group {
  const char *name, *summary;
  bool needs_gpu;
  void (*run)(const Runner &);
};

// The groups always run in this order, because allowing kernels cannot be undone. "batch" allows them for batches, and
// "behind" allows them for all reads.
constexpr Group groups[] = {
    {"load", "64 threads that start at once, and a busy thread on the reader's core", true, load_group},
    {"read", "one value: ready, and behind a tiny kernel", true, read_group},
    {"item", "a framework's typed scalar: by one call, on each kind of stream, and in pinned memory", true, item_group},
    {"loops", "whole loops of uneven kernels, after idling, and an unlucky value", true, loops_group},
    {"large", "513 bytes to 256 MiB, into pinned and pageable memory", true, large_group},
    {"submit", "the caller's cost of an op, and ops a second", true, submit_group},
    {"ladder", "from a callback on a sleeping worker to fvm's read, step by step", true, ladder_group},
    {"waits", "CPU share and lateness behind kernels of up to 1 s (slow)", true, waits_group},
    {"batch", "many values with one wait, by copies and then by one kernel", true, batch_group},
    {"later", "starting a read for later, and reading ahead of the queue", true, later_group},
    {"behind", "with kernel reads: behind running work, beside a download, on a full device", true, behind_group},
    {"solver", "with kernel reads: a whole conjugate gradient solver", true, solver_group},
    {"cpu", "reads and ops on CPU streams, also on one core", false, cpu_group},
    {"cpu-waits", "CPU share and lateness behind CPU ops of up to 1 s (slow)", false, cpu_waits_group},
};

void print_help() {
  std::puts(
      "usage: fvm-bench [--quick] [--json FILE] [GROUP...]\n\n"
      "Times fvm beside the usual ways, on the first GPU, and checks every value that it reads.\n"
      "With no group it runs them all, or those of the CPU if there is no GPU.\n\n"
      "  --json FILE  also write the results as JSON; with '-', write only that, to standard output\n"
      "  --quick      run each case a few times to see that it works; the figures mean little\n\n"
      "groups:");
  for (const Group &group : groups) std::printf("  %-11s  %s\n", group.name, group.summary);
  std::puts("\nExit status: 0, even if a target is missed; 1 for an error or a wrong value; 2 for bad usage;");
  std::puts("77 if a group that was named needs a GPU and there is none.");
}

struct Failure : std::runtime_error {
  Failure(int status, const std::string &message) : std::runtime_error(message), status(status) {}
  int status;
};

struct Options {
  bool help = false, quick = false;
  std::string json_path, command = "fvm-bench";
  std::set<std::string> groups;
};

Options parse(const std::vector<std::string> &words) {
  Options options;
  for (const std::string &word : words) options.command += " " + word;
  for (auto word = words.begin(); word != words.end(); ++word) {
    const auto is_named = [&](const Group &group) { return *word == group.name; };
    if (*word == "--help" || *word == "-h") {
      options.help = true;
    } else if (*word == "--quick") {
      options.quick = true;
    } else if (*word == "--json") {
      if (++word == words.end() || word->empty() || word->rfind("--", 0) == 0) {
        throw Failure(exit_usage, "--json needs a file name, or '-' for standard output");
      }
      options.json_path = *word;
    } else if (std::any_of(std::begin(groups), std::end(groups), is_named)) {
      options.groups.insert(*word);
    } else {
      throw Failure(exit_usage, "'" + *word + "' is neither an option nor a group; see fvm-bench --help");
    }
  }
  return options;
}

// Opens the GPU if a chosen group needs it.
std::vector<Group> choose_groups(const Options &options) {
  std::vector<Group> chosen;
  for (const Group &group : groups) {
    if (options.groups.empty() || options.groups.count(group.name)) chosen.push_back(group);
  }
  if (!chosen.front().needs_gpu) return chosen;

  if (const char *reason = gpu_open(0)) {
    const std::string no_gpu = std::string("no GPU (") + reason + ")";
    if (!options.groups.empty()) throw Failure(exit_no_gpu, no_gpu + ", and '" + chosen.front().name + "' needs one");
    std::fprintf(stderr, "fvm-bench: %s, so only the CPU groups run\n", no_gpu.c_str());
    while (chosen.front().needs_gpu) chosen.erase(chosen.begin());
  } else {
    kernels();  // Loading waits for the device, so it comes before any work.
  }
  return chosen;
}

void measure_with_progress(Section &section) {
  const bool terminal = isatty(STDERR_FILENO);
  double shown = -second;
  section.measure([&](double done) {
    if (!terminal || now() - shown < 100 * ms) return;
    shown = now();
    std::fprintf(stderr, "\r\033[K%s: %.0f%%", section.title.c_str(), 100 * done);
  });
  if (terminal) std::fputs("\r\033[K", stderr);
}

std::system_error cannot_write(const std::string &path) {
  return {errno, std::generic_category(), "cannot write '" + path + "'"};
}

void run(const Options &options) {
  const std::vector<Group> chosen = choose_groups(options);
  const bool with_gpu = chosen.front().needs_gpu, standin = with_gpu && gpu_is_standin();
  if (standin && (!options.quick || !options.json_path.empty())) {
    throw Failure(exit_usage, "the driver is the tests' stand-in, which gives no figures; --quick checks the cases");
  }

  // Opened first, so that a bad path does not cost a whole run.
  std::FILE *json = options.json_path == "-" ? stdout : nullptr;
  if (!json && !options.json_path.empty() && !(json = std::fopen(options.json_path.c_str(), "w"))) {
    throw cannot_write(options.json_path);
  }
  const bool tables = json != stdout && !standin;

  Facts facts = describe_machine(with_gpu);
  facts.emplace(facts.begin(), "command", options.command);
  if (tables) print_facts(facts);

  std::vector<Section> results;
  const Runner runner = {options.quick, [&](Section section) {
                           if (options.quick) section.plan = {1, std::min(section.plan.trials, 3), 0};
                           measure_with_progress(section);
                           if (tables) print_section(section);
                           if (standin) std::printf("checked: %s\n", section.title.c_str());
                           results.push_back(std::move(section));
                         }};
  for (const Group &group : chosen) group.run(runner);

  if (tables) print_summary(results);
  if (!json) return;
  write_json(json, facts, results);
  if (std::ferror(json) || std::fclose(json) != 0) throw cannot_write(options.json_path);
}

}  // namespace

int main(int argc, char **argv) try {
  const Options options = parse({argv + 1, argv + argc});
  options.help ? print_help() : run(options);
  return EXIT_SUCCESS;
} catch (const std::exception &error) {
  std::fprintf(stderr, "fvm-bench: %s\n", error.what());
  const auto *failure = dynamic_cast<const Failure *>(&error);
  return failure ? failure->status : EXIT_FAILURE;
}
