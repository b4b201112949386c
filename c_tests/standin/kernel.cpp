// Modules and launches. The PTX gives only each kernel's name and parameters: its registered twin does the work.
#include <csetjmp>
#include <cstdio>
#include <cstring>

#include "model.hpp"

namespace {

// PTX ISA 8.n came with CUDA 12.n, and 9.n with 13.n.
int driver_version_needed(const char *ptx) {
  const char *directive = strstr(ptx, "\n.version ");
  int major = 0, minor = 0;
  if (!directive || sscanf(directive, "\n.version %d.%d", &major, &minor) != 2) misuse("the image is not PTX");
  return (major + 4) * 1000 + minor * 10;
}

// The driver calls `setjmp` as it loads or compiles a kernel, which it may put off until the kernel's launch.
void load_lazily() {
  std::jmp_buf on_error;
  setjmp(on_error);
}

// Parameters look like ".param .u64 name" or ".param .align 8 .b8 name[648]".
std::vector<size_t> parameter_sizes(const std::string &list) {
  std::vector<size_t> sizes;
  for (const char *next = list.c_str(); (next = strstr(next, ".param ")); ++next) {
    size_t size;
    if (sscanf(next, ".param .align %*d .b8 %*[^[][%zu]", &size) == 1) {
      sizes.push_back(size);
    } else if (sscanf(next, ".param .%*c%zu", &size) == 1) {
      sizes.push_back(size / 8);
    } else {
      misuse("cannot parse the parameters %s", list.c_str());
    }
  }
  return sizes;
}

void *kernel_memory(const void *pointer, size_t bytes) {
  {
    const Guard guard;
    const Allocation *allocation = find_allocation(pointer, bytes);
    if (allocation && reaches(self.running->context->owner(), *allocation)) return contents(pointer, bytes);
  }
  fprintf(stderr, "stand-in driver: a kernel faults on %zu bytes at %p\n", bytes, pointer);
  fault(CUDA_ERROR_ILLEGAL_ADDRESS);
  return nullptr;
}

}  // namespace

void fault(CUresult code) {
  const Guard guard;
  self.running->context->fault = code;
}

CUresult cuModuleLoadData(CUmodule *module, const void *image) {
  ENTER();
  Context *context = current_owner();
  TRY(usable(context));
  TRY(check_unsafe_call());
  const char *ptx = static_cast<const char *>(image);
  const char *no_compiler = getenv("CUDA_DISABLE_PTX_JIT");
  if (no_compiler && !strcmp(no_compiler, "1")) return CUDA_ERROR_JIT_COMPILATION_DISABLED;
  if (driver_version_needed(ptx) > driver.version) return CUDA_ERROR_UNSUPPORTED_PTX_VERSION;
  if (strstr(ptx, "\n.target sm_90") && driver.capability < 9) return CUDA_ERROR_INVALID_VALUE;
  TRY(wait_for_device(*context));
  *module = driver.modules.add(std::make_shared<Module>(Module{context, ptx}));
  return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule handle, const char *name) {
  ENTER();
  const Module &module = driver.modules[handle];
  const size_t start = module.ptx.find(std::string(".entry ") + name + "(");
  if (start == std::string::npos) return CUDA_ERROR_NOT_FOUND;
  const std::string list = module.ptx.substr(start, module.ptx.find(')', start) - start);
  const bool waits = module.ptx.find("griddepcontrol.wait", start) < module.ptx.find("ld.global", start);
  *function =
      driver.functions.add(std::make_shared<Function>(Function{module.context, name, parameter_sizes(list), waits}));
  return CUDA_SUCCESS;
}

static CUresult launch(const CUlaunchConfig &config, CUfunction handle, void **arguments) {
  const Function &function = driver.functions[handle];
  Stream *stream;
  TRY(usable(current_context()));
  TRY(find_stream(config.stream, stream));
  if (function.context != &stream->context->owner() || function.context != current_owner()) {
    return CUDA_ERROR_INVALID_HANDLE;
  }
  const unsigned blocks = config.grid_x * config.grid_y * config.grid_z;
  const unsigned threads = config.block_x * config.block_y * config.block_z;
  if (blocks == 0 || threads == 0 || threads > 1024) return CUDA_ERROR_INVALID_VALUE;
  load_lazily();
  const standin_kernel twin = driver.twins[function.name];
  if (!twin) misuse("the kernel %s has no twin: register one with standin()->emulate", function.name.c_str());
  for (unsigned i = 0; i < config.attribute_count; ++i) {
    if (config.attributes[i].id != CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION) misuse("unknown attribute");
    if (!function.waits_for_predecessor && !reached(tail(*stream))) {
      misuse("%s may start early, and loads without waiting", function.name.c_str());
    }
    count("a dependent launch");
    stream->late_until = stream->enqueued;
    stream->late_queries = driver.events_late ? 3 : 0;
  }

  std::vector<std::vector<char>> values;
  for (const size_t size : function.parameter_sizes) {
    const char *value = static_cast<const char *>(*arguments++);
    values.emplace_back(value, value + size);
  }
  const auto run = [=]() mutable {
    std::vector<void *> addresses;
    for (auto &value : values) addresses.push_back(value.data());
    const standin_launch launch = {blocks, threads, addresses.data(), kernel_memory};
    twin(&launch);
  };
  return enqueue(*stream, {run, {}, multiprocessor, 1, blocks * threads >= 2048});
}

CUresult cuLaunchKernel(CUfunction handle, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                        unsigned block_y, unsigned block_z, unsigned, CUstream stream, void **arguments, void **) {
  ENTER();
  return launch({grid_x, grid_y, grid_z, block_x, block_y, block_z, 0, stream, nullptr, 0}, handle, arguments);
}

// A runtime may also load its kernels through the driver's private tables, where the swap sees no call.
EXPORT void standin_load_privately() { load_lazily(); }

CUresult cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction handle, void **arguments, void **) {
  ENTER();
  return launch(*config, handle, arguments);
}

CUresult cuLaunchHostFunc(CUstream handle, void (*function)(void *), void *argument) {
  ENTER();
  Stream *stream;
  TRY(find_stream(handle, stream));
  return enqueue(*stream, {[=] { function(argument); }});
}
