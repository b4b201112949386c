"""Compiles the PyTorch adapter once for each PyTorch, Python and fvm, and loads it.

torch.utils.cpp_extension is not used: it needs ninja and setuptools, and its lock outlives a killed build.
"""

import contextlib
import fcntl
import hashlib
import importlib.util
import os
import re
import shlex
import shutil
import subprocess
import sysconfig
import tempfile
from importlib.machinery import ExtensionFileLoader, ModuleSpec
from pathlib import Path
from types import ModuleType

import torch

from _fvm_hooks import say
from fvm._prefix import prefix

_SOURCES = prefix / "share/fvm/pytorch"
# A preloaded swap knows the adapter by this name, and so does not take its calls of the driver for the program's.
_STEM = "libfvm_torch"
_OLDEST = (2, 4)
_DIGEST_BYTES = 32


def check_version() -> None:
    version = re.match(r"(\d+)\.(\d+)", torch.__version__)
    if not version or (int(version[1]), int(version[2])) < _OLDEST or not torch.version.cuda:
        raise RuntimeError(f"fvm.torch needs PyTorch 2.4 or later, built for CUDA, but this is {torch.__version__}")


def load() -> ModuleType:
    """From the cache, or if that cannot be written or loaded, from a temporary folder. Raises RuntimeError."""
    path = None
    with contextlib.suppress(OSError, ImportError):
        path = cached()
        return _import(path)
    try:
        with tempfile.TemporaryDirectory(prefix="fvm-", ignore_cleanup_errors=True) as folder:
            reason = "the cached one does not load here" if path else "the cache cannot be written"
            say(f"compiling the adapter for PyTorch {torch.__version__} in a temporary folder: {reason}")
            compiled = _compile(folder)
            module = _import(compiled)
            if path:  # It may have been built on a machine with newer libraries.
                with contextlib.suppress(OSError), tempfile.TemporaryDirectory(dir=path.parent) as beside:
                    Path(shutil.copy(compiled, beside)).replace(path)
            return module
    except (OSError, ImportError) as error:
        raise RuntimeError(f"fvm.torch could not build and load its adapter: {error}") from error


def cached() -> Path:
    """The adapter in the cache, compiled now if need be. OSError is the cache's fault, and RuntimeError is not."""
    check_version()
    path = _cache_folder() / _name()
    if _is_whole(path):
        return path
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(path.with_suffix(".lock"), "w") as lock:
        # The ranks of a job all start at once. One builds and the rest wait, or where there are no locks each builds.
        with contextlib.suppress(OSError):
            fcntl.flock(lock, fcntl.LOCK_EX)
        if not _is_whole(path):
            with tempfile.TemporaryDirectory(dir=path.parent) as folder:
                say(f"compiling the adapter for PyTorch {torch.__version__}, once, into {path}")
                _compile(folder).replace(path)
    return path


def _is_whole(path: Path) -> bool:
    """An adapter ends with the digest of the rest. Loading one that is damaged could kill the process."""
    content = path.read_bytes() if path.exists() else b""
    return hashlib.sha256(content[:-_DIGEST_BYTES]).digest() == content[-_DIGEST_BYTES:]


def _cache_folder() -> Path:
    folder = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    if folder.startswith("~"):
        raise OSError("there is no home folder: set XDG_CACHE_HOME")
    return Path(folder, "fvm")


def _name() -> str:
    inputs = f"{torch.__version__} {torch.version.git_version} {torch.compiled_with_cxx11_abi()}".encode()
    for source in (*sorted(_SOURCES.iterdir()), prefix / "include/fvm.h"):
        inputs += source.read_bytes()
    return f"{_STEM}-{hashlib.sha256(inputs).hexdigest()[:16]}{sysconfig.get_config_var('EXT_SUFFIX')}"


def _import(path: Path) -> ModuleType:
    loader = ExtensionFileLoader("fvm_torch", str(path))
    module = importlib.util.module_from_spec(ModuleSpec(loader.name, loader, origin=loader.path))
    loader.exec_module(module)
    return module


def _compile(folder: str) -> Path:
    output = Path(folder, f"{_STEM}.partial")
    command = _command(output)
    advice = "The adapter needs a C++ compiler (set CXX to choose one) and Python's headers"
    try:
        subprocess.check_output(command, stdin=subprocess.DEVNULL, stderr=subprocess.STDOUT, errors="replace")
    except OSError as error:
        raise RuntimeError(f"{advice}, but could not run {command[0]}: {error.strerror}") from None
    except subprocess.CalledProcessError as error:
        raise RuntimeError(f"{advice}. This failed:\n{shlex.join(command)}\n{error.output}") from None
    with open(output, "r+b") as file:
        file.write(hashlib.sha256(file.read()).digest())
    return output


def _homes() -> list[Path]:
    """The folders whose include/ and lib/ are PyTorch's.

    A wheel has everything in the package. conda-forge keeps the C++ libraries in the environment's prefix, together
    with their headers and those that they include, and links only some of them from the package.
    """
    package = Path(torch.__file__).resolve().parent
    library = package / "lib/libc10.so"
    # The package is PREFIX/lib/python3.X/site-packages/torch.
    home = library.resolve().parents[1] if library.exists() else package.parent.parent.parent.parent
    homes = list(dict.fromkeys([package, home]))
    if not any((each / "include/ATen").exists() for each in homes):
        folders = " or ".join(str(each / "include") for each in homes)
        raise RuntimeError(f"The adapter needs PyTorch's C++ headers, which are not in {folders}")
    # The compiler looks in /usr by itself, and naming it would change the order of the standard headers.
    return [each for each in homes if each != Path("/usr")]


def _command(output: Path) -> list[str]:
    # No run path is needed: Python has loaded all of these libraries before it loads the adapter.
    homes = _homes()
    includes = prefix / "include", sysconfig.get_path("include"), *(home / "include" for home in homes)
    return [
        *shlex.split(os.environ.get("CXX") or "c++"),
        *("-std=c++20", "-O2", "-DNDEBUG", "-shared", "-fPIC", "-fvisibility=hidden"),
        f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}",
        *(f"-isystem{folder}" for folder in includes),
        *(str(_SOURCES / "module.cpp"), "-o", str(output)),
        *(f"-L{home / 'lib'}" for home in (prefix, *homes)),
        *("-lc10", "-lc10_cuda", "-ltorch_cpu", "-ltorch_cuda", "-lfvm", "-ldl"),
    ]
