// Describes the machine, by asking the system and the driver.
#include "machine.hpp"

#include <sched.h>
#include <sys/utsname.h>

#include <cstdlib>
#include <fstream>

#include "gpu.h"
#include "section.hpp"

static std::string processor_name() {
  std::ifstream cpuinfo("/proc/cpuinfo");
  for (std::string line; std::getline(cpuinfo, line);) {
    const size_t colon = line.find(": ");
    if (line.rfind("model name", 0) == 0 && colon != line.npos) return line.substr(colon + 2);
  }
  return "unknown";
}

static int usable_cores() {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : 0;
}

static std::string system_name() {
  utsname system = {};
  uname(&system);
  return std::string(system.sysname) + " " + system.release + " " + system.machine;
}

static std::string gpu_name() {
  char name[128];
  int version;
  GPU_CHECK(cu.DeviceGetName(name, sizeof name, 0));
  GPU_CHECK(cu.DriverGetVersion(&version));
  return std::string(name) + ", driver for CUDA " + std::to_string(version / 1000) + "." +
         std::to_string(version % 1000 / 10);
}

static int clock_cost() {
  Case readings = {"", nullptr, std::vector<double>(1000)};
  for (double &sample : readings.samples) sample = timed([] {});
  return readings.p50();
}

Facts describe_machine(bool with_gpu) {
  Facts facts = {{"GPU", with_gpu ? gpu_name() : "none used"},
                 {"CPU", processor_name() + ", " + std::to_string(usable_cores()) + " usable cores"},
                 {"system", system_name()},
                 {"clock", std::to_string(clock_cost()) + " ns a reading"}};
  for (const char *variable : {"FVM_WAIT", "FVM_ROUTE", "FVM_TIMEOUT_SECONDS", "FVM_WORKER_ONLINE_US"}) {
    if (const char *value = std::getenv(variable)) facts.emplace_back(variable, value);
  }
  return facts;
}
