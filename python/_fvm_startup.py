"""Installs fvm at the moment when the program imports PyTorch, and begins a report at its first import.

Python calls `start` as it starts: through fvm_torch.pth if one of the variables is set, and from 3.15 on through
fvm_torch.start. This module lies outside the package so that it loads none of it: what the program sets before it
imports PyTorch must hold, and its own modules may have any name.
"""

import os
import sys

import _fvm_hooks
from _fvm_hooks import FOLDER, JOB, SWITCH, WARNING_OPTION, attempt, report_variables, switch

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from types import FrameType
    from typing import Any

    from fvm._report import ProgramReport

_started = False
_report: "ProgramReport | None" = None


class Launched(Warning):
    """Never issued."""


class _FirstImport:
    """Begins the report when the program first imports something that is not Python's own, and so may use a GPU."""

    @classmethod
    def find_spec(cls, name: str, path: "Any" = None, target: "Any" = None) -> None:
        importers = [module for module in _calling_modules() if module != __name__ and "importlib" not in module]
        # What `site` imports, such as Ubuntu's crash reporter, comes before the program has a file or a path.
        if "site" in importers:
            return
        packages = {each.partition(".")[0] for each in (name, *importers[:1])}
        if cls in sys.meta_path and not packages & {*sys.stdlib_module_names, "fvm", __name__}:
            attempt(lambda: _the_report().sources.find_spec(name, path), "the report will name no lines of Python")


def _calling_modules() -> "Iterator[str]":
    """The module of each frame on the stack, from the innermost outwards."""
    frame: FrameType | None = sys._getframe()
    while frame:
        yield str(frame.f_globals.get("__name__", ""))
        frame = frame.f_back


def start() -> None:
    """Does what FVM_TORCH and the report's variables say. Python may read a .pth file more than once."""
    global _started
    if _started:
        return
    _started = True
    installs = switch("FVM_TORCH")
    if switch("FVM_TORCH_REPORT") and installs is not False:
        installs = True
        if JOB not in os.environ:
            os.environ.update(report_variables())
    # The swap itself warns of a bad value.
    reports = SWITCH.get(os.environ.get("FVM_REPORT", "").strip().lower(), False)
    if reports:
        import atexit

        atexit.register(_end_report)
        _fvm_hooks.after_install.append(_watch_pytorch)
    if installs or reports:
        _fvm_hooks.arm(_install_and_say if installs else _watch_pytorch)
    if reports:
        sys.meta_path.insert(0, _FirstImport)


def _install_and_say() -> None:
    from fvm.torch import _install

    _install.install_and_say()


def _watch_pytorch() -> None:
    attempt(lambda: _the_report().watch_pytorch(), "the report will miss some of PyTorch's waits")


def _the_report() -> "ProgramReport":
    global _report
    sys.meta_path = [finder for finder in sys.meta_path if finder is not _FirstImport]
    if not _report:
        from fvm._report import ProgramReport

        _report = ProgramReport()
    return _report


def _end_report() -> None:
    if _report or os.environ.get(JOB, "").startswith(f"{os.getpid()} "):
        attempt(lambda: _the_report().end(), "there is no report")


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
