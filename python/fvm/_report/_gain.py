"""From the experiment's pairs to a gain, or to the reason why there is none."""

import math
import struct
from collections.abc import Sequence
from typing import NamedTuple

FEWEST_PAIRS = 4
NEGLIGIBLE = 0.01
"""A gain below this is not worth a change."""
_WIDEST_INTERVAL = 0.1


class Pair(NamedTuple):
    """As in native/report/experiment.h."""

    plain: float
    spared: float
    waited: float
    real: float
    loading: float


def unpack(data: bytes) -> list[Pair]:
    return [Pair(*fields) for fields in struct.iter_unpack(f"{len(Pair._fields)}d", data)]


def estimate(pairs: Sequence[Pair]) -> tuple[float | None, str]:
    """The share of the loop's time that would go, or None; and a remark, which may be empty."""
    pairs = [pair for pair in pairs if pair.plain > 0 and pair.spared > 0]
    if len(pairs) < FEWEST_PAIRS:
        return None, "too few calls"
    ratio, margin = _trimmed([math.log(pair.spared / pair.plain) for pair in pairs])
    waiting, _ = _trimmed([pair.waited / pair.plain for pair in pairs])
    # Workers that are busy for this share of a step allow no shorter one. Sparing the waits only slows the real steps.
    step = min(sum(pair.plain for pair in pairs), sum(pair.real for pair in pairs))
    slack = max(0.0, 1 - sum(pair.loading for pair in pairs) / step)

    def gain(log_ratio: float) -> float:
        return max(0.0, min(1 - math.exp(min(log_ratio, 0)), waiting, slack))

    low, high = gain(ratio + margin), gain(ratio - margin)
    if high - low > _WIDEST_INTERVAL:
        return None, "too much noise"
    if slack + NEGLIGIBLE < min(1 - math.exp(ratio), waiting):
        return gain(ratio), "DataLoader workers set the pace"
    return gain(ratio), "it may be noise" if low == 0 and gain(ratio) >= NEGLIGIBLE else ""


def _trimmed(values: list[float]) -> tuple[float, float]:
    """The mean of the middle three fifths, since a checkpoint or a pause spoils some pairs; and its 95% margin."""
    cut = len(values) // 5
    kept = sorted(values)[cut : len(values) - cut]
    # Tukey and McLaughlin's standard error, from the values with the outer ones moved in.
    moved = [kept[0]] * cut + kept + [kept[-1]] * cut
    centre, freedom = sum(moved) / len(moved), len(kept) - 1
    error = math.sqrt(sum((value - centre) ** 2 for value in moved) / (len(kept) * freedom))
    students_t = 1.96 + 2.4 / freedom + 4 / freedom**2
    return sum(kept) / len(kept), students_t * error
