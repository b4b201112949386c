"""The text of the program's own files as it was when they were imported, since a user may edit them during a run."""

import contextlib
import linecache
import sys
import sysconfig
import tokenize
from importlib.machinery import PathFinder
from types import ModuleType
from typing import Any

from fvm._prefix import prefix


def library_marks() -> tuple[str, ...]:
    """A file is a library's, and not the user's, if its path holds one of these."""
    torch = getattr(sys.modules.get("torch"), "__spec__", None) or PathFinder.find_spec("torch")
    folders = *((torch and torch.submodule_search_locations) or ()), prefix, sysconfig.get_path("stdlib")
    generated = "<frozen ", "<eval_with_key>", "/torchinductor_"
    return *(f"{folder}/" for folder in folders), "/site-packages/", "/dist-packages/", *generated


class Sources:
    """Keeps the user's modules that are loaded now. Until `stop`, it is also an import finder that only looks on."""

    def __init__(self) -> None:
        self.marks = library_marks()
        self._files: dict[str, list[str]] = {}
        for module in list(sys.modules.values()):
            if issubclass(type(module), ModuleType):  # Any attribute, asked for plainly, would load a lazy module.
                self._keep(object.__getattribute__(module, "__dict__").get("__file__"))
        sys.meta_path = [self, *sys.meta_path]

    def stop(self) -> None:
        # A new list, since another thread's import may be going through the old one.
        sys.meta_path = [finder for finder in sys.meta_path if finder is not self]

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> None:
        if spec := PathFinder.find_spec(name, path, target):
            self._keep(spec.origin)

    def line(self, file: str, number: int) -> str:
        if file in self._files:
            return "".join(self._files[file][number - 1 : number]).strip()
        return linecache.getline(file, number).strip()

    def _keep(self, file: object) -> None:
        if isinstance(file, str) and file.endswith(".py") and not any(mark in file for mark in self.marks):
            with contextlib.suppress(OSError, SyntaxError, ValueError), tokenize.open(file) as text:
                self._files[file] = text.readlines()
