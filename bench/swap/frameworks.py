"""frameworks.py PERCENT cupy|jax|torch: times a framework's loop in each turn that compare.py asks for."""

import hashlib
import os
import sys
import time
from collections.abc import Callable


def measure(name: str, steps: int, run: Callable[[int], bytes]) -> None:
    """Times `run(steps)`, which returns its result, after a warm-up."""
    run(steps)
    print(name, flush=True)
    while input():
        # The swap goes by a thread's last eight long waits, so even a loop of few steps warms up for that many.
        run(max(8, steps // 4))
        start, cpu_start = time.perf_counter(), time.process_time()
        result = run(steps)
        seconds = time.perf_counter() - start
        cores = (time.process_time() - cpu_start) / seconds
        print(seconds * 1e6 / steps, cores, hashlib.sha256(result).hexdigest(), flush=True)


def cupy_loop(percent: int) -> None:
    import cupy
    from cupyx.scipy.sparse import diags
    from cupyx.scipy.sparse.linalg import cg

    size = 65536
    side = cupy.full(size - 1, -1.0)
    matrix = diags([side, cupy.full(size, 2.0), side], [-1, 0, 1], format="csr")
    target = cupy.ones(size)

    # This system needs tens of thousands of iterations, so the solver always makes as many as it may.
    def solve(steps: int) -> bytes:
        return bytes(cg(matrix, target, maxiter=steps)[0].get().tobytes())

    measure("an iteration of CuPy's `cg`", percent, solve)


def jax_loop(percent: int) -> None:
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    import jax

    # The host reads the loop's condition from the device in each iteration.
    loop = jax.jit(lambda limit: jax.lax.while_loop(lambda x: x < limit, lambda x: x + 1.0, 0.0))
    measure("a JAX loop with a tiny body", 10 * percent, lambda steps: repr(float(loop(float(steps)))).encode())


def torch_loop(percent: int) -> None:
    import torch

    def wait(steps: int) -> bytes:
        for _ in range(steps):
            torch.cuda._sleep(20_000_000)  # In cycles of the GPU's clock: about 10 ms.
            torch.cuda.synchronize()
        return b""

    measure("a long kernel and `torch.cuda.synchronize()`", max(1, percent // 25), wait)


if __name__ == "__main__":
    {"cupy": cupy_loop, "jax": jax_loop, "torch": torch_loop}[sys.argv[2]](int(sys.argv[1]))
