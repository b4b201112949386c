// Devices, contexts and each thread's stack of them.
#include <cstdio>

#include "model.hpp"

namespace {

Context &find_context(CUcontext handle) {
  for (Context &context : driver.contexts) {
    if (reinterpret_cast<CUcontext>(&context) == handle) return context;
  }
  misuse("%p is not a context", static_cast<void *>(handle));
}

CUresult check_device(CUdevice device) {
  return device >= 0 && device < driver.devices ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult check_alive(const Context *context) {
  if (!context) return CUDA_ERROR_INVALID_CONTEXT;
  return context->id ? CUDA_SUCCESS : CUDA_ERROR_CONTEXT_IS_DESTROYED;
}

CUcontext bring_up(Context &context) {
  static unsigned long long last_id = 0;
  if (!context.id) {
    context.id = ++last_id;
    context.fault = CUDA_SUCCESS;
    context.can_print = false;
    context.legacy = &open_stream(context, true);
  }
  return reinterpret_cast<CUcontext>(&context);
}

void push(Context &context) {
  if (self.depth == std::size(self.contexts)) misuse("contexts are pushed and never popped");
  if (context.parent && context.holds && context.holder != self.id)
    misuse("the green context is current on another thread");
  context.holder = self.id;
  ++context.holds;
  self.contexts[self.depth++] = &context;
}

void pop() { --self.contexts[--self.depth]->holds; }

}  // namespace

CUresult usable(const Context *context) {
  TRY(check_alive(context));
  return context->fault;
}

Context *current_context() { return self.depth ? self.contexts[self.depth - 1] : nullptr; }

Context *current_owner() { return self.depth ? &current_context()->owner() : nullptr; }

void tear_down(Context &context) {
  if (!context.id) return;
  wait_for_device(context);
  context.id = 0;
  for (const auto &stream : context.streams) close_stream(*stream);
  driver.streams.forget(context);
  driver.events.forget(context);
  driver.modules.forget(context);
  driver.functions.forget(context);
  free_allocations(context);
}

CUresult cuInit(unsigned) {
  ENTER();
  if (driver.devices == 0) return CUDA_ERROR_NO_DEVICE;
  driver.initialized = true;
  return CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int *version) {
  ENTER();
  *version = driver.version;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *count) {
  ENTER();
  *count = driver.devices;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
  ENTER();
  TRY(check_device(ordinal));
  *device = ordinal;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int capacity, CUdevice device) {
  ENTER();
  TRY(check_device(device));
  snprintf(name, capacity, "stand-in device %d", device);
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *value, int attribute, CUdevice device) {
  ENTER();
  TRY(check_device(device));
  switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT:
      *value = 1;
      return CUDA_SUCCESS;
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR:
      *value = 2048;
      return CUDA_SUCCESS;
    case CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS:
      *value = driver.concurrent_managed_access;
      return CUDA_SUCCESS;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
      *value = driver.capability;
      return CUDA_SUCCESS;
    case CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED:
      *value = driver.memory_pools;
      return CUDA_SUCCESS;
    case CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES:
      *value = driver.host_page_tables;
      return CUDA_SUCCESS;
    default:
      misuse("device attribute %d is not modelled", attribute);
  }
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
  ENTER();
  TRY(check_device(device));
  *context = bring_up(driver.contexts[device]);
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned *flags, int *active) {
  ENTER();
  TRY(check_device(device));
  *flags = driver.contexts[device].flags;
  *active = driver.contexts[device].id != 0;
  return CUDA_SUCCESS;
}

// The context stays current where it was, and is dead until it is next retained.
CUresult cuDevicePrimaryCtxReset_v2(CUdevice device) {
  ENTER();
  TRY(check_device(device));
  tear_down(driver.contexts[device]);
  return CUDA_SUCCESS;
}

CUresult cuCtxCreate_v2(CUcontext *context, unsigned, CUdevice device) {
  ENTER();
  TRY(check_device(device));
  driver.contexts.push_back({device, false});
  *context = bring_up(driver.contexts.back());
  push(driver.contexts.back());
  return CUDA_SUCCESS;
}

CUresult cuCtxDestroy_v2(CUcontext handle) {
  ENTER();
  Context &context = find_context(handle);
  if (context.primary || !context.id) misuse("the context is primary, or already destroyed");
  tear_down(context);
  if (current_context() == &context) pop();
  return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *context) {
  ENTER();
  *context = reinterpret_cast<CUcontext>(current_context());
  return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context) {
  ENTER();
  if (self.depth) pop();
  if (context) push(find_context(context));
  return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent_v2(CUcontext context) {
  ENTER();
  if (!context) return CUDA_ERROR_INVALID_VALUE;
  push(find_context(context));
  return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent_v2(CUcontext *context) {
  ENTER();
  if (!self.depth) return CUDA_ERROR_INVALID_CONTEXT;
  if (context) *context = reinterpret_cast<CUcontext>(current_context());
  pop();
  return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice *device) {
  ENTER();
  TRY(check_alive(current_context()));
  *device = current_context()->device;
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxSetFlags_v2(CUdevice device, unsigned flags) {
  ENTER();
  TRY(check_device(device));
  driver.contexts[device].flags = flags;
  return CUDA_SUCCESS;
}

CUresult cuCtxGetFlags(unsigned *flags) {
  ENTER();
  TRY(check_alive(current_context()));
  *flags = current_context()->flags;
  return CUDA_SUCCESS;
}

CUresult cuCtxGetId(CUcontext handle, unsigned long long *id) {
  ENTER();
  const Context *context = handle ? &find_context(handle) : current_context();
  TRY(check_alive(context));
  *id = context->id;
  return CUDA_SUCCESS;
}

CUresult cuCtxSynchronize() {
  ENTER();
  TRY(usable(current_context()));
  TRY(check_unsafe_call());
  return wait_for_device(*current_context());
}

// A green context has all of the device's one multiprocessor, so its resources need no description.
CUresult cuDeviceGetDevResource(CUdevice device, CUdevResource *, int) { return check_device(device); }

CUresult cuDevSmResourceSplitByCount(CUdevResource *, unsigned *, const CUdevResource *, CUdevResource *, unsigned,
                                     unsigned) {
  return CUDA_SUCCESS;
}

CUresult cuDevResourceGenerateDesc(CUdevResourceDesc *, CUdevResource *, unsigned) { return CUDA_SUCCESS; }

CUresult cuGreenCtxCreate(CUgreenCtx *green, CUdevResourceDesc, CUdevice device, unsigned) {
  ENTER();
  TRY(check_device(device));
  bring_up(driver.contexts[device]);
  driver.contexts.push_back({device, false});
  driver.contexts.back().parent = &driver.contexts[device];
  *green = reinterpret_cast<CUgreenCtx>(bring_up(driver.contexts.back()));
  return CUDA_SUCCESS;
}

CUresult cuGreenCtxDestroy(CUgreenCtx green) {
  ENTER();
  tear_down(find_context(reinterpret_cast<CUcontext>(green)));
  return CUDA_SUCCESS;
}

CUresult cuCtxFromGreenCtx(CUcontext *context, CUgreenCtx green) {
  ENTER();
  *context = reinterpret_cast<CUcontext>(green);
  return check_alive(&find_context(*context));
}
