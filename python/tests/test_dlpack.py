"""The C ABI's DLPack import, versioned and legacy, against real producers."""

import ctypes
import weakref
from ctypes import byref, c_double, c_size_t, c_void_p

import abi
import numpy as np
import pytest
from abi import check, create, library


class Stream:
    """A VM's stream, and the tensors that a test imports onto it."""

    def __init__(self, vm, device_type, versioned):
        self.handle = create(library.fvm_stream_create, vm, abi.Device(device_type, 0), None)
        self.native = create(library.fvm_stream_native, self.handle).value
        self.versioned = versioned
        self.tensors = []

    def take(self, array, on_host=False):
        # A producer on a GPU orders its work before the consumer's stream.
        stream = None if on_host else self.native
        if self.versioned:
            return self.take_capsule(array.__dlpack__(stream=stream, max_version=(1, 0)))
        return self.take_capsule(array.__dlpack__(stream=stream))

    def take_capsule(self, capsule):
        # A producer may answer a request for the versioned struct with the legacy one.
        if "dltensor_versioned" in repr(capsule):
            name, used, function = b"dltensor_versioned", b"used_dltensor_versioned", library.fvm_tensor_from_dlpack
        else:
            name, used, function = b"dltensor", b"used_dltensor", library.fvm_tensor_from_dlpack_legacy
        self.tensors.append(create(function, self.handle, c_void_p(abi.capsule_pointer(capsule, name))))
        abi.capsule_rename(capsule, used)
        return self.tensors[-1]

    def release_tensors(self):
        while self.tensors:
            library.fvm_tensor_release(self.tensors.pop())
        check(library.fvm_stream_synchronize(self.handle))


@pytest.fixture(params=[True, False], ids=["versioned", "legacy"])
def open_stream(request):
    vm, streams = create(library.fvm_vm_create, None), []

    def open_one(device_type):
        streams.append(Stream(vm, device_type, request.param))
        return streams[-1]

    yield open_one
    for stream in streams:
        stream.release_tensors()
        library.fvm_stream_release(stream.handle)
    check(library.fvm_vm_destroy(vm))


@pytest.fixture
def cpu(open_stream):
    return open_stream(abi.CPU)


@pytest.fixture
def cuda(driver, open_stream):
    return open_stream(abi.CUDA)


def item(tensor):
    value = c_double()
    check(library.fvm_tensor_item_f64(tensor, byref(value)))
    return value.value


def contents(tensor, dtype):
    info = library.fvm_tensor_describe(tensor).contents
    out = np.empty([info.shape[i] for i in range(info.ndim)], dtype)
    check(library.fvm_tensor_read(tensor, c_size_t(out.nbytes), None, c_void_p(out.ctypes.data)))
    return out


def fill(stream, tensor, value):
    check(library.fvm_tensor_fill(tensor, value.tobytes(), c_size_t(value.nbytes)))
    check(library.fvm_stream_synchronize(stream.handle))


CUBE = np.arange(60, dtype=np.float32).reshape(3, 4, 5)
FORWARD_VIEWS = [np.s_[...], np.s_[1:, 2:, 3:], np.s_[::2, 1, ::3], np.s_[2, 3, 4, ...], np.s_[:0]]
VIEWS = [*FORWARD_VIEWS, np.s_[::-1], np.s_[:, ::-2, 3:0:-1]]


def assert_views_match(stream, cube, views):
    for view in views:
        np.testing.assert_array_equal(contents(stream.take(cube[view]), np.float32), CUBE[view], strict=True)
    np.testing.assert_array_equal(contents(stream.take(cube.swapaxes(0, 2)), np.float32), CUBE.swapaxes(0, 2))


@pytest.mark.parametrize("dtype", list("?bBhHiIlLefdFD"))
def test_every_numpy_type_is_read(cpu, dtype):
    array = np.array([2.75]).astype(dtype)
    assert item(cpu.take(array)) == array.item()


def test_numpy_offsets_and_negative_strides(cpu):
    assert_views_match(cpu, CUBE, VIEWS)


def test_the_memory_is_shared_and_a_write_stays_inside_the_view(cpu):
    array = np.zeros(7, np.int16)
    fill(cpu, cpu.take(array[5:0:-2]), np.int16(9))
    assert array.tolist() == [0, 9, 0, 9, 0, 9, 0]


def test_a_read_only_array_refuses_writes(cpu):
    array = np.broadcast_to(np.int32(5), (2, 3))
    tensor = cpu.take_capsule(array.__dlpack__(max_version=(1, 0)))  # Only the versioned struct has the flag.
    with pytest.raises(abi.StatusError, match=r"INVALID_ARGUMENT.*read-only"):
        fill(cpu, tensor, np.int32(6))
    assert contents(tensor, np.int32).tolist() == [[5] * 3] * 2


def test_the_array_lives_as_long_as_the_tensor(cpu):
    array = np.array(1.5)
    alive, tensor = weakref.ref(array), cpu.take(array)
    del array
    assert alive()
    assert item(tensor) == 1.5
    cpu.release_tensors()
    assert not alive()


def dltensor(capsule, versioned):
    """The description inside a capsule, to change what NumPy never varies."""
    address = abi.capsule_pointer(capsule, b"dltensor_versioned" if versioned else b"dltensor")
    return abi.TensorInfo.from_address(address + (32 if versioned else 0))


def export(stream, array):
    capsule = array.__dlpack__(max_version=(1, 0) if stream.versioned else None)
    return capsule, dltensor(capsule, stream.versioned)


def test_a_byte_offset_is_added(cpu):
    capsule, tensor = export(cpu, np.arange(4.0)[:1])
    tensor.byte_offset = 24
    assert item(cpu.take_capsule(capsule)) == 3


@pytest.mark.parametrize(("part", "field", "value"), [("device", "type", abi.CUDA), ("dtype", "lanes", 4)])
def test_a_refused_tensor_still_belongs_to_its_capsule(cpu, part, field, value):
    array = np.array(1.5)
    alive, (capsule, tensor) = weakref.ref(array), export(cpu, array)
    del array
    setattr(getattr(tensor, part), field, value)
    with pytest.raises(abi.StatusError, match=r"INVALID_ARGUMENT|UNSUPPORTED"):
        cpu.take_capsule(capsule)
    cpu.release_tensors()
    assert alive()
    del capsule
    assert not alive()


def test_a_newer_major_version_is_refused(cpu):
    capsule = np.array(1.5).__dlpack__(max_version=(1, 0))
    ctypes.c_uint32.from_address(abi.capsule_pointer(capsule, b"dltensor_versioned")).value = 2
    with pytest.raises(abi.StatusError, match=r"UNSUPPORTED.*2"):
        cpu.take_capsule(capsule)


def test_a_cuda_stream_refuses_pageable_memory(cuda):
    with pytest.raises(abi.StatusError, match="INVALID_ARGUMENT"):
        cuda.take(np.array(1.5), on_host=True)


@pytest.mark.parametrize(
    ("device_type", "allocate", "flags"),
    [(abi.CUDA_HOST, "cuMemHostAlloc", 0), (abi.CUDA_MANAGED, "cuMemAllocManaged", 1)],
)
def test_pinned_and_managed_memory_is_read_behind_the_stream(driver, cuda, device_type, allocate, flags):
    capsule, tensor = export(cuda, np.array(0, np.int32))
    tensor.data, tensor.device.type = driver.make(allocate, c_size_t(4), flags), device_type
    driver.store(cuda.native, tensor.data, 7, after=0.01)
    assert item(cuda.take_capsule(capsule)) == 7


@pytest.mark.usefixtures("gpu")
def test_torch_views_and_types(torch, cuda):
    assert_views_match(cuda, torch.from_numpy(CUBE).cuda(), FORWARD_VIEWS)
    for dtype in (torch.bfloat16, torch.float8_e5m2, torch.int64, torch.bool):
        assert item(cuda.take(torch.ones(1).to(dtype).cuda())) == 1


def test_torch_orders_its_current_stream_first(torch, gpu, cuda):
    tensor = torch.zeros(1, dtype=torch.int32).cuda()
    with torch.cuda.stream(torch.cuda.Stream()):
        gpu.store(torch.cuda.current_stream().cuda_stream, tensor.data_ptr(), 7, after=0.02)
        imported = cuda.take(tensor)
    assert item(imported) == 7
    fill(cuda, imported, np.int32(8))
    assert tensor.item() == 8


@pytest.mark.usefixtures("gpu")
def test_torch_pinned_memory_is_read_on_the_cpu(torch, cpu):
    assert item(cpu.take(torch.tensor(2.5).pin_memory())) == 2.5


def test_cupy_offsets_and_negative_strides(cupy, cuda):
    assert_views_match(cuda, cupy.asarray(CUBE), VIEWS)


@pytest.mark.parametrize("allocator", ["alloc", "malloc_managed"])
def test_cupy_orders_its_current_stream_first(cupy, gpu, cuda, allocator):
    array = cupy.ndarray((), np.int32, getattr(cupy.cuda, allocator)(4))
    array.set(np.array(0, np.int32))
    gpu.synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        gpu.store(stream.ptr, array.data.ptr, 7, after=0.02)
        assert item(cuda.take(array)) == 7


def test_jax_orders_its_computation_first(jax, cuda):
    slowly_add = jax.jit(lambda x: jax.lax.fori_loop(0, 2000, lambda _, y: y + 1, x))
    np.testing.assert_array_equal(contents(cuda.take(slowly_add(CUBE)), np.float32), CUBE + 2000)
