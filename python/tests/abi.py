"""The packaged library's C ABI through ctypes, as far as the tests need it."""

import ctypes
from ctypes import (
    POINTER,
    Structure,
    byref,
    c_char_p,
    c_int32,
    c_int64,
    c_uint8,
    c_uint16,
    c_uint64,
    c_void_p,
)

import fvm

CPU, CUDA, CUDA_HOST, CUDA_MANAGED = 1, 2, 3, 13

library = ctypes.CDLL(str(fvm.prefix / "lib/libfvm.so.1"))


class Device(Structure):
    _fields_ = (("type", c_int32), ("id", c_int32))


class Dtype(Structure):
    _fields_ = (("code", c_uint8), ("bits", c_uint8), ("lanes", c_uint16))


class TensorInfo(Structure):
    """Also DLPack's DLTensor."""

    _fields_ = (
        ("data", c_void_p),
        ("device", Device),
        ("ndim", c_int32),
        ("dtype", Dtype),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )


library.fvm_last_error.restype = library.fvm_status_name.restype = c_char_p
library.fvm_tensor_describe.restype = POINTER(TensorInfo)


class StatusError(Exception):
    pass


def check(status):
    if status != 0:
        raise StatusError(f"{library.fvm_status_name(status).decode()}: {library.fvm_last_error().decode()}")


def create(function, *arguments):
    """Calls a function whose last argument receives a pointer, and returns that."""
    out = c_void_p()
    check(function(*arguments, byref(out)))
    return out


def device_reads():
    """How many reads from a GPU have finished. A batch is one."""
    now = fvm.counters()
    return now["reads_polled"] + now["reads_synced"]


def capsule_function(name, result, *arguments):
    return ctypes.PYFUNCTYPE(result, *arguments)((name, ctypes.pythonapi))


capsule_new = capsule_function("PyCapsule_New", ctypes.py_object, c_void_p, c_char_p, c_void_p)
capsule_pointer = capsule_function("PyCapsule_GetPointer", c_void_p, ctypes.py_object, c_char_p)
capsule_rename = capsule_function("PyCapsule_SetName", ctypes.c_int, ctypes.py_object, c_char_p)
