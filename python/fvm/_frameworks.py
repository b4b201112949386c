"""What differs between array libraries. None of them is imported here: whoever holds an array has done that."""

import functools
import math
import numbers
import operator
import sys
import weakref
from collections.abc import Callable
from typing import Any

from fvm import _driver

# The kinds of recipe. native/source.c has the same list, and says what each needs.
OWN_ITEM, TORCH, CUPY, CAPSULE, DESCRIBED = range(5)

# Where a value is: address, device, stream, and DLDataType.
Place = tuple[int, int, int, bytes]

_LEGACY_STREAM = 1
_DLPACK_CUDA = 2
_DLPACK_CODES = {"i": 0, "u": 1, "f": 2, "c": 5, "b": 6}
# By NumPy's type string without its byte order, such as "f4". Zeros are no type.
_PLAIN_DTYPES = {
    f"{kind}{size}": bytes([code, 8 * size, 1, 0]) for kind, code in _DLPACK_CODES.items() for size in (1, 2, 4, 8, 16)
}
_NO_DTYPE = bytes(4)
_BFLOAT16 = bytes([4, 16, 1, 0])

recipes: dict[int, tuple[Any, ...]] = {}
"""By the type's ``id``, so that types which a program makes in a loop can go again. Native code looks here first."""


def recipe(cls: type) -> tuple[Any, ...]:
    """How native code finds the value in an array of this type."""
    weakref.finalize(cls, recipes.pop, id(cls), None).atexit = False
    # Another thread may have got here first, and be using its recipe: never replace one.
    return recipes.setdefault(id(cls), _new_recipe(cls))


def _new_recipe(cls: type) -> tuple[Any, ...]:
    # Types must match exactly, since a subclass may keep its value elsewhere or give item() another meaning.
    torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
    if torch and issubclass(cls, torch.Tensor):
        return _torch_recipe(torch) if cls in (torch.Tensor, torch.nn.Parameter) else (OWN_ITEM, None)
    if cupy and issubclass(cls, cupy.ndarray):
        if cls is cupy.ndarray and not cupy.cuda.runtime.is_hip:
            return CUPY, None, _numpy_dtype, _cupy_stream_getter(cupy.cuda)
        return OWN_ITEM, None
    if cls.__module__.partition(".")[0] in ("jax", "jaxlib"):
        return (CAPSULE, None, _export_jax) if cls.__name__ == "ArrayImpl" else (OWN_ITEM, None)
    return DESCRIBED, None, _describe_interface


def own_item(array: Any) -> Any:
    """The value, or the error, of whatever fvm does not read."""
    if type(array) in (bool, int, float, complex):  # First, since torch.compile cannot trace the exception below.
        return array
    try:
        item = array.item
    except AttributeError:
        if isinstance(array, numbers.Number):
            return array
        if interface := getattr(array, "__cuda_array_interface__", None):
            found = f"shape {interface['shape']} and type {interface['typestr']}"
            raise ValueError(f"fvm reads an unmasked array of one number, not one of {found}") from None
        if isinstance(array, list | tuple | dict):
            kind = type(array).__name__
            raise AttributeError(f"a {kind} has no item(): read its arrays with fvm.items or fvm.item_async") from None
        raise
    return item()


def _torch_recipe(torch: Any) -> tuple[Any, ...]:
    signs = torch.Tensor.is_neg, torch.Tensor.is_conj
    exchange = getattr(torch.Tensor, "__dlpack_c_exchange_api__", None)
    if type(exchange).__name__ == "PyCapsule":
        return TORCH, signs, exchange
    return (DESCRIBED, signs, _torch_describer(torch)) if torch.version.cuda else (OWN_ITEM, None)


def _torch_describer(torch: Any) -> Callable[[Any], Place | None]:
    """For PyTorch before 2.10, which has no exchange table."""
    names = [f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)]
    names += ["bool", "float16", "float32", "float64", "complex32", "complex64", "complex128"]
    dtypes = {getattr(torch, name): _PLAIN_DTYPES[f"{name[0]}{getattr(torch, name).itemsize}"] for name in names}
    dtypes[torch.bfloat16] = _BFLOAT16
    current_stream = torch._C._cuda_getCurrentRawStream

    def describe(tensor: Any) -> Place | None:
        if not tensor.is_cuda or tensor.is_nested or tensor.numel() != 1:
            return None
        try:
            address = tensor.data_ptr()
        except RuntimeError:  # Sparse, or inside vmap: it has no plain memory.
            return None
        device = tensor.get_device()
        return address, device, current_stream(device), dtypes.get(tensor.dtype, _NO_DTYPE)

    return describe


def _cupy_stream_getter(cuda: Any) -> Callable[[int], Any]:
    def before_cupy_13(ordinal: int) -> Any:
        with cuda.Device(ordinal):
            return cuda.get_current_stream()

    try:
        cuda.get_current_stream(_driver.CURRENT_DEVICE)
    except TypeError:
        return before_cupy_13
    return cuda.get_current_stream  # type: ignore[no-any-return]


def _interface_dtype(typestr: str) -> bytes:
    return _NO_DTYPE if typestr[0] == ">" else _PLAIN_DTYPES.get(typestr[1:], _NO_DTYPE)


@functools.cache
def _numpy_dtype(dtype: Any) -> bytes:
    if dtype.name == "bfloat16" and dtype.isnative:
        return _BFLOAT16
    # A type from outside NumPy can share a kind without sharing its format: ml_dtypes' float8_e5m2 is an "f".
    return _NO_DTYPE if dtype.isbuiltin == 2 else _interface_dtype(dtype.str)


def _export_jax(array: Any, copy: bool) -> tuple[object, int] | None:
    """A DLPack capsule of a CUDA array, and a stream that JAX has made wait for it. JAX hides its own streams."""
    try:
        kind, ordinal = array.__dlpack_device__()
        if array.size == 1 and kind == _DLPACK_CUDA:
            stream = _driver.private_stream(ordinal)
            return array.__dlpack__(stream=stream, copy=copy), stream
    except Exception:  # Sharded, deleted or failed: ask its item().
        pass
    return None


def _describe_interface(array: Any) -> Place | None:
    """For Numba's arrays, and any other with ``__cuda_array_interface__``."""
    try:
        return _place_in_interface(array)
    except Exception:  # Some libraries refuse to describe an array that needs a gradient, or that is on the host.
        if hasattr(array, "item"):
            return None
        raise


def _place_in_interface(array: Any) -> Place | None:
    interface = getattr(array, "__cuda_array_interface__", None)
    if not interface or math.prod(interface["shape"]) != 1 or interface.get("mask") is not None:
        return None
    if interface.get("version", 0) < 3 and hasattr(array, "item"):  # Only its library knows its stream.
        return None
    address = operator.index(interface["data"][0])
    # No stream should mean no work in flight, but it is also how Numba names the default stream.
    stream = operator.index(interface.get("stream") or _LEGACY_STREAM)
    return address, _driver.device_of(address), stream, _interface_dtype(interface["typestr"])


def cuda_ordinal(device: Any) -> int | None:
    """The ordinal of any framework's device, or None for a CPU."""
    if hasattr(device, "__int__"):  # An ordinal, or CuPy's.
        return int(device)
    if hasattr(device, "local_hardware_id"):  # JAX's.
        return None if device.platform == "cpu" else int(device.local_hardware_id)
    kind, _, index = str(device).partition(":")
    if kind == "cpu":
        return None
    if kind != "cuda":
        raise ValueError(f"fvm reads from CUDA devices, such as 0 or 'cuda:0', and not from {device!r}")
    return int(index) if index else _driver.CURRENT_DEVICE
