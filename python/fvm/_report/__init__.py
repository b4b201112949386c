"""Python's part of the report: it names lines and runs the what-if experiment. swap/src/report does the rest."""

import multiprocessing.util
import os
import sys
import threading
import time
import warnings
from dataclasses import dataclass

import _fvm_hooks
from fvm._report import _watch
from fvm.torch import _install


@dataclass(frozen=True)
class Source:
    file: str
    line: int
    source: str
    function: str


@dataclass(frozen=True)
class Line(Source):
    """The waits of one kind at one of the user's lines. docs/report.md describes the fields."""

    library: Source | None
    kind: str
    calls: int
    waited_seconds: float
    share: float
    loop_share: float | None
    gain: float | None
    remark: str
    advice: str
    call: str
    address: str | None
    reads: int
    service: str


def checked_file(name: "str | os.PathLike[str]") -> str:
    """The absolute path. Raises OSError if it cannot be written, and changes no file."""
    answer = _watch.ask(check=list(os.fsencode(name)))
    if isinstance(answer, dict):
        raise OSError(answer["errno"] or 22, answer["error"].partition(" (os error")[0], os.fspath(name))
    return os.fsdecode(bytes(answer))


class Report:
    """A context manager. At its end it prints the table, which is also its ``str``, and fills in these fields."""

    lines: list[Line]
    """The rows, those that waited longest first."""
    gain_together: float | None
    """The gain if none of the loop's lines waited."""
    verdict: str

    def __init__(self, what_if: bool, file: "str | os.PathLike[str] | None") -> None:
        self.lines, self.gain_together, self.verdict = [], None, ""
        self._what_if, self._text = what_if, "the report has not ended yet"
        self._file = None if file is None else list(os.fsencode(checked_file(file)))
        self._watch: _watch.Watch | None = None

    def __str__(self) -> str:
        return self._text

    def __enter__(self) -> "Report":
        import torch  # noqa: F401  Under the launcher, this installs fvm for good.

        if self._watch:
            raise RuntimeError("this report is open already")
        self._installs = not _install.installed
        if self._installs and (shortfall := _install.install()):
            warnings.warn(f"fvm: {shortfall}", RuntimeWarning, stacklevel=2)
        self._since, watch = time.time(), _watch.Watch(is_program=False, what_if=self._what_if)
        try:
            watch.watch_pytorch()
        except BaseException:
            watch.finish("")
            raise
        self._watch = watch
        return self

    def __exit__(self, *_: object) -> None:
        watch, self._watch = self._watch, None
        ended = watch and watch.finish("this block", file=self._file, since=self._since)
        if self._installs and not _watch.is_on():
            _install.uninstall()
        if ended:  # A child that was forked in the block has no report.
            content, messages = ended
            self.gain_together, self.verdict, self._text = content["gain_together"], content["verdict"], messages[0]
            self.lines = [
                Line(**row | {"library": row["library"] and Source(**row["library"])}) for row in content["lines"]
            ]
            for message in messages:
                _fvm_hooks.say(message)


class ProgramReport:
    """Each Python process of a program that prints a report has one, from its first import to its exit."""

    def __init__(self) -> None:
        _, _, what_if, seconds, *_ = os.environ.get(_fvm_hooks.JOB, "0 0 0 0").split(" ")
        self._seconds, self._ending = float(seconds), threading.Lock()
        self._watch = _watch.Watch(is_program=True, what_if=what_if == "1")
        self.watch_pytorch, self.sources = self._watch.watch_pytorch, self._watch.sources
        self._start_timer()
        multiprocessing.util.register_after_fork(self, ProgramReport._in_a_forked_worker)

    def _in_a_forked_worker(self) -> None:
        """Such a worker has lost the timer, and ends without running atexit's functions."""
        self._ending = threading.Lock()
        self._start_timer()
        multiprocessing.util.Finalize(None, self.end, exitpriority=0)

    def _start_timer(self) -> None:
        def end_in_time() -> None:
            while (left := self._seconds - (_watch.ask(elapsed=self._watch.number) or 0)) > 0:
                time.sleep(min(left, 1))
            self.end()

        if self._seconds:
            threading.Thread(target=end_in_time, name="fvm-report", daemon=True).start()

    def end(self) -> None:
        with self._ending:
            name = os.path.basename(sys.argv[0]) if sys.argv else "Python"
            ended = self._watch.finish(f"{name} (process {os.getpid()})")
            for message in ended[1] if ended else ():
                _fvm_hooks.say_directly(message)
