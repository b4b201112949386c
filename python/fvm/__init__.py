"""Gets a value from a GPU array to the host, faster than the array's own ``item()``."""

import sys
from collections.abc import Iterable
from typing import Any, overload

from fvm import _driver, _frameworks, _lazy, _native, _prefix, _tree, torch
from fvm._lazy import LazyNumber
from fvm._native import Error, Pending

__all__ = [
    "Error",
    "LazyNumber",
    "Pending",
    "counters",
    "item",
    "item_async",
    "items",
    "lazy_item",
    "prefix",
    "prepare",
    "torch",
]

__version__ = _native.version

prefix = _prefix.prefix
"""Where the library, its headers and its CMake package are installed: a value for ``CMAKE_PREFIX_PATH``."""


def item(array: Any, /) -> Any:
    """What ``array.item()`` returns, behind the framework's work on it.

    A long wait frees the GIL, and Ctrl-C ends it. Under ``torch.compile`` it is ``array.item()``.
    """
    compiler = sys.modules.get("torch.compiler")
    if compiler is not None and compiler.is_dynamo_compiling():
        return _frameworks.own_item(array)
    return _native.item(array)


@overload
def items(arrays: dict[Any, Any], /) -> dict[Any, Any]: ...  # type: ignore[overload-overlap]
@overload
def items(arrays: Iterable[Any], /) -> list[Any]: ...
def items(arrays: Iterable[Any], /) -> Any:
    """The values of many arrays, with one wait for each stream.

    A dict gives a dict, and any other iterable a list. Inside it, dicts, lists and tuples keep their shape, and plain
    numbers stay as they are.
    """
    tree = arrays if isinstance(arrays, dict) else list(arrays)
    compiler = sys.modules.get("torch.compiler")
    compiling = compiler is not None and compiler.is_dynamo_compiling()
    if not compiling and _native.is_flat_list(tree):
        return _native.items(tree)
    leaves, build = _tree.flatten(tree)
    return build([_frameworks.own_item(leaf) for leaf in leaves] if compiling else _native.items(leaves))


def item_async(arrays: Any, /) -> Pending:
    """Starts reading an array, or dicts, lists and tuples of arrays and numbers, without waiting for the device.

    The result has the same shape, and the values as of this call, even if the arrays are overwritten or dropped next.
    """
    return _native.start(*_tree.flatten(arrays))


def lazy_item(array: Any, /) -> Any:
    """Starts reading one value, and returns a `LazyNumber` that stands for what ``array.item()`` would return now.

    ``total += fvm.lazy_item(loss)`` never waits. Printing, comparing, converting or pickling the number does. Where
    only a real float will do, as in ``json.dumps``, call ``float()``. Under ``torch.compile`` it is ``array.item()``.
    """
    compiler = sys.modules.get("torch.compiler")
    if compiler is not None and compiler.is_dynamo_compiling():
        return _frameworks.own_item(array)
    return _lazy.start(array)


def prepare(device: object = "cuda", *, kernel_reads: bool = False) -> None:
    """Asks for kernels on this device: `items` and `item_async` then fetch a whole batch with one kernel of fvm's.

    With `kernel_reads`, single reads may use a kernel too, the swap's included, which is faster behind running work.

    The hazard: a kernel needs a free multiprocessor. If a kernel of the program's fills the device and waits for the
    host to read something, that read hangs. Without this call fvm launches no kernel.

    It waits for all work on the device, so call it at start-up. `device` is a CUDA ordinal, a name such as
    ``"cuda:1"``, or an array's ``.device``. The default is the current one. A CPU needs nothing.
    """
    ordinal = _frameworks.cuda_ordinal(device)
    if ordinal is not None:
        _native.prepare(_driver.current_device() if ordinal == _driver.CURRENT_DEVICE else ordinal, kernel_reads)


def counters() -> dict[str, int]:
    """This process's totals so far, named as in ``fvm_counters`` of ``fvm.h``. They include the swap's reads."""
    return _native.counters()
