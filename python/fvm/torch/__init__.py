"""Swaps fvm in under PyTorch, so that unchanged ``item()``, ``bool()`` and ``float()`` on CUDA tensors use it.

PyTorch's table of kernels has no lock for readers: swap while no other thread is reading a tensor's value.
"""

from types import ModuleType

import _fvm_startup

__all__ = ["install", "installed", "uninstall"]

_adapter: ModuleType | None = None
_installed = False


def install() -> None:
    """Imports PyTorch and swaps fvm in, if it is not in yet. Raises RuntimeError if it cannot.

    The first use compiles an adapter for the installed PyTorch, and caches it.
    """
    global _adapter, _installed
    _fvm_startup.disarm()
    if _adapter is None:
        from fvm.torch import _build  # It imports PyTorch, which importing fvm must not.

        _adapter = _build.load()
    _adapter.install()
    _installed = True


def installed() -> bool:
    """Whether fvm is swapped in. Under the launcher or FVM_TORCH, that is from the import of PyTorch on."""
    return _installed


def uninstall() -> None:
    """Puts PyTorch's own kernel back if fvm is in, and calls off a swap that is still to come."""
    global _installed
    _fvm_startup.disarm()
    if _adapter is not None:
        _adapter.uninstall()
    _installed = False


def load_ipython_extension(_shell: object) -> None:
    """``%load_ext fvm.torch`` does what FVM_TORCH=1 does."""
    _fvm_startup.arm()


def unload_ipython_extension(_shell: object) -> None:
    uninstall()
