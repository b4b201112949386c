"""Runs inside the wheel's environment, with or without the shim, and prints values and latencies as JSON."""

import contextlib
import ctypes
import json
import os
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

import oneflow as flow

Case = Callable[[], object]


def values() -> list[str]:
    """Reads every type, by every call that ends in one of the hooks."""
    seen: list[Any] = []
    floats = [0.0, -0.0, 1.5, -65504.0, 1e-7, float("inf"), float("nan")]
    samples_by_type: list[tuple[Any, list[Any]]] = [
        (flow.float16, floats),
        (flow.float32, floats),
        (flow.float64, floats),
        (flow.uint8, [0, 165, 255]),
        (flow.int8, [-128, 127]),
        (flow.int32, [-(2**31), 2**31 - 1]),
        (flow.int64, [-(2**63), 2**63 - 1]),
        (flow.bool, [False, True]),
    ]
    for dtype, samples in samples_by_type:
        vector = flow.tensor(samples, dtype=dtype)
        seen += [vector.tolist(), vector.numpy().tobytes()]
        seen += [(x.item(), bool(x), float(x)) for x in (vector[i] for i in range(len(samples)))]
    try:
        flow.ones(2).item()
    except RuntimeError as error:
        seen.append(str(error))
    return [repr(value) for value in seen]


def counting(additions: int, read: Callable[[Any], float] = lambda x: x.item()) -> Case:
    """Adds in place and then reads, so that a stale value shows."""
    x, expected = flow.zeros(1, dtype=flow.float64), 0

    def case() -> None:
        nonlocal expected
        for _ in range(additions):
            x.add_(1)
        expected += additions
        if read(x) != expected:
            sys.exit(f"stale value: expected {expected}")

    return case


def on_two_threads() -> Case:
    """Two threads share the GIL and OneFlow's worker."""
    tensors = [flow.ones(1), flow.ones(1)]

    def reads(x: Any) -> None:
        for _ in range(50):
            x.item()

    def case() -> None:
        threads = [threading.Thread(target=reads, args=(x,)) for x in tensors]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()

    return case


def latencies(case: Case, seconds: float, idle: float = 0) -> list[float]:
    """Microseconds for each call, over about `seconds`."""
    for _ in range(10):
        case()
    samples = []
    deadline = time.perf_counter() + seconds
    while time.perf_counter() < deadline:
        if idle:
            time.sleep(idle)
        start = time.perf_counter()
        case()
        samples.append((time.perf_counter() - start) * 1e6)
    return samples


class Counters(ctypes.Structure):
    """fvm_counters, as far as its waits."""

    _fields_ = (("struct_size", ctypes.c_size_t), ("reads", ctypes.c_uint64 * 8), ("waits", ctypes.c_uint64 * 2))


def fvm_waits() -> int:
    """Shows that the shim was in use, or was not."""
    counters = Counters(ctypes.sizeof(Counters))
    with contextlib.suppress(OSError):  # Only the shim loads the library.
        ctypes.CDLL("libfvm.so.1", os.RTLD_NOLOAD).fvm_counters_get(ctypes.byref(counters))
    return sum(counters.waits)


def main() -> None:
    seconds = float(sys.argv[1])
    x, matrix = flow.ones(1), flow.ones(256, 256)
    cases = {
        "item(), value ready": counting(0),
        "(x + 1).item()": lambda: (x + 1).item(),
        "in-place add, then item()": counting(1),
        "100 adds, then item()": counting(100),
        "256x256 matmul, then item()": lambda: (matrix @ matrix).sum().item(),
        "bool(x > 0)": lambda: bool(x > 0),
        "in-place add, then numpy()": counting(1, lambda x: x.numpy()[0]),
        "50 item() on each of 2 threads": on_two_threads(),
    }
    times = {"first item() after 3 ms idle": latencies(x.item, seconds, idle=0.003)}
    times |= {name: latencies(case, seconds) for name, case in cases.items()}
    json.dump({"values": values(), "times": times, "fvm_waits": fvm_waits()}, sys.stdout)


if __name__ == "__main__":
    main()
