"""Connects this process's Python to the report in libfvm_cudart.so, for as long as any report is open."""

import contextlib
import ctypes
import functools
import json
import os
import sys
import threading
from pathlib import Path
from types import CodeType
from typing import Any

from fvm import _native
from fvm._report import _calls, _gain, _loaders
from fvm._report._sources import Sources
from fvm.torch import _install

_WORLD_SIZES = ("WORLD_SIZE", "SLURM_STEP_NUM_TASKS", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE")
# The experiment needs about this many steps for each line that it tries.
_ENOUGH_STEPS = 50


@functools.cache
def _table() -> int:
    """The address of native/report/swap.h's table."""
    if address := _install.cudart().fvm_cudart_report(_native.version.encode()):
        return int(address)
    raise RuntimeError(f"the libfvm_cudart.so that is preloaded is not of this package's version, {_native.version}")


def ask(**request: Any) -> Any:
    """swap/src/report/python.rs lists the requests."""
    function = ctypes.CFUNCTYPE(ctypes.c_char_p, ctypes.c_char_p)((ctypes.c_size_t * 3).from_address(_table())[2])
    return json.loads(function(json.dumps(request).encode()))


class Watch:
    """One open report. Open ones share their sites, and those with `what_if` share the experiment."""

    _lock = threading.RLock()
    _open: "list[Watch]" = []  # noqa: RUF012
    sources: Sources
    _hear_adapter: int
    _experiment: contextlib.ExitStack | None = None

    def __init__(self, *, is_program: bool, what_if: bool) -> None:
        self._what_if, self._has_pytorch, self._is_tried, self._has_untimed_workers = what_if, False, False, False
        with self._lock:
            if not self._open:
                table, Watch.sources = _table(), Sources()
                Watch._hear_adapter = _native.observe(table, self.sources.marks)
            self._open.append(self)
            self._added = _native.observed()[2]
            self.number = ask(open={"is_program": is_program})

    def watch_pytorch(self) -> None:
        """Raises RuntimeError if PyTorch's calls cannot be redirected, which tells its copies from its syncs."""
        with self._lock:
            if self not in self._open:
                return
            sys.modules["torch"].cuda._lazy_call(_redirect_linalg)
            _install.redirect()
            if _install.adapter:
                _install.adapter.observe(self._hear_adapter)
            if self._what_if and not self._has_pytorch and not _has_other_ranks():
                self._start_experiment()
            self._has_pytorch = True

    def _start_experiment(self) -> None:
        import multiprocessing

        self._is_tried, self._has_untimed_workers = True, bool(multiprocessing.active_children())
        if not Watch._experiment:
            Watch._experiment = contextlib.ExitStack()
            Watch._experiment.callback(_loaders.watch())
            Watch._experiment.callback(_native.stop_experiment)
            ptx = Path(__file__).with_name("idle.ptx").read_bytes()
            current_stream = _install.address_in("libtorch_cuda.so", "aoti_torch_get_current_cuda_stream")
            _native.start_experiment(ptx, current_stream or 0, ctypes.addressof(_loaders.busy()))

    def finish(self, subject: str, **description: Any) -> tuple[dict[str, Any], list[str]] | None:
        """The report and its messages, unless it has ended already or has nothing to say."""
        with self._lock:
            if self not in self._open:
                return None
            rows, together, added = _native.observed()
            was_any_tried = any(trial[0] for *_, trial in rows)
            description |= {
                "subject": _valid_text(subject),
                "sites": {number: self._site(row, was_any_tried) for number, *row in rows},
                "has_pytorch": self._has_pytorch,
                "what_if": self._what_if and self._has_pytorch,
                "together": self._gain(together, False) if self._is_tried and together[0] else None,
                "added": added - self._added,
            }
            ended = ask(finish=[self.number, description])
            self._open.remove(self)
            if Watch._experiment and not any(each._is_tried for each in self._open):
                Watch._experiment.close()
                Watch._experiment = None
            if not self._open:
                _native.stop_observing()
                self.sources.stop()
                if _install.adapter:
                    _install.adapter.observe(0)
        if isinstance(ended, dict):
            raise RuntimeError(ended["error"])
        return (ended[0], ended[1]) if ended else None

    def _site(self, row: list[Any], was_any_tried: bool) -> dict[str, Any]:
        user, inner, trial = row
        above, below = self._source(user[0], user[2]), self._source(inner[0], inner[2])
        gain, remark = self._gain(trial, was_any_tried)
        library, call = None if below == above else below, _valid_text(_calls.call_at(*inner[:2]))
        return {"user": above, "library": library, "call": call, "gain": gain, "remark": remark}

    def _source(self, code: CodeType, line: int) -> dict[str, Any]:
        texts = {
            "file": code.co_filename,
            "source": self.sources.line(code.co_filename, line),
            "function": code.co_name,
        }
        return {name: _valid_text(text) for name, text in texts.items()} | {"line": max(line, 0)}

    def _gain(self, trial: tuple[bytes, str | None, int, int], was_any_tried: bool) -> tuple[float | None, str]:
        if not (self._what_if and self._has_pytorch):
            return None, ""
        if _has_other_ranks():
            return None, "left out: other ranks run on through the waits"
        pairs, obstacle, steps, calls = _gain.unpack(trial[0]), *trial[1:]
        gain, remark = _gain.estimate(pairs)
        if len(pairs) < _gain.FEWEST_PAIRS:
            if obstacle:
                remark = f"left out: {obstacle}"
            elif steps >= _ENOUGH_STEPS and was_any_tried:
                remark = "left out: the run ended before its turns" if pairs else "left out: other lines wait more"
            elif calls >= _ENOUGH_STEPS:
                remark = f"too few steps: its calls came in {steps}, and it needs about {_ENOUGH_STEPS}"
        elif gain is not None and gain >= _gain.NEGLIGIBLE and self._has_untimed_workers:
            return None, f"at most {gain:.0%}: workers from before the report may set the pace"
        return gain, remark


def _valid_text(text: str) -> str:
    """With an escape such as ``\\xe9`` for each byte of a file's name that is not UTF-8."""
    return text.encode(errors="surrogateescape").decode(errors="backslashreplace")


def _has_other_ranks() -> bool:
    c10d = sys.modules.get("torch.distributed.distributed_c10d")
    if c10d and c10d.is_initialized():
        return bool(c10d.get_world_size() > 1)
    if sizes := [os.environ[name].strip() for name in _WORLD_SIZES if os.environ.get(name)]:
        return sizes[0] != "1"
    return getattr(c10d, "_default_pg_init_method", None) is not None  # It outlasts the group.


def _redirect_linalg() -> None:
    """PyTorch would load this library at its first use, when its calls could not be redirected.

    Loading it starts CUDA, so this runs only once the program has done that. Until then the program may still set
    CUDA_VISIBLE_DEVICES, or fork.
    """
    with contextlib.suppress(OSError, RuntimeError):
        ctypes.CDLL(str(Path(sys.modules["torch"].__path__[0], "lib/libtorch_cuda_linalg.so")))
        if Watch._open:
            _install.redirect()


def is_on() -> bool:
    return bool(Watch._open)
