"""Arrays in real driver memory that offer what fvm asks of each array library, so that these tests need none.

test_frameworks.py holds the real ones to the same behaviour.
"""

import contextlib
import ctypes
from ctypes import POINTER, c_int, c_int32, c_int64, c_uint32, c_void_p, py_object
from types import SimpleNamespace

import abi
import numpy as np

from fvm import _driver

LEGACY_STREAM = 1
OWN_ITEM = "what the array's own item() returns"

# Each device's current stream, for the frameworks that have one.
streams = {}


class Array:
    def __init__(self, driver, value, *, device=0, dlpack_dtype=None):
        value = np.asarray(value)
        self.driver, self.value = driver, value
        self.address = driver.upload(value.tobytes())
        self.dtype, self.size = value.dtype, value.size
        self.info = abi.TensorInfo(
            data=self.address,
            device=abi.Device(abi.CUDA, device),
            ndim=value.ndim,
            dtype=abi.Dtype(*(dlpack_dtype or ("iuf..cb".find(value.dtype.kind), value.itemsize * 8 % 256, 1))),
            shape=(c_int64 * value.ndim)(*value.shape),
        )

    @property
    def stream(self):
        return streams.get(self.info.device.id, 0)

    def item(self):
        return OWN_ITEM


@ctypes.PYFUNCTYPE(c_int, py_object, POINTER(abi.TensorInfo))
def describe(tensor, out):
    out[0] = tensor.info
    return 0


@ctypes.PYFUNCTYPE(c_int, c_int32, c_int32, POINTER(c_void_p))
def current_stream(_type, device, out):
    out[0] = streams.get(device)
    return 0


class Exchange(ctypes.Structure):
    _fields_ = (
        ("version", c_uint32 * 2),
        ("unused", c_void_p * 4),
        ("describe", type(describe)),
        ("current_stream", type(current_stream)),
    )


EXCHANGE = Exchange(version=(1, 3), describe=describe, current_stream=current_stream)
EXCHANGE_NAME = b"dlpack_exchange_api"  # A capsule only borrows its name.


class Torch(Array):
    __dlpack_c_exchange_api__ = abi.capsule_new(ctypes.addressof(EXCHANGE), EXCHANGE_NAME, None)
    negative = conjugate = False

    def is_neg(self):
        return self.negative

    def is_conj(self):
        return self.conjugate

    def data_ptr(self):
        return self.address


class Cupy(Array):
    @property
    def data(self):
        return SimpleNamespace(ptr=self.address, device_id=self.info.device.id)


class ArrayImpl(Array):
    __module__ = "jaxlib"

    @property
    def stream(self):
        """JAX makes whichever stream it is given wait."""
        return _driver.private_stream(self.info.device.id)

    def __dlpack_device__(self):
        return self.info.device.type, self.info.device.id

    def __dlpack__(self, *, stream, copy):
        assert stream == self.stream
        self.exported_a_copy = copy
        return abi.capsule_new(ctypes.addressof(self.info), b"dltensor", None)


Jax = ArrayImpl


class Numba:
    """It has the CUDA array interface, and no item()."""

    def __init__(self, driver, value, *, device=0, **changes):
        self.array = Array(driver, value, device=device)
        self.address, self.info, self.stream = self.array.address, self.array.info, self.array.stream
        self.changes = changes

    @property
    def __cuda_array_interface__(self):
        layout = {"shape": self.array.value.shape, "typestr": self.array.dtype.str, "data": (self.address, False)}
        return {"version": 3, "stream": self.stream or None, **layout, **self.changes}


def cupy_12():
    """A CuPy that tells only the current device's stream, and its array type."""
    current = [0]

    @contextlib.contextmanager
    def device(ordinal):
        current.append(ordinal)
        yield
        current.pop()

    cuda = SimpleNamespace(
        runtime=SimpleNamespace(is_hip=False),
        Device=device,
        get_current_stream=lambda: SimpleNamespace(ptr=streams.get(current[-1], 0)),
    )
    return SimpleNamespace(ndarray=type("ndarray", (Cupy,), {}), cuda=cuda)


MODULES = {
    "torch": SimpleNamespace(Tensor=Torch, nn=SimpleNamespace(Parameter=Torch)),
    "cupy": SimpleNamespace(
        ndarray=Cupy,
        cuda=SimpleNamespace(
            runtime=SimpleNamespace(is_hip=False),
            get_current_stream=lambda device: SimpleNamespace(ptr=streams.get(device, 0)),
        ),
    ),
}
