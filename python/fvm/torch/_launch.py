"""Replaces this process with a plain Python that will install fvm into PyTorch.

The interpreter itself then runs the program, so paths, ``__main__``, tracebacks and exit codes need no imitating.
"""

import contextlib
import os
import re
import site
import sys
from pathlib import Path
from typing import NoReturn

import _fvm_hooks
from fvm._prefix import prefix


def become_python(arguments: list[str], settings: dict[str, str]) -> NoReturn:
    arguments = [*_words_before_the_launcher(), *arguments]
    environment = _first_environment() | settings
    flags = _flags(arguments)
    if "S" in flags or _fvm_hooks.FOLDER not in site.getsitepackages():  # So the .pth file may not be read.
        if not flags & {"E", "I"}:
            arguments.insert(0, f"-W{_fvm_hooks.WARNING_OPTION}")
            environment["PYTHONPATH"] = os.pathsep.join(filter(None, [_fvm_hooks.FOLDER, os.getenv("PYTHONPATH")]))
        else:
            _fvm_hooks.warn("Under -E or -I, fvm.torch needs fvm in site-packages, and no -S")
    os.execve(sys.executable, [sys.orig_argv[0], *arguments], environment)


def preload() -> dict[str, str]:
    """Puts the swap under the driver's calls, as `fvm run` does, so that a report sees every library's waits."""
    swap, others = str(prefix / "lib/libfvm_cudart.so"), os.environ.get("LD_PRELOAD", "")
    if "libfvm_cudart.so" in others or re.search("[ :$]", swap):  # LD_PRELOAD cannot name such a path.
        return {}
    return {"LD_PRELOAD": f"{swap}:{others}".rstrip(":")}


def _words_before_the_launcher() -> list[str]:
    """Such as ``-u`` in ``python -u -m fvm.torch``, however the words were joined."""
    match sys.orig_argv[1 : len(sys.orig_argv) - len(sys.argv) + 1]:
        case [*words, last, "fvm.torch"] | [*words, last] if joined := re.fullmatch(r"(-\w*)m(fvm\.torch)?", last):
            return words if joined[1] == "-" else [*words, joined[1]]
    return []


def _flags(arguments: list[str]) -> set[str]:
    """The letters of the interpreter's flags, which end where the program is named."""
    letters, words = set(), iter(arguments)
    for word in words:
        parts = re.fullmatch(r"-(?=[^-])([^cmWX]*)(.?)(.*)", word, re.DOTALL)
        if not parts:
            break
        letters |= set(parts[1])
        if parts[2] in ("c", "m"):
            break
        if parts[2] and not parts[3]:
            next(words, None)  # The value of -W or -X.
    return letters


def _first_environment() -> dict[str, str]:
    """As this process got it. Python has changed it since: in the C locale it sets LC_CTYPE, which ends UTF-8 mode."""
    with contextlib.suppress(OSError):
        entries = os.fsdecode(Path("/proc/self/environ").read_bytes()).split("\0")
        return {name: value for name, _, value in (entry.partition("=") for entry in entries) if name}
    return dict(os.environ)
