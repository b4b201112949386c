"""Turns the native observer on and off, and hands what it saw to every report that is open."""

import contextlib
import ctypes
import sys
import threading
from dataclasses import dataclass, field
from pathlib import Path
from types import CodeType

from fvm import _native
from fvm.torch import _gain, _loaders, _sources, _swap

Frame = tuple[CodeType, int, int]
"""The code, the instruction's offset, and its line."""
Place = tuple[str, int, str, int]
"""The user's file and line, and the innermost ones."""

_MOST_PAIRS = 256


@dataclass
class Site:
    """One kind of wait at one instruction."""

    heard: int
    inner: Frame
    calls: int = 0
    close: int = 0
    nanoseconds: float = 0

    @property
    def follows_a_read(self) -> bool:
        return 2 * self.close > self.calls


@dataclass
class Trial:
    pairs: list[_gain.Pair] = field(default_factory=list)
    obstacle: str | None = None
    steps: int = 0

    def add(self, pairs: bytes, obstacle: str | None, steps: int) -> None:
        self.pairs = (self.pairs + _gain.unpack(pairs))[:_MOST_PAIRS]
        self.obstacle, self.steps = obstacle or self.obstacle, self.steps + steps


@dataclass(eq=False)
class Recording:
    what_if: bool
    sites: dict[tuple[Place, int, int, int], Site] = field(default_factory=dict)
    trials: dict[Place, Trial] = field(default_factory=dict)
    together: Trial = field(default_factory=Trial)
    # On time.monotonic_ns's clock, or 0; and what the experiment has added to the run.
    first_wait: int = 0
    added: int = 0

    def add(self, seen: "_native.Seen") -> None:
        rows, together, first_wait, added = seen
        trials = {}
        for heard, user, inner, (calls, close, waited, disturbed_calls, disturbed), trial in rows:
            place = user[0].co_filename, user[2], inner[0].co_filename, inner[2]
            site = self.sites.setdefault((place, heard, user[1], inner[1]), Site(heard, inner))
            site.calls += calls
            site.close += close
            # The calls that the experiment has left alone stand for all.
            plain_calls = calls - disturbed_calls
            site.nanoseconds += (waited - disturbed) * calls / plain_calls if plain_calls else waited
            trials[place] = trial
        for place, trial in trials.items():
            self.trials.setdefault(place, Trial()).add(*trial)
        self.together.add(*together)
        self.first_wait, self.added = self.first_wait or first_wait, self.added + added


_open: list[Recording] = []
_observing = contextlib.ExitStack()
_lock = threading.RLock()


def start(recording: Recording) -> None:
    """The swap must be in. Raises RuntimeError if it cannot see PyTorch's waits."""
    with _lock:
        _restart([*_open, recording])


def stop(recording: Recording) -> None:
    with _lock:
        _restart([each for each in _open if each is not recording])


def is_on() -> bool:
    return bool(_open)


def _restart(recordings: list[Recording]) -> None:
    _observing.close()
    _open.clear()
    if recordings:
        _observing.enter_context(_observe(recordings))
        _open.extend(recordings)


def _observe(recordings: list[Recording]) -> contextlib.ExitStack:
    """Returns what ends it. A process that has nothing to report exits without that, so no finaliser may run it."""

    def collect() -> None:
        seen = _native.stop_observing()
        for each in recordings:
            each.add(seen)

    sys.modules["torch"].cuda._lazy_call(_redirect_linalg)
    _swap.redirect()
    marks = _sources.library_marks()
    with contextlib.ExitStack() as undo:
        undo.callback(_connect, 0, 0, ctypes.cast(ctypes.pythonapi.PyEval_RestoreThread, ctypes.c_void_p).value)
        if reason := _connect(**_native.callbacks):
            raise RuntimeError(f"fvm cannot tell where PyTorch waits. libtorch_python.so: {reason}")
        if any(each.what_if for each in recordings):
            undo.callback(_loaders.watch())
            ptx = Path(__file__).with_name("idle.ptx").read_bytes()
            current_stream = _swap.address_in("libtorch_cuda.so", "aoti_torch_get_current_cuda_stream")
            _native.observe(marks, (ptx, current_stream or 0, ctypes.addressof(_loaders.busy())))
        else:
            _native.observe(marks)
        undo.callback(collect)
        return undo.pop_all()


def _redirect_linalg() -> None:
    """PyTorch would load this library at its first use, when its syncs could not be seen.

    Loading it starts CUDA, so this runs only once the program has done that. Until then the program may still set
    CUDA_VISIBLE_DEVICES, or fork.
    """
    with contextlib.suppress(OSError, RuntimeError):
        ctypes.CDLL(str(Path(sys.modules["torch"].__path__[0], "lib/libtorch_cuda_linalg.so")))
        if is_on():  # Otherwise the report has ended, or is about to redirect all that is loaded.
            _swap.redirect()


def _connect(runtime: int, adapter: int, retake_gil: int | None) -> str:
    """Returns why it could not, or nothing."""
    _swap.cudart().fvm_cudart_observe(runtime)
    if _swap.adapter:
        _swap.adapter.observe(adapter)
    replace = _swap.cudart().fvm_cudart_replace_import
    return (replace(b"libtorch_python.so", b"PyEval_RestoreThread", retake_gil) or b"").decode()
