"""What Python's start-up and the package share: fvm's switches, its messages, and a hook on the import of PyTorch.

Like _fvm_startup.py, this module lies outside the package and imports nothing that Python has not loaded already.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

FOLDER = os.path.dirname(os.path.abspath(__file__))

# Where no .pth file is read, the launcher gives Python this option, and puts FOLDER first on PYTHONPATH. To find the
# warning's class, Python then imports _fvm_startup before it runs the program, even under -S.
WARNING_OPTION = "ignore::_fvm_startup.Launched"

# A launcher's word to every process of a program that is to print a report. common/src/settings/report.rs describes it.
JOB = "FVM_REPORT_JOB"

ON_STOCK = "running on stock PyTorch"

# The spellings of common/src/settings/mod.rs, which cannot be loaded this early.
SWITCH = dict.fromkeys(("1", "on", "true", "yes"), True) | dict.fromkeys(("0", "off", "false", "no"), False)

after_install: "list[Callable[[], None]]" = []
"""These are called whenever fvm has been installed under PyTorch."""

_action: "Callable[[], None]"


class _Finder:
    """Lets the usual finders find PyTorch, and has `_Loader` load it."""

    @classmethod
    def find_spec(cls, name: str, path: "Any" = None, target: "Any" = None) -> "ModuleSpec | None":
        if name != "torch" or cls not in sys.meta_path:
            return None
        # Only the finders behind this one: any in front has declined, or is the caller.
        for finder in sys.meta_path[sys.meta_path.index(cls) + 1 :]:
            spec: Any = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec is not None:
                if spec.loader is not None:
                    spec.loader = _Loader(spec.loader)
                return spec  # type: ignore[no-any-return]
        return None


class _Loader:
    """PyTorch's own loader, after which fvm is installed. A program that only looks for PyTorch never gets that far."""

    def __init__(self, loader: "Any") -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> "Any":
        return getattr(self._loader, name)

    def exec_module(self, module: "ModuleType") -> None:
        assert module.__spec__
        module.__spec__.loader = module.__loader__ = self._loader
        self._loader.exec_module(module)
        if _Finder in sys.meta_path:
            _run_action()


def switch(name: str) -> bool | None:
    """A variable's value, or None if it is unset or empty. Any other value gives a warning, and counts as off."""
    setting = os.environ.get(name, "")
    word = setting.strip().lower()
    if word and word not in SWITCH:
        say(f"warning: {name} is {setting!r}: use 1 or 0 (or on or off, true or false, yes or no). Going on with 0.")
    return SWITCH.get(word, False) if word else None


def report_variables(*, what_if: bool = False, seconds: float = 0, file: str = "") -> dict[str, str]:
    """What makes this process the first of a PyTorch program that prints a report."""
    import time

    job = f"{os.getpid()} {time.time()} {what_if:d} {seconds} {file}"
    return {"FVM_TORCH": "1", "FVM_TORCH_REPORT": "1", "FVM_REPORT": "1", JOB: job}


def arm(action: "Callable[[], None]") -> None:
    """Runs `action` now if PyTorch has been imported, and otherwise when it is. A failure is only a warning."""
    global _action
    _action = action
    if sys.modules.get("torch"):
        _run_action()
    elif _Finder not in sys.meta_path:
        sys.meta_path.insert(0, _Finder)


def _run_action() -> None:
    disarm()
    attempt(_action, ON_STOCK)


def disarm() -> None:
    # A new list, since another thread's import may be going through the old one.
    if _Finder in sys.meta_path:
        sys.meta_path = [finder for finder in sys.meta_path if finder is not _Finder]


def say(message: str) -> None:
    """Not through `warnings`, which a program may have told to raise."""
    try:
        sys.stderr.write(f"fvm: {message}\n")
    except (AttributeError, OSError, ValueError):  # Python's stream is gone, or closed.
        say_directly(message)


def say_directly(message: str) -> None:
    """On the process's standard error, whatever the program has made of `sys.stderr`."""
    import contextlib

    if not sys.__stderr__:  # The process started without one, so descriptor 2 may be some file of the program's.
        return
    with contextlib.suppress(AttributeError, OSError, ValueError):
        sys.stderr.flush()
    with contextlib.suppress(OSError), open(2, "wb", closefd=False) as stream:
        stream.write(f"fvm: {message}\n".encode(sys.__stderr__.encoding, "backslashreplace"))


def warn(reason: object) -> None:
    say(f"warning: {ON_STOCK}. {reason}")


def take_folder_off_the_path() -> None:
    """Undoes an append."""
    if FOLDER in sys.path:
        del sys.path[-1 - sys.path[::-1].index(FOLDER)]


def attempt(action: "Callable[[], object]", otherwise: str) -> None:
    sys.path.append(FOLDER)  # The program's own path need not lead to the package.
    try:
        action()
    except Exception as error:
        say(f"warning: {otherwise}. {error}")
    finally:
        take_folder_off_the_path()
