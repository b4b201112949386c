"""Swaps fvm in at the moment when the program imports PyTorch.

fvm_torch.pth runs this as Python starts, if FVM_TORCH is set. It lies outside the package so that it imports nothing:
what the program sets before it imports PyTorch must hold, and its own modules may have any name.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

FOLDER = os.path.dirname(os.path.abspath(__file__))

# Where no .pth file is read, the launcher gives Python this option, and puts FOLDER first on PYTHONPATH. To find the
# warning's class, Python then imports this module before it runs the program, even under -S.
WARNING_OPTION = "ignore::_fvm_startup.Launched"

_started = False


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
    """Does what FVM_TORCH says. Python may read a .pth file more than once."""
    global _started
    if _started:
        return
    _started = True
    setting = os.environ.get("FVM_TORCH", "")
    if setting.strip().lower() in ("1", "true", "yes", "on"):
        arm()
    elif setting.strip().lower() not in ("", "0", "false", "no", "off"):
        warn(f"FVM_TORCH is {setting!r}: use 1 or 0")


def arm() -> None:
    """Swaps now if PyTorch has been imported, and otherwise when it is. A failure is only a warning."""
    if sys.modules.get("torch"):
        _swap_or_warn()
    elif _Finder not in sys.meta_path:
        sys.meta_path.insert(0, _Finder)


def disarm() -> None:
    # A new list, since another thread's import may be going through the old one.
    if _Finder in sys.meta_path:
        sys.meta_path = [finder for finder in sys.meta_path if finder is not _Finder]


def say(message: str) -> None:
    """Not through `warnings`, which a program may have told to raise."""
    try:
        sys.stderr.write(f"fvm: {message}\n")
    except (AttributeError, OSError, ValueError):  # There is no standard error, or it is closed.
        return


def warn(reason: object) -> None:
    say(f"warning: running on stock PyTorch. {reason}")


def _swap_or_warn() -> None:
    disarm()
    sys.path.append(FOLDER)  # The program's own path need not lead to the package.
    try:
        from fvm.torch import _swap

        if shortfall := _swap.install():
            say(f"warning: {shortfall}")
    except Exception as error:
        warn(error)
    finally:
        sys.path.reverse()
        sys.path.remove(FOLDER)
        sys.path.reverse()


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
