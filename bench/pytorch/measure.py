"""Times two ways of doing one job in alternating rounds, and checks in each round that their results are equal."""

import gc
import math
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch

import fvm

DEVICE = "cuda"
WARM_UP_ROUNDS = 2

Work = Callable[[], Any]
# Its name, the function that sets it up, and its number of rounds.
Program = tuple[str, Callable[[], Work], int]


@dataclass
class Row:
    case: str
    against: str
    target: float | None
    stock_us: float
    fvm_us: float
    # Of the ratios within each round: their median, their quartiles, and a 95% confidence interval of the median.
    ratio: float
    quartiles: tuple[float, float]
    interval: tuple[float, float]


@dataclass
class Bench:
    scale: float

    def compare(
        self,
        case: str,
        stock: Work,
        ours: Work | None = None,
        *,
        against: str = "stock",
        target: float | None = None,
        rounds: int,
        per: int = 1,
        reset: Callable[[int], object] = lambda _: None,
        clock: Callable[[], int] = time.perf_counter_ns,
        install: Work = fvm.torch.install,
        warm: bool = False,
    ) -> Row:
        """Without `ours`, the second way is `stock` again, after `install`.

        `reset` gets the round's number before each run, and is not timed. Times are divided by `per`.
        With `warm`, each side first runs once untimed: installing fvm alone slows the next run by up to 1%.
        """
        rounds = max(4, round(rounds * self.scale))
        ways: list[tuple[Work, Work | None]]
        ways = [(stock, None), (ours, None) if ours else (stock, install)]
        times: tuple[list[float], list[float]] = [], []
        for number in range(WARM_UP_ROUNDS + rounds):
            results = []
            for side in (0, 1) if number % 2 else (1, 0):
                reset(number)
                elapsed, result = _run(*ways[side], clock, warm)
                results.append(on_host(result))
                if number >= WARM_UP_ROUNDS:
                    times[side].append(elapsed / per / 1000)
            if results[0] != results[1]:
                raise AssertionError(f"{case}: the results differ: {results[0]!s:.300} and {results[1]!s:.300}")
            if sys.stderr.isatty():
                print(f"\r{case}: round {number + 1} of {WARM_UP_ROUNDS + rounds}\033[K\r", end="", file=sys.stderr)

        ratios = sorted(after / before for before, after in zip(*times, strict=True))
        lower, median, upper = statistics.quantiles(ratios)
        rank = max(0, math.floor(rounds / 2 - 0.98 * math.sqrt(rounds)) - 1)
        stock_us, fvm_us = map(statistics.median, times)
        interval = ratios[rank], ratios[-1 - rank]
        return Row(case, against, target, stock_us, fvm_us, median, (lower, upper), interval)

    def compare_with_noise(self, case: str, work: Work, rounds: int) -> Iterator[Row]:
        """For a whole program, which fvm.torch should not slow by more than stock differs from itself."""
        yield self.compare(case, work, target=1.01, rounds=rounds, warm=True)
        yield self.compare("the same, stock against itself", work, work, rounds=rounds, warm=True)


def _run(work: Work, install: Work | None, clock: Callable[[], int], warm: bool) -> tuple[int, Any]:
    # Installing leaves the caches cold, so both sides come after it.
    fvm.torch.install()
    fvm.torch.uninstall()
    if install:
        install()
    gc.disable()
    try:
        if warm:
            work()
        torch.cuda.synchronize()
        start = clock()
        result = work()
        torch.cuda.synchronize()
        return clock() - start, result
    finally:
        gc.enable()
        fvm.torch.uninstall()


def cycles_in(seconds: float) -> int:
    """For `torch.cuda._sleep`."""
    probe = 100_000_000
    for _ in range(2):  # The first loads the kernel and raises the clock.
        start = time.perf_counter()
        torch.cuda._sleep(probe)
        torch.cuda.synchronize()
    return round(probe * seconds / (time.perf_counter() - start))


def on_host(result: Any) -> Any:
    if isinstance(result, list):
        return [on_host(part) for part in result]
    return result.tolist() if hasattr(result, "tolist") else result
