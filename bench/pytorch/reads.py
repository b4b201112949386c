"""One call at a time. Neighbouring values differ, and every value changes each round."""

import os
import random
import statistics
import time
from collections.abc import Iterator
from functools import partial
from typing import Any
from unittest import mock

import torch
from measure import DEVICE, Bench, Row, Work, cycles_in

import fvm
from fvm.torch import _install

COUNT = 256
SPACED_READS = 15


def pytorch(bench: Bench) -> Iterator[Row]:
    values = torch.empty(COUNT, device=DEVICE)
    xs = values.split(1)
    compare = partial(bench.compare, rounds=100, per=COUNT, reset=lambda n: values.copy_((torch.arange(COUNT) + n) % 3))

    def by_item() -> list[Any]:
        return [x.item() for x in xs]

    def by_numpy() -> list[Any]:
        return [x.cpu().numpy()[0] for x in xs]

    def by_fvm() -> list[Any]:
        return [fvm.item(x) for x in xs]

    yield compare("`item()`, value ready", by_item, target=0.68)
    yield compare("`bool()`, value ready", lambda: [bool(x) for x in xs], target=0.68)
    yield compare("`float()`, value ready", lambda: [float(x) for x in xs])
    yield compare("in-place op, then `item()`", lambda: [x.add_(1).item() for x in xs], target=0.85)
    yield compare("`fvm.item` on a tensor", by_item, by_fvm, against="`item()`")
    yield compare("`fvm.item` on a tensor", by_numpy, by_fvm, against="`cpu().numpy()[0]`")
    yield compare("stock `item()`, without fvm", by_numpy, by_item, against="`cpu().numpy()[0]`")


def copies(bench: Bench) -> Iterator[Row]:
    values = torch.empty(COUNT, 8, device=DEVICE)
    rows, firsts, numbers = values.unbind(), values[:, 0].unbind(), [0.0] * COUNT

    def reset(number: int) -> None:
        values.copy_(torch.arange(COUNT * 8).view(COUNT, 8) + number)
        numbers[:] = [number + i / 2 for i in range(COUNT)]

    def upload() -> Any:
        return torch.stack([torch.tensor(number, device=DEVICE) for number in numbers])

    def without_waiting() -> None:
        with mock.patch.dict(os.environ, FVM_UPLOADS="nowait"):
            fvm.torch.install()

    compare = partial(bench.compare, rounds=60, per=COUNT, reset=reset)
    yield compare("`tolist()` of 8 ready values", lambda: [row.tolist() for row in rows], target=0.8)
    yield compare("`cpu()` of 8 ready values", lambda: [row.cpu() for row in rows], target=0.8)
    # What `install` does when there is no adapter.
    yield compare(
        "`item()` with no compiler", lambda: [x.item() for x in firsts], target=0.9, install=_install.redirect
    )
    yield compare("a small upload", upload)
    yield compare("a small upload, with `nowait`", upload, target=0.72, install=without_waiting)


def spaced(bench: Bench, remark: str = "") -> Iterator[Row]:
    """Reads as programs make them, each after a run of small ops. A round counts its median time in a read."""
    x, eight, inside = torch.empty((), device=DEVICE), torch.empty(8, device=DEVICE), 0

    def loop(ops: int, tensor: Any, read: Work) -> list[Any]:
        nonlocal inside
        values, times = [], []
        for _ in range(SPACED_READS):
            for _ in range(ops):
                tensor.add_(1)
            start = time.perf_counter_ns()
            values.append(read())
            times.append(time.perf_counter_ns() - start)
        inside += statistics.median_low(times)
        return values

    def reset(number: int) -> None:
        x.fill_(number), eight.fill_(number)

    compare = partial(bench.compare, rounds=24, reset=reset, clock=lambda: inside, warm=True)
    for ops, target in ((30, 0.82), (200, 1.0)):
        after, by_item = f"after each {ops} ops{remark}", partial(loop, ops, x, x.item)
        yield compare(f"`item()` {after}", by_item, target=1.0 if remark else target)
        yield compare(f"`tolist()` {after}", partial(loop, ops, eight, eight.tolist), target=1.0)
        if not remark:
            yield compare(f"`item()` {after}, with no compiler", by_item, install=_install.redirect)
            yield compare(f"`fvm.item` {after}", by_item, partial(loop, ops, x, partial(fvm.item, x)))


def asserts(bench: Bench) -> Iterator[Row]:
    """Once a kernel that can assert has run, as those of indexing can, a wait of the driver's follows each read."""
    values, remark = torch.empty(COUNT, 8, device=DEVICE), ", once a kernel that can assert has run"
    values[torch.zeros(1, dtype=torch.int64, device=DEVICE)]
    rows, firsts = values.unbind(), values[:, 0].unbind()
    compare = partial(bench.compare, rounds=60, per=COUNT, reset=lambda n: values.copy_(torch.arange(8) + n))
    yield compare(f"a ready `item()`{remark}", lambda: [x.item() for x in firsts], target=0.92)
    yield compare(f"a ready `tolist()`{remark}", lambda: [row.tolist() for row in rows], target=1.0)
    yield from spaced(bench, remark)


def later(bench: Bench) -> Iterator[Row]:
    """The host's time for a sum of values that it does not wait for."""
    x = torch.empty((), device=DEVICE)

    def by_hand() -> Any:
        total, previous = 0.0, fvm.item_async(0.0)
        for _ in range(COUNT):
            pending = fvm.item_async(x.add_(1))
            total, previous = total + previous.result(), pending
        return total + previous.result()

    def lazily() -> float:
        total = 0.0
        for _ in range(COUNT):
            total += fvm.lazy_item(x.add_(1))
        return float(total)

    case = "an op, then `total += fvm.lazy_item(x)`"
    yield bench.compare(case, by_hand, lazily, against="`fvm.item_async`", rounds=40, per=COUNT, reset=x.fill_)


def batch(bench: Bench) -> Iterator[Row]:
    def compare(count: int, remark: str = "", target: float | None = None) -> Row:
        xs = [torch.empty((), device=DEVICE) for _ in range(count)]
        return bench.compare(
            f"`fvm.items` on {count} tensors{remark}",
            lambda: [torch.stack(xs).tolist() for _ in range(20)],
            lambda: [fvm.items(xs) for _ in range(20)],
            against="`stack().tolist()`",
            target=target,
            rounds=100,
            per=20,
            reset=lambda n: [x.fill_(n + i) for i, x in enumerate(xs)],
        )

    for count in (2, 4, 8, 16, 64):
        yield compare(count, ", without `fvm.prepare`")
    fvm.prepare(DEVICE)
    yield compare(64, target=0.5)


def uneven(bench: Bench) -> Iterator[Row]:
    """A round is a whole loop, and both sides get the same kernels."""
    x = torch.empty((), device=DEVICE)
    cycles_in_ms = cycles_in(0.001)
    lengths: list[int] = []

    def draw(shortest: float, longest: float, steps: int, number: int) -> None:
        chance = random.Random(number)
        lengths[:] = [round(chance.uniform(shortest, longest) * cycles_in_ms) for _ in range(steps)]
        x.fill_(number)

    def loop() -> list[Any]:
        values = []
        for cycles in lengths:
            x.add_(1)
            torch.cuda._sleep(cycles)
            values.append(x.item())
        return values

    for shortest, longest, steps in ((0.2, 0.6, 150), (0.5, 1.5, 80), (2, 6, 30)):
        case = f"a loop of `item()` behind kernels of {shortest} to {longest} ms"
        reset = partial(draw, shortest, longest, steps)
        yield bench.compare(case, loop, target=1.005, rounds=10, per=steps, reset=reset)


def kernel_reads(bench: Bench) -> Iterator[Row]:
    fvm.prepare(DEVICE, kernel_reads=True)
    values = torch.empty(COUNT, device=DEVICE)
    xs, cycles = values.split(1), cycles_in(50e-6)
    compare = partial(bench.compare, rounds=20, per=COUNT, reset=lambda n: values.copy_(torch.arange(COUNT) + n))

    def after_a_kernel(x: Any) -> Any:
        torch.cuda._sleep(cycles)
        return x.item()

    yield compare("`item()` with `kernel_reads`, value ready", lambda: [x.item() for x in xs])
    yield compare("`item()` with `kernel_reads`, behind 50 µs kernels", lambda: [after_a_kernel(x) for x in xs])


def waits(bench: Bench) -> Iterator[Row]:
    """Stock keeps a core busy, so a ratio of CPU time is also the share of a core."""
    x, cycles = torch.empty(8, device=DEVICE), cycles_in(0.010)
    mask = torch.arange(8, device=DEVICE) % 2 == 0

    def work(wait: Work) -> list[Any]:
        values = []
        for _ in range(10):
            torch.cuda._sleep(cycles)
            x.add_(1)
            values.append(wait())
        return values

    compare = partial(bench.compare, rounds=4, per=10, reset=x.fill_)
    for name, wait, target in (
        ("`item()`", x[0].item, 0.2),
        ("`cpu()`", x.cpu, 0.3),
        ("`nonzero()`", x.nonzero, 0.3),
        ("a mask", lambda: x[mask], 0.3),
        ("an upload", lambda: torch.tensor(1.5, device=DEVICE), 0.3),
    ):
        case = f"CPU time in {name} behind 10 ms kernels"
        yield compare(case, partial(work, wait), target=target, clock=time.process_time_ns)
        if name in ("`item()`", "`cpu()`"):
            yield compare("wall time of the same", partial(work, wait))


def cupy(bench: Bench) -> Iterator[Row]:
    import cupy
    import numpy

    values = cupy.empty(COUNT, "float32")
    xs = [values[i] for i in range(COUNT)]
    yield bench.compare(
        "`fvm.item` on a CuPy array",
        lambda: [x.item() for x in xs],
        lambda: [fvm.item(x) for x in xs],
        against="`item()`",
        target=0.45,
        rounds=100,
        per=COUNT,
        reset=lambda n: values.set(numpy.arange(n, n + COUNT, dtype="float32")),
    )


def jax(bench: Bench) -> Iterator[Row]:
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    import jax

    xs: list[Any] = []

    def renew(number: int) -> None:  # An array keeps its value on the host once it has been read.
        xs[:] = jax.block_until_ready(jax.device_put([float(number + i) for i in range(64)]))

    def by_fvm() -> list[Any]:
        return [fvm.item(x) for x in xs]

    # JAX's own read passes through a thread pool and host callbacks, and sleeps until they are done. Whoever needs
    # better has PyTorch or CuPy read the array, or starts many reads before waiting for one, as `device_get` does.
    compare = partial(bench.compare, rounds=15, per=64, reset=renew)
    one = "`fvm.item` on a JAX array"
    yield compare(one, lambda: [x.item() for x in xs], by_fvm, against="`item()`")
    yield compare(
        one, lambda: [torch.from_dlpack(x).item() for x in xs], by_fvm, against="`torch.from_dlpack(x).item()`"
    )
    yield compare(
        "`fvm.items` on 64 JAX arrays",
        lambda: [x.item() for x in jax.device_get(xs)],
        lambda: fvm.items(xs),
        against="`jax.device_get`",
        per=1,
    )
