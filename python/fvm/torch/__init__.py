"""Installs fvm into PyTorch, so that unchanged ``item()``, ``tolist()``, ``cpu()`` and other waits use it.

PyTorch's table of kernels has no lock for readers, so install while no other thread is reading a tensor's value.
"""

import os
import warnings
from typing import TYPE_CHECKING

import _fvm_hooks
from fvm.torch import _install

if TYPE_CHECKING:
    from fvm._report import Report

__all__ = ["install", "installed", "report", "uninstall"]


def install() -> None:
    """Imports PyTorch and installs fvm, if it is not installed yet. Raises RuntimeError if it cannot.

    The first use compiles an adapter for the installed PyTorch, and caches it. Without a compiler it gives a
    RuntimeWarning, and only the other waits gain. Under FVM_SWAP=0 it installs nothing.
    """
    if shortfall := _install.install():
        warnings.warn(f"fvm: {shortfall}", RuntimeWarning, stacklevel=2)


def installed() -> bool:
    """Whether fvm is installed. Under the launcher or FVM_TORCH, that is from the import of PyTorch on."""
    return _install.installed


def uninstall() -> None:
    """Puts PyTorch back as it was if fvm is installed, and calls off an installation that is still to come."""
    _install.uninstall()


def report(*, what_if: bool = False, file: "str | os.PathLike[str] | None" = None) -> "Report":
    """``with report() as r:`` prints the lines that waited for a GPU meanwhile, and keeps them in ``r.lines``.

    With `what_if` it also measures what each would gain by not waiting. With `file` it also writes JSON, and raises
    OSError now if it could not. The block installs fvm into PyTorch until it ends, if that is not done yet.
    """
    from fvm._report import Report

    return Report(what_if, file)


def load_ipython_extension(_shell: object) -> None:
    """``%load_ext fvm.torch`` does what FVM_TORCH=1 does."""
    _fvm_hooks.arm(_install.install_and_say)


def unload_ipython_extension(_shell: object) -> None:
    uninstall()
