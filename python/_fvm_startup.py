"""Swaps fvm in at the moment when the program imports PyTorch, and begins a report at its first import.

Python calls `start` as it starts: through fvm_torch.pth if one of the variables is set, and from 3.15 on through
fvm_torch.start. This module lies outside the package so that it imports nothing: what the program sets before it
imports PyTorch must hold, and its own modules may have any name.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

    from fvm._report import ProgramReport

FOLDER = os.path.dirname(os.path.abspath(__file__))

# Where no .pth file is read, the launcher gives Python this option, and puts FOLDER first on PYTHONPATH. To find the
# warning's class, Python then imports this module before it runs the program, even under -S.
WARNING_OPTION = "ignore::_fvm_startup.Launched"

# A launcher's word to every process of a program that is to print a report. settings/src/report.rs describes it.
JOB = "FVM_REPORT_JOB"

_ON_STOCK = "running on stock PyTorch"

# The spellings of settings/src/lib.rs, which cannot be loaded this early.
_SWITCH = dict.fromkeys(("1", "on", "true", "yes"), True) | dict.fromkeys(("0", "off", "false", "no"), False)

_started = False
_reports = False
_swaps = False
_report: "ProgramReport | None" = None


class Launched(Warning):
    """Never issued."""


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


class _FirstImport:
    """Begins the report when the program first imports something that is not Python's own, and so may use a GPU."""

    @classmethod
    def find_spec(cls, name: str, path: "Any" = None, target: "Any" = None) -> None:
        importer = sys._getframe(1)
        while importer.f_back and "importlib" in importer.f_globals.get("__name__", ""):
            importer = importer.f_back
        packages = {each.partition(".")[0] for each in (name, importer.f_globals.get("__name__", ""))}
        if cls in sys.meta_path and not packages & {*sys.stdlib_module_names, "fvm", __name__}:
            _attempt(lambda: _the_report().sources.find_spec(name, path), "the report will name no lines of Python")


class _Loader:
    """PyTorch's own loader, and then the swap. A program that only looks for PyTorch never gets that far."""

    def __init__(self, loader: "Any") -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> "Any":
        return getattr(self._loader, name)

    def exec_module(self, module: "ModuleType") -> None:
        assert module.__spec__
        module.__spec__.loader = module.__loader__ = self._loader
        self._loader.exec_module(module)
        if _Finder in sys.meta_path:
            _swap_or_warn()


def start() -> None:
    """Does what FVM_TORCH and the report's variables say. Python may read a .pth file more than once."""
    global _started, _reports
    if _started:
        return
    _started = True
    swaps = switch("FVM_TORCH")
    if switch("FVM_TORCH_REPORT") and swaps is not False:
        swaps = True
        if JOB not in os.environ:
            os.environ.update(report_variables())
    # The swap itself warns of a bad value.
    _reports = _SWITCH.get(os.environ.get("FVM_REPORT", "").strip().lower(), False)
    if _reports:
        import atexit

        atexit.register(_end_report)
        sys.meta_path.insert(0, _FirstImport)
    if swaps or _reports:
        arm(swaps=bool(swaps))


def switch(name: str) -> bool | None:
    """A variable's value, or None if it is unset or empty. Any other value gives a warning, and counts as off."""
    setting = os.environ.get(name, "")
    word = setting.strip().lower()
    if word and word not in _SWITCH:
        say(f"warning: {name} is {setting!r}: use 1 or 0 (or on or off, true or false, yes or no). Going on with 0.")
    return _SWITCH.get(word, False) if word else None


def report_variables(*, what_if: bool = False, seconds: float = 0, file: str = "") -> dict[str, str]:
    """What makes this process the first of a PyTorch program that prints a report."""
    import time

    job = f"{os.getpid()} {time.time()} {what_if:d} {seconds} {file}"
    return {"FVM_TORCH": "1", "FVM_TORCH_REPORT": "1", "FVM_REPORT": "1", JOB: job}


def arm(*, swaps: bool = True) -> None:
    """Swaps now if PyTorch has been imported, and otherwise when it is. A failure is only a warning.

    Without `swaps`, only the report will learn of the import.
    """
    global _swaps
    _swaps = swaps
    if sys.modules.get("torch"):
        _swap_or_warn()
    elif _Finder not in sys.meta_path:
        sys.meta_path.insert(_FirstImport in sys.meta_path, _Finder)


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
    say(f"warning: {_ON_STOCK}. {reason}")


def swapped() -> None:
    """Called whenever the swap has gone in."""
    if _reports:
        _attempt(lambda: _the_report().watch_pytorch(), "the report will miss some of PyTorch's waits")


def take_folder_off_the_path() -> None:
    """Undoes an append."""
    if FOLDER in sys.path:
        del sys.path[-1 - sys.path[::-1].index(FOLDER)]


def _attempt(action: "Callable[[], object]", otherwise: str) -> None:
    sys.path.append(FOLDER)  # The program's own path need not lead to the package.
    try:
        action()
    except Exception as error:
        say(f"warning: {otherwise}. {error}")
    finally:
        take_folder_off_the_path()


def _swap_or_warn() -> None:
    def swap() -> None:
        from fvm.torch import _swap

        if shortfall := _swap.install():
            say(f"warning: {shortfall}")

    disarm()
    _attempt(swap if _swaps else swapped, _ON_STOCK)


def _the_report() -> "ProgramReport":
    global _report
    sys.meta_path = [finder for finder in sys.meta_path if finder is not _FirstImport]
    if not _report:
        from fvm._report import ProgramReport

        _report = ProgramReport()
    return _report


def _end_report() -> None:
    if _report or os.environ.get(JOB, "").startswith(f"{os.getpid()} "):
        _attempt(lambda: _the_report().end(), "there is no report")


def _hide_the_launch() -> None:
    # A new list, since Python is going through the old one.
    sys.warnoptions = [option for option in sys.warnoptions if option != WARNING_OPTION]
    sys.orig_argv.remove(f"-W{WARNING_OPTION}")
    del sys.path[0]
    sys.path_importer_cache.pop(FOLDER, None)
    rest = os.environ["PYTHONPATH"].partition(os.pathsep)[2]
    if rest:
        os.environ["PYTHONPATH"] = rest
    else:
        del os.environ["PYTHONPATH"]


if WARNING_OPTION in sys.warnoptions:
    _hide_the_launch()
    start()
