"""A report of where a program waited: for a block of code, or for the whole program under the launcher."""

import dataclasses
import multiprocessing
import multiprocessing.util
import os
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path

import _fvm_startup
from fvm.torch import _gain, _kinds, _recording, _report_file, _swap, _table
from fvm.torch._gain import NEGLIGIBLE
from fvm.torch._sources import Sources
from fvm.torch._table import Line, Source

# A line with this many steps and no figure was passed over.
_MANY_STEPS = 400
_WORLD_SIZES = ("WORLD_SIZE", "SLURM_STEP_NUM_TASKS", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE")


class Report:
    """A context manager. At its end it prints the table, which is also its ``str``, and fills in these fields."""

    lines: list[Line]
    """The rows, those that waited longest first."""
    gain_together: float | None
    """The gain if none of the loop's lines waited."""

    def __init__(self, what_if: bool, file: Path | None) -> None:
        self.lines, self.gain_together = [], None
        self._what_if, self._file, self._text = what_if, file, "the report has not ended yet"
        self._recording: _recording.Recording | None = None
        self._sources: Sources | None = None

    def __str__(self) -> str:
        return self._text

    def __enter__(self) -> "Report":
        import torch  # noqa: F401  Under the launcher, this swaps fvm in for good.

        if self._recording:
            raise RuntimeError("this report is open already")
        self._swaps = not _swap.installed
        if self._swaps and (shortfall := _swap.install()):
            warnings.warn(f"fvm: {shortfall}", RuntimeWarning, stacklevel=2)
        self._begin(time.time())
        return self

    def __exit__(self, *_: object) -> None:
        self._end("this block", self._start)
        if self._swaps and not _recording.is_on():
            _swap.uninstall()
        _fvm_startup.say(self._text)
        self._write(_fvm_startup.say, is_child=False)

    def keep_sources(self) -> Sources:
        self._sources = self._sources or Sources()
        return self._sources

    def _begin(self, since: float) -> None:
        recording = _recording.Recording(self._what_if and not _has_other_ranks())
        self._has_untimed_workers = recording.what_if and bool(multiprocessing.active_children())
        sources = self.keep_sources()
        try:
            _recording.start(recording)
        except BaseException:
            sources.stop()
            self._sources = None
            raise
        self._recording, self._since, self._start = recording, since, time.monotonic_ns()

    def _end(self, subject: str, start: int | None) -> None:
        """Without a `start`, shares are of the time since the first wait."""
        end, recording, self._recording = time.monotonic_ns(), self._recording, None
        sources, self._sources = self._sources, None
        assert recording and sources
        _recording.stop(recording)
        sources.stop()
        seconds = max(1, end - (start or recording.first_wait) - recording.added) / 1e9
        self.gain_together, remark = self._gain(recording.together)
        lines = self._lines(recording, sources, seconds, helps_together=_is_worthwhile(self.gain_together, remark))
        self.lines = sorted(lines, key=lambda line: -line.waited_seconds)
        if not self.lines:
            self._text = f"{subject} did not wait for a GPU"
            return
        rows = [f"waits of {subject}, in " + (f"{seconds:.3f} s" if start else f"the {seconds:.3f} s from the first")]
        rows += _table.format_rows(self.lines, with_gain=self._what_if)
        if recording.together.pairs:
            rows.append(_table.format_together(self.gain_together, remark))
        if any(line.gain for line in self.lines) or self.gain_together:
            rows.append("A gain is an upper bound if a thread or process other than a DataLoader's paces the loop.")
        self._text = "\n".join(rows)

    def _lines(
        self, recording: _recording.Recording, sources: Sources, seconds: float, *, helps_together: bool
    ) -> Iterator[Line]:
        groups: dict[tuple[_recording.Place, str], list[tuple[_recording.Site, str]]] = {}
        for (place, *_), site in recording.sites.items():
            kind, advice = _kinds.describe(site.heard, *site.inner[:2], follows_a_read=site.follows_a_read)
            groups.setdefault((place, kind), []).append((site, advice))
        for (place, kind), sites in groups.items():
            calls, waited = sum(site.calls for site, _ in sites), sum(site.nanoseconds for site, _ in sites) / 1e9
            gain, remark = self._gain(recording.trials[place])
            site, advice = sites[-1]
            if gain is None:
                # A read right behind another waits little only as long as that one does.
                is_minor = waited / seconds < NEGLIGIBLE and not site.follows_a_read and not helps_together
                advice = _kinds.LEAVE if is_minor or calls == 1 else advice
            elif not _is_worthwhile(gain, remark):
                advice = (
                    f"Only along with the other waits: {advice[0].lower()}{advice[1:]}"
                    if helps_together
                    else _kinds.LEAVE
                )
            user, inner = _source(sources, *place[:2]), _source(sources, *place[2:])
            library = None if inner == user else inner
            figures = calls, waited, waited / seconds, gain
            yield Line(user.file, user.line, user.source, library, kind, *figures, remark, advice)

    def _gain(self, trial: _recording.Trial) -> tuple[float | None, str]:
        if not self._what_if:
            return None, ""
        if _has_other_ranks():
            return None, "left out: other ranks run on through the waits"
        gain, remark = _gain.estimate(trial.pairs)
        if gain is None and trial.obstacle and len(trial.pairs) < _gain.FEWEST_PAIRS:
            return None, f"left out: {trial.obstacle}"
        if gain is None and not trial.pairs and trial.steps >= _MANY_STEPS:
            return None, "left out: other lines wait more"
        if gain is not None and gain >= NEGLIGIBLE and self._has_untimed_workers:
            return None, f"at most {gain:.0%}: workers from before the report may set the pace"
        return gain, remark

    def _write(self, say: Callable[[str], None], *, is_child: bool) -> None:
        if not self._file:
            return
        lines = [dataclasses.asdict(line) for line in self.lines]
        content = {"version": 1, "lines": lines, "gain_together": self.gain_together}
        try:
            path = _report_file.write(self._file, content, is_child=is_child, since=self._since)
            say(f"wrote {_table.printable(str(path))}")
        except OSError as error:
            say(f"warning: cannot write the report. {error}")


def _is_worthwhile(gain: float | None, remark: str) -> bool:
    return gain is not None and gain >= NEGLIGIBLE and remark != _gain.UNCERTAIN


def _source(sources: Sources, file: str, line: int) -> Source:
    return Source(_table.valid_text(file), line, sources.line(file, line))


def _has_other_ranks() -> bool:
    c10d = sys.modules.get("torch.distributed.distributed_c10d")
    if c10d and c10d.is_initialized():
        return bool(c10d.get_world_size() > 1)
    if sizes := [os.environ[name].strip() for name in _WORLD_SIZES if os.environ.get(name)]:
        return sizes[0] != "1"
    return getattr(c10d, "_default_pg_init_method", None) is not None  # It outlasts the group.


class ProgramReport(Report):
    """Each process of a launched program has one, from its swap to its exit."""

    def __init__(self, launched: int, since: float, what_if: bool, file: str) -> None:
        super().__init__(what_if, Path(file) if file else None)
        self._launched, self._since = launched, since

    def begin(self) -> None:
        if self._recording:
            return
        self._begin(self._since)
        # A forked multiprocessing worker ends without running atexit's functions.
        multiprocessing.util.register_after_fork(
            self, lambda _: multiprocessing.util.Finalize(None, self.end, exitpriority=0)
        )

    def end(self) -> None:
        is_child = os.getpid() != self._launched
        torch = sys.modules.get("torch")
        if is_child and not (torch and torch.cuda.is_initialized()):  # So any waits are a forked parent's.
            return
        subject = f"{_table.printable(os.path.basename(sys.argv[0])) if sys.argv else 'Python'} (process {os.getpid()})"
        self.lines, self._text = [], f"no report of {subject}: fvm was never swapped in under PyTorch"
        if self._recording:
            self._end(subject, None)
        if self.lines or not is_child:
            _fvm_startup.say_directly(self._text)
            self._write(_fvm_startup.say_directly, is_child=is_child)
