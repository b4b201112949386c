"""On a GPU: what the report costs, and the gains that --what-if predicts beside those of really removing the waits.

Beside fvm it needs torch and torchvision. It prints Markdown tables, and goes on if a loop fails while it runs.
"""

import argparse
import contextlib
import io
import itertools
import statistics
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import loops
import torch
from loops import Loop, Waits
from measure import DEVICE

import fvm

WARM_UP_STEPS = 4
MOST_POINTS = 6


@contextlib.contextmanager
def quiet_report(*, what_if: bool = False) -> Iterator[Any]:
    with contextlib.ExitStack() as stack:
        report = stack.enter_context(fvm.torch.report(what_if=what_if))
        yield report
        with contextlib.redirect_stderr(io.StringIO()):
            stack.close()


def run(loop: Loop, steps: int, removed: tuple[str, ...] = ()) -> tuple[float, list[list[Any]]]:
    """The seconds that a step takes, and every step's values."""
    each_step = loop.run(Waits(removed))
    values = list(itertools.islice(each_step, WARM_UP_STEPS))
    # Events, so that a loop which runs ahead is timed without draining it first.
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    start.record()
    values += itertools.islice(each_step, steps)
    end.record()
    end.synchronize()
    values = [[value.result() if isinstance(value, fvm.Pending) else value for value in step] for step in values]
    return start.elapsed_time(end) / 1000 / steps, values


def overhead(rounds: int) -> None:
    def reads() -> float:
        start = time.perf_counter()
        for _ in range(500):
            number.item()
        return (time.perf_counter() - start) / 500

    def compare(name: str, work: Callable[[], float], is_met: Callable[[float, float], bool], target: str) -> None:
        times: dict[bool, list[float]] = {False: [], True: []}
        for index in range(rounds):
            for reports in (index % 2 == 0, index % 2 == 1):
                with quiet_report():  # Both sides come after the same set-up.
                    pass
                with quiet_report() if reports else contextlib.nullcontext():
                    work()  # Opening a report leaves the caches cold.
                    times[reports].append(work() * 1e6)
        pairs = list(zip(times[False], times[True], strict=True))
        added, (low, ratio, high) = (
            statistics.median(b - a for a, b in pairs),
            statistics.quantiles(b / a for a, b in pairs),
        )
        verdict = f"{target}, {'met' if is_met(added, ratio) else 'MISSED'}"
        figures = f"{statistics.median(times[False]):.1f} | {added:.2f} | {ratio:.3f} | {low:.3f} to {high:.3f}"
        print(f"| {name} | {figures} | {verdict} |", flush=True)

    print("| under `--report` | µs without | µs added | ratio | quartiles | target |\n" + "|---" * 6 + "|")
    number, training = torch.ones((), device=DEVICE), loops.network(256, 24, 64).loop("")
    compare("a ready `item()`", reads, lambda added, _: added < 2, "2 µs")
    compare("a host-bound training step", lambda: run(training, 8)[0], lambda _, ratio: ratio < 1.01, "1.01")


def gains(loop: Loop, rounds: int) -> None:
    changes = [(), *((line,) for line in loop.lines), *([loop.lines] if len(loop.lines) > 1 else [])]
    times: dict[tuple[str, ...], list[float]] = {change: [] for change in changes}
    results = []
    for index in range(rounds * loop.bursts):
        for change in changes[:: 1 if index % 2 else -1]:
            seconds, values = run(loop, loop.timed_steps, change)
            times[change].append(seconds)
            results.append(values)
    with quiet_report(what_if=True) as report:
        results.append(run(loop, loop.steps - WARM_UP_STEPS)[1][: len(results[0])])
    bits = "equal" if all(repr(values) == repr(results[0]) for values in results) else "DIFFERENT"

    for change in changes[1:]:
        true = statistics.median(1 - after / before for before, after in zip(times[()], times[change], strict=True))
        rows = [line for line in report.lines if any(f'"{name}"' in line.source for name in change)]
        gain, remark = (rows[0].gain, rows[0].remark) if len(change) == 1 else (report.gain_together, "")
        verdict = "MISSED" if gain is None or abs(gain - true) * 100 > MOST_POINTS else "met"
        cells = [loop.name, str(loop.steps), f"{statistics.median(times[()]) * 1000:.1f}", " and ".join(change)]
        cells += [f"{sum(row.share for row in rows):.1%}", "none" if gain is None else f"{gain:.1%}", f"{true:.1%}"]
        cells += [bits, verdict + f" ({remark})" * bool(remark)]
        print(f"| {' | '.join(cells)} |", flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5, help="how often each way of running a loop is timed")
    rounds = parser.parse_args().rounds
    if not torch.cuda.is_available():
        parser.error("PyTorch sees no GPU")
    torch.backends.cudnn.deterministic = torch.backends.cuda.matmul.allow_tf32 = True
    fvm.torch.install()
    failed = False

    def attempt(part: Callable[[], None]) -> None:
        nonlocal failed
        try:
            part()
        except Exception:
            traceback.print_exc()
            failed = True

    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}\n")
    attempt(partial(overhead, 25 * rounds))
    print(
        f"\n| loop | steps | ms a step | wait | its share | predicted | true | values | within {MOST_POINTS} points |"
    )
    print("|---" * 9 + "|")
    for loop in loops.loops():
        attempt(partial(gains, loop, rounds))
    return failed


if __name__ == "__main__":
    sys.exit(main())
