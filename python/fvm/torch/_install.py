"""Puts fvm under PyTorch by two means, of which either works alone.

The adapter replaces the kernel behind ``item()``, and has to be compiled. The swap, libfvm_cudart.so, takes the copies
and syncs that PyTorch's libraries ask of the CUDA runtime, once those libraries have been redirected to it.
"""

import functools
import os
from ctypes import CDLL, c_char_p, c_void_p, cast
from types import ModuleType

import _fvm_hooks
from fvm._prefix import prefix

installed = False
adapter: ModuleType | None = None
_why_no_adapter = ""
_has_warned = False

_COPIER = b"libtorch_cuda.so"
# They make syncs. Not every PyTorch has each of them, or has loaded it yet.
_OTHERS = (b"libc10_cuda.so", b"libtorch_python.so", b"libtorch_cuda_linalg.so", b"libtorch_nvshmem.so")
_PROFILER_ENABLED = "_ZN5torch8profiler4impl15profilerEnabledEv"


def install() -> str | None:
    """Returns a warning, the first time that only one of the two works. Raises RuntimeError if neither does."""
    global installed, adapter, _why_no_adapter, _has_warned
    _fvm_hooks.disarm()
    from fvm.torch import _build  # It imports PyTorch, which importing fvm must not.

    if _is_turned_off():
        _tell_of_the_install()
        return None
    _build.check_version()
    if not adapter and not _why_no_adapter:
        try:
            adapter = _build.load()
        except RuntimeError as error:
            _why_no_adapter = str(error)
    shortfall = None if adapter else f"without the adapter, item() gains little or nothing. {_why_no_adapter}"
    try:
        redirect()
    except RuntimeError as error:
        if not adapter:
            raise RuntimeError(f"{error}. {_why_no_adapter}") from None
        shortfall = f"PyTorch runs under the adapter alone, so only item() and its like gain. {error}"
    if adapter:
        adapter.install()
    installed = True
    _tell_of_the_install()
    if _has_warned:
        return None
    _has_warned = bool(shortfall)
    return shortfall


def install_and_say() -> None:
    """For a program that has not asked for fvm itself, and may have told `warnings` to raise."""
    if shortfall := install():
        _fvm_hooks.say(f"warning: {shortfall}")


def _tell_of_the_install() -> None:
    for callback in _fvm_hooks.after_install:
        callback()


@functools.cache
def _is_turned_off() -> bool:
    return _fvm_hooks.switch("FVM_SWAP") is False


def uninstall() -> None:
    global installed
    _fvm_hooks.disarm()
    if adapter:
        adapter.uninstall()
    if cudart.cache_info().currsize:
        cudart().fvm_cudart_restore()
    installed = False


def redirect() -> None:
    """Sends the libraries that are loaded by now through libfvm_cudart.so. Raises RuntimeError."""
    try:
        stand_aside = adapter.stand_aside if adapter else address_in("libtorch_cpu.so", _PROFILER_ENABLED)
        if reason := cudart().fvm_cudart_redirect(_COPIER, stand_aside):
            raise OSError(reason.decode())
    except OSError as error:
        raise RuntimeError(f"{_COPIER.decode()} cannot be redirected: {error}") from None
    for name in _OTHERS:
        cudart().fvm_cudart_redirect(name, stand_aside)
    if adapter:
        adapter.note_reads_with(cast(cudart().fvm_cudart_note_read, c_void_p).value)


@functools.cache
def cudart() -> CDLL:
    """libfvm_cudart.so, as fvm_cudart.h declares it. A preloaded one is used, or each wait would count twice."""
    is_preloaded = hasattr(CDLL(None), "fvm_cudart_report")
    library = CDLL(None if is_preloaded else str(prefix / "lib/libfvm_cudart.so"))
    library.fvm_cudart_redirect.argtypes = c_char_p, c_void_p
    library.fvm_cudart_redirect.restype = c_char_p
    library.fvm_cudart_report.restype = c_void_p
    return library


def address_in(library: str, function: str) -> int | None:
    """Of a function in one of PyTorch's libraries, or None if there is no such thing."""
    try:
        return cast(CDLL(library, os.RTLD_NOLOAD)[function], c_void_p).value
    except (AttributeError, OSError):
        return None
