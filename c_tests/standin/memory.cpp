// Device, pinned and managed memory. No address is ever reused, so a stale pointer is always recognised.
#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "model.hpp"

namespace {

// Not a canonical address, so the host faults on any device pointer.
constexpr uintptr_t kFirstDeviceAddress = 0x0d00'0000'0000'0000;
constexpr size_t kLargestAllocation = size_t{16} << 30;
constexpr size_t kGranularity = 2 << 20;
constexpr size_t kSoiledBytes = 1 << 20;  // Beyond these, fresh memory is left untouched and so costs nothing.
uintptr_t next_device_address = kFirstDeviceAddress;
uint64_t last_id = 0;

char *reserve_device_addresses(size_t size, size_t alignment) {
  const uintptr_t address = (next_device_address + alignment - 1) / alignment * alignment;
  next_device_address = address + size + 256;  // A gap, so that an overrun hits no neighbour.
  return reinterpret_cast<char *>(address);
}

size_t total_bytes() { return driver.memory_mib ? static_cast<size_t>(driver.memory_mib) << 20 : SIZE_MAX; }

// Memory that was freed in stream order counts as used until its stream gets there.
size_t free_bytes() {
  size_t bytes = total_bytes();
  for (const auto &[address, allocation] : driver.allocations) {
    if (allocation.kind == Allocation::device) bytes -= allocation.size;
  }
  return bytes;
}

CUresult allocate(Context *context, Allocation::Kind kind, size_t size, void **pointer, char *address = nullptr) {
  TRY(usable(context));
  TRY(check_unsafe_call());
  if (size == 0) return CUDA_ERROR_INVALID_VALUE;
  if (size > kLargestAllocation) return CUDA_ERROR_OUT_OF_MEMORY;
  if (driver.memory_mib && kind == Allocation::device && size > free_bytes()) return CUDA_ERROR_OUT_OF_MEMORY;

  void *bytes;
  if (kind == Allocation::device) {
    bytes = malloc(size);
    if (!bytes) return CUDA_ERROR_OUT_OF_MEMORY;
    if (!address) address = reserve_device_addresses(size, 256);
  } else {
    bytes = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (bytes == MAP_FAILED) return CUDA_ERROR_OUT_OF_MEMORY;
    madvise(bytes, size, MADV_DONTFORK);
    address = static_cast<char *>(bytes);
  }
  memset(bytes, 0x6b, std::min(size, kSoiledBytes));
  driver.allocations.emplace(address,
                             Allocation{&context->owner(), kind, address, size, static_cast<char *>(bytes), ++last_id});
  *pointer = address;
  return CUDA_SUCCESS;
}

void destroy(const Allocation &allocation) {
  if (allocation.kind == Allocation::device) {
    free(allocation.bytes);
  } else if (!allocation.registered) {
    mmap(allocation.bytes, allocation.size, PROT_NONE, MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  }
  driver.allocations.erase(+allocation.address);
}

Allocation &find_to_free(const void *pointer, bool pinned) {
  Allocation *allocation = find_allocation(pointer, 1);
  const bool valid = allocation && allocation->address == pointer && !allocation->released;
  if (!valid || (allocation->kind == Allocation::pinned) != pinned) misuse("%p is not this call's to free", pointer);
  return *allocation;
}

CUresult free_now(const void *pointer, bool pinned) {
  if (!pointer) return CUDA_SUCCESS;
  TRY(check_unsafe_call());
  Allocation &allocation = find_to_free(pointer, pinned);
  allocation.released = true;
  const CUresult result = wait_for_device(*allocation.context);
  destroy(allocation);
  return result;
}

template <typename T>
CUresult answer(void *value, T answer) {
  memcpy(value, &answer, sizeof answer);
  return CUDA_SUCCESS;
}

// Gives zeros where there is no allocation.
CUresult pointer_attribute(void *value, int attribute, const void *pointer, const Allocation *allocation) {
  const Allocation none = {nullptr, Allocation::device, nullptr, 0};
  const Allocation &found = allocation ? *allocation : none;
  const bool reachable = allocation && current_context() && reaches(*current_owner(), found);

  // The range of mapped memory is its whole reservation, mapped or not.
  std::pair<const char *, size_t> range = {found.address, found.size};
  for (const auto &[start, size] : driver.reservations) {
    if (found.address >= start && found.address < start + size) range = {start, size};
  }

  switch (attribute) {
    case CU_POINTER_ATTRIBUTE_CONTEXT:
      return answer(value, found.context);
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
      if (!allocation) return answer(value, 0);
      return answer<int>(value, found.kind == Allocation::pinned ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE);
    case CU_POINTER_ATTRIBUTE_DEVICE_POINTER:
      return answer(value, reachable ? pointer : nullptr);
    case CU_POINTER_ATTRIBUTE_HOST_POINTER:
      return answer(value, found.kind != Allocation::device ? pointer : nullptr);
    case CU_POINTER_ATTRIBUTE_BUFFER_ID:
      return answer(value, found.id);
    case CU_POINTER_ATTRIBUTE_IS_MANAGED:
      return answer<int>(value, found.kind == Allocation::managed);
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
      return answer(value, allocation ? found.context->device : 0);
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
      return answer(value, range.first);
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
      return answer(value, range.second);
    case CU_POINTER_ATTRIBUTE_MAPPED:
      return answer<bool>(value, allocation);
    case CU_POINTER_ATTRIBUTE_ACCESS_FLAGS:
      return answer<int>(value, reachable ? CU_MEM_ACCESS_FLAGS_PROT_READWRITE : 0);
    default:
      misuse("pointer attribute %d is not modelled", attribute);
  }
}

const Allocation *find_unreleased(const void *pointer) {
  const Allocation *allocation = find_allocation(pointer, 1);
  return allocation && !allocation->released ? allocation : nullptr;
}

}  // namespace

bool is_device_address(const void *pointer) {
  const auto address = reinterpret_cast<uintptr_t>(pointer);
  return address >= kFirstDeviceAddress && address < next_device_address;
}

Allocation *find_allocation(const void *pointer, size_t bytes) {
  const auto next = driver.allocations.upper_bound(static_cast<const char *>(pointer));
  if (next == driver.allocations.begin()) return nullptr;
  Allocation &allocation = std::prev(next)->second;
  const size_t offset = static_cast<const char *>(pointer) - allocation.address;
  return offset < allocation.size && bytes <= allocation.size - offset ? &allocation : nullptr;
}

bool reaches(const Context &context, const Allocation &allocation) {
  return allocation.accessible && (allocation.kind != Allocation::device || allocation.context == &context);
}

// For work that is running now.
char *contents(const void *pointer, size_t bytes) {
  const Allocation *allocation = find_allocation(pointer, bytes);
  if (!allocation) misuse("%p was freed before work that uses it ran", pointer);
  if (!allocation->born) misuse("%p is used before its stream has allocated it", pointer);
  return allocation->bytes + (static_cast<const char *>(pointer) - allocation->address);
}

void free_allocations(const Context &context) {
  for (auto i = driver.allocations.begin(); i != driver.allocations.end();) {
    const Allocation &allocation = i++->second;
    if (allocation.context == &context) destroy(allocation);
  }
}

CUresult cuMemAlloc_v2(CUdeviceptr *pointer, size_t bytes) {
  ENTER();
  return allocate(current_context(), Allocation::device, bytes, pointer);
}

CUresult cuMemAllocManaged(CUdeviceptr *pointer, size_t bytes, unsigned) {
  ENTER();
  return allocate(current_context(), Allocation::managed, bytes, pointer);
}

CUresult cuMemHostAlloc(void **pointer, size_t bytes, unsigned) {
  ENTER();
  set_up();
  return allocate(current_context(), Allocation::pinned, bytes, pointer);
}

CUresult cuMemHostRegister_v2(void *pointer, size_t bytes, unsigned) {
  ENTER();
  TRY(usable(current_context()));
  char *address = static_cast<char *>(pointer);
  driver.allocations.emplace(address,
                             Allocation{current_owner(), Allocation::pinned, address, bytes, address, ++last_id, true});
  return CUDA_SUCCESS;
}

CUresult cuMemFree_v2(CUdeviceptr pointer) {
  ENTER();
  return free_now(pointer, false);
}

CUresult cuMemFreeHost(void *pointer) {
  ENTER();
  return free_now(pointer, true);
}

CUresult cuMemAllocAsync(CUdeviceptr *pointer, size_t bytes, CUstream handle) {
  ENTER();
  Stream *stream;
  TRY(find_stream(handle, stream));
  if (!driver.memory_pools) return CUDA_ERROR_NOT_SUPPORTED;
  if (capturing(*stream)) misuse("the memory would belong to a graph");
  TRY(check_legacy_use(*stream));
  TRY(allocate(stream->context, Allocation::device, bytes, pointer));
  Allocation *allocation = find_allocation(*pointer, bytes);
  allocation->pooled = true;
  allocation->born = false;
  return enqueue(*stream, {[address = *pointer] {
    const Guard guard;
    find_allocation(address, 1)->born = true;
  }});
}

CUresult cuMemFreeAsync(CUdeviceptr pointer, CUstream handle) {
  ENTER();
  Stream *stream;
  TRY(find_stream(handle, stream));
  if (capturing(*stream)) return CUDA_ERROR_INVALID_VALUE;  // A graph can free only its own memory.
  TRY(check_unsafe_call());
  Allocation &allocation = find_to_free(pointer, false);
  TRY(enqueue(*stream, {[pointer] {
    const Guard guard;
    contents(pointer, 1);
    destroy(*find_allocation(pointer, 1));
  }}));
  allocation.released = true;
  return CUDA_SUCCESS;
}

CUresult cuMemGetInfo_v2(size_t *free, size_t *total) {
  ENTER();
  *free = free_bytes(), *total = total_bytes();
  return usable(current_context());
}

// No other process can open the handle. It holds the host address of the contents, so that a test can read them as
// another process would: at any moment, and ordered with no stream.
CUresult cuIpcGetMemHandle(void *handle, CUdeviceptr pointer) {
  ENTER();
  return answer(handle, contents(pointer, 1));
}

CUresult cuMemGetAllocationGranularity(size_t *granularity, const CUmemAllocationProp *, int) {
  ENTER();
  return answer(granularity, kGranularity);
}

CUresult cuMemAddressReserve(CUdeviceptr *pointer, size_t bytes, size_t, CUdeviceptr, unsigned long long) {
  ENTER();
  if (bytes % kGranularity) return CUDA_ERROR_INVALID_VALUE;
  char *address = reserve_device_addresses(bytes, kGranularity);
  driver.reservations[address] = bytes;
  return answer(pointer, address);
}

// The handle is only the device: the memory comes into being when it is mapped.
CUresult cuMemCreate(CUmemGenericAllocationHandle *handle, size_t, const CUmemAllocationProp *properties,
                     unsigned long long) {
  ENTER();
  *handle = properties->location.id;
  return CUDA_SUCCESS;
}

CUresult cuMemMap(CUdeviceptr pointer, size_t bytes, size_t, CUmemGenericAllocationHandle handle, unsigned long long) {
  ENTER();
  TRY(allocate(&driver.contexts[handle], Allocation::device, bytes, &pointer, static_cast<char *>(pointer)));
  find_allocation(pointer, bytes)->accessible = false;
  return CUDA_SUCCESS;
}

// Unlike a free, it does not wait for the device.
CUresult cuMemUnmap(CUdeviceptr pointer, size_t) {
  ENTER();
  destroy(find_to_free(pointer, false));
  return CUDA_SUCCESS;
}

CUresult cuMemSetAccess(CUdeviceptr pointer, size_t bytes, const CUmemAccessDesc *access, size_t) {
  ENTER();
  Allocation *allocation = find_allocation(pointer, bytes);
  if (!allocation) return CUDA_ERROR_INVALID_VALUE;
  allocation->accessible = access->flags != 0;
  return CUDA_SUCCESS;
}

CUresult cuPointerGetAttribute(void *value, int attribute, const void *pointer) {
  ENTER();
  const Allocation *allocation = find_unreleased(pointer);
  if (!allocation) return CUDA_ERROR_INVALID_VALUE;
  if (attribute == CU_POINTER_ATTRIBUTE_HOST_POINTER && allocation->kind == Allocation::device) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  if (attribute == CU_POINTER_ATTRIBUTE_DEVICE_POINTER) {
    if (!current_context()) return CUDA_ERROR_INVALID_CONTEXT;
    if (!reaches(*current_owner(), *allocation)) return CUDA_ERROR_INVALID_VALUE;
  }
  return pointer_attribute(value, attribute, pointer, allocation);
}

CUresult cuPointerGetAttributes(unsigned count, int *attributes, void **values, const void *pointer) {
  ENTER();
  for (unsigned i = 0; i < count; ++i) pointer_attribute(values[i], attributes[i], pointer, find_unreleased(pointer));
  return CUDA_SUCCESS;
}
