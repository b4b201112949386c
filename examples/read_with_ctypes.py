"""Reads a value from the GPU with nothing but ctypes. Usage: read_with_ctypes.py [path to libfvm.so]"""

import ctypes
import sys
from ctypes import byref, c_char_p, c_int32, c_size_t, c_void_p

FVM_DEVICE_CUDA = 2


class Device(ctypes.Structure):
    _fields_ = (("type", c_int32), ("id", c_int32))


fvm = ctypes.CDLL(sys.argv[1] if len(sys.argv) > 1 else "libfvm.so.1")
fvm.fvm_read.argtypes = (Device, c_void_p, c_void_p, c_size_t, c_void_p)
fvm.fvm_last_error.restype = c_char_p


def read_int32(pointer: c_void_p, stream: int = 0) -> int:
    value = c_int32()
    if fvm.fvm_read(Device(FVM_DEVICE_CUDA, 0), stream, pointer, ctypes.sizeof(value), byref(value)):
        raise RuntimeError(fvm.fvm_last_error().decode())
    return value.value


def put_on_gpu(value: int) -> c_void_p:
    """Stores a value in device memory and returns its address. With a framework, use `tensor.data_ptr()` instead."""
    cuda, context, pointer = ctypes.CDLL("libcuda.so.1"), c_void_p(), c_void_p()
    if error := (
        cuda.cuInit(0)
        or cuda.cuDevicePrimaryCtxRetain(byref(context), 0)
        or cuda.cuCtxSetCurrent(context)
        or cuda.cuMemAlloc_v2(byref(pointer), c_size_t(4))
        or cuda.cuMemsetD32Async(pointer, value, c_size_t(1), None)
    ):
        raise OSError(f"CUDA error {error}")
    return pointer


try:
    d_count = put_on_gpu(42)
except OSError as no_gpu:
    print(f"skipped: {no_gpu}")
    sys.exit(77)
count = read_int32(d_count)
print(f"read {count}")
sys.exit(0 if count == 42 else 1)
