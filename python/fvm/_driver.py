"""The few things that the package asks of the CUDA driver itself. The driver is loaded at the first."""

import contextlib
import ctypes
import functools
from ctypes import byref, c_int, c_void_p

from fvm._native import FVM_CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, FVM_CU_STREAM_NON_BLOCKING

CURRENT_DEVICE = -1


@functools.cache
def _library() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def _call(name: str, *arguments: object) -> None:
    if result := getattr(_library(), name)(*arguments):
        raise OSError(f"{name} gave CUDA error {result}")


def current_device() -> int:
    """This thread's device, or else the first."""
    ordinal = c_int(0)
    with contextlib.suppress(OSError):
        _call("cuCtxGetDevice", byref(ordinal))
    return ordinal.value


def device_of(address: int) -> int:
    """The device that holds this memory. If none does, the read says so."""
    ordinal = c_int(CURRENT_DEVICE)
    with contextlib.suppress(OSError):
        _call("cuPointerGetAttribute", byref(ordinal), FVM_CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, c_void_p(address))
    return ordinal.value


@functools.cache
def private_stream(ordinal: int) -> int:
    """A stream of the device's primary context that is ordered with no other. It is never destroyed."""
    device, context, stream = c_int(), c_void_p(), c_void_p()
    _call("cuDeviceGet", byref(device), ordinal)
    _call("cuDevicePrimaryCtxRetain", byref(context), device)
    _call("cuCtxPushCurrent_v2", context)
    try:
        _call("cuStreamCreate", byref(stream), FVM_CU_STREAM_NON_BLOCKING)
    finally:
        _call("cuCtxPopCurrent_v2", byref(context))
    assert stream.value
    return stream.value
