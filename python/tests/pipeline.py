"""A host and a device on a simulated clock, with the real experiment between them.

A program is a list of instructions: ("host", ms), ("launch", ms of kernel), ("load", ms that a worker takes for the
next batch), and ("wait", line) or ("wait", line, thread).
"""

import ctypes
import subprocess
from collections import deque
from ctypes import c_char_p, c_double, c_int, c_int64
from pathlib import Path

from fvm._report import _gain

TOGETHER = -1
MS = 1_000_000
LATENCY = 10_000


def build(folder):
    source = Path(__file__).with_suffix(".c")
    subprocess.run(
        ["cc", "-Wall", "-Wextra", "-Werror", "-shared", "-fPIC", source, "-o", folder / "it.so"], check=True
    )
    library = ctypes.CDLL(folder / "it.so")
    library.after.argtypes = c_int, c_int, c_int64, c_int64, c_int64, c_double
    library.after.restype, library.obstacle.restype = c_int64, c_char_p
    return library


class Run:
    def __init__(self, program, *, without=(), experiment=None):
        self.experiment, self.time = experiment, 0
        if experiment:
            experiment.reset()
        # When the device will have done all but the backlog, when the backlog ends, and the work behind that.
        free, backlog_end, behind = 0, None, 0
        # One worker, which keeps two batches ahead: when it may start each, and when it has finished the last.
        asked, loaded, loading = deque([0, 0]), 0, 0
        for name, argument, *thread in program:
            if name == "host":
                self.time += round(argument * MS)
            elif name == "load":
                loaded, loading = max(loaded, asked.popleft()) + round(argument * MS), loading + argument * MS
                self.time = max(self.time, loaded)
                asked.append(self.time)
            elif name == "launch" and backlog_end and self.time < backlog_end:
                behind += round(argument * MS)
            else:
                cut = max(0, backlog_end - self.time) if backlog_end else 0
                if backlog_end:
                    free, backlog_end, behind = min(backlog_end, self.time) + behind, None, 0
                if name == "launch":
                    free = max(free, self.time) + round(argument * MS)
                elif argument not in without:
                    start, self.time = self.time, max(self.time, free) + LATENCY
                    backlog = experiment and experiment.after(
                        argument, *thread or [1], self.time, self.time - start, cut, loading
                    )
                    if backlog and backlog > LATENCY:
                        backlog_end = self.time + backlog - LATENCY
        self.time = max(self.time, free)

    def predicted(self, line):
        buffer = ctypes.create_string_buffer(1 << 16)
        size = self.experiment.pairs(line, buffer)
        return _gain.estimate(_gain.unpack(buffer.raw[:size]))


def true_gain(program, line):
    lines = {argument for name, argument, *_ in program if name == "wait" and line in (argument, TOGETHER)}
    return 1 - Run(program, without=lines).time / Run(program).time
