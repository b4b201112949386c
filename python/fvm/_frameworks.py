"""What differs between array libraries. None of them is imported here: whoever holds an array has done that."""

import functools
import sys
from typing import Any

# The first element of a recipe. native/source.c has the same list, and says what follows each.
OWN_ITEM, TORCH, CUPY, JAX = range(4)

_CURRENT_DEVICE = -1
_DLPACK_CUDA = 2
_DLPACK_LEGACY_STREAM = 1
_DLPACK_CODES = {"i": 0, "u": 1, "f": 2, "c": 5, "b": 6}
_DLPACK_BFLOAT = 4


def recipe(cls: type) -> tuple[Any, ...]:
    """How native code finds the value in an array of this type. It asks once for each type.

    Types must match exactly, since a subclass may keep its value elsewhere or give ``item()`` another meaning.
    """
    torch = sys.modules.get("torch")
    if torch and cls in (torch.Tensor, torch.nn.Parameter):
        exchange = getattr(cls, "__dlpack_c_exchange_api__", None)
        if type(exchange).__name__ == "PyCapsule":
            return TORCH, exchange, torch.Tensor.is_neg, torch.Tensor.is_conj
    cupy = sys.modules.get("cupy")
    if cupy and cls is cupy.ndarray and not cupy.cuda.runtime.is_hip:
        return CUPY, _dlpack_dtype, cupy.cuda.get_current_stream
    if cls.__name__ == "ArrayImpl" and cls.__module__.startswith("jax"):
        return JAX, _export_jax
    return (OWN_ITEM,)


@functools.cache
def _dlpack_dtype(dtype: Any) -> bytes:
    """A NumPy dtype as the bytes of a DLDataType. If there is none they are zeros, which is no type."""
    code = _DLPACK_BFLOAT if dtype.name == "bfloat16" else _DLPACK_CODES.get(dtype.kind)
    # A type from outside NumPy can share a kind without sharing its format: ml_dtypes' float8_e5m2 is an "f".
    if code is None or not dtype.isnative or (dtype.isbuiltin == 2 and code != _DLPACK_BFLOAT) or dtype.itemsize > 16:
        return bytes(4)
    return bytes([code, 8 * dtype.itemsize]) + (1).to_bytes(2, sys.byteorder)


def _export_jax(array: Any, copy: bool) -> object:
    """A DLPack capsule of a CUDA array, or None. JAX hides its streams, but makes the legacy stream wait for them."""
    try:
        if array.size == 1 and array.__dlpack_device__()[0] == _DLPACK_CUDA:
            return array.__dlpack__(stream=_DLPACK_LEGACY_STREAM, copy=copy)
    except Exception:  # Sharded, deleted or failed: its own item() knows what to do.
        pass
    return None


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
    return int(index) if index else _CURRENT_DEVICE
