"""Runs the whole programs and models as they are, for `scripts/bench swap programs`.

`fvm run` cannot be turned off within a process, so that benchmark starts this script once under each command, and lets
the processes take turns. `take_turns` in bench/swap/compare.py describes what is asked and answered.
"""

import hashlib
import os
import time

import torch
from measure import Work, on_host
from models import MODELS
from programs import PROGRAMS


def move_to_the_common_core() -> None:
    """Each process would otherwise keep to a core of its own, and in a virtual machine some cores are faster."""
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {max(allowed)})
    os.sched_setaffinity(0, allowed)


def run(work: Work) -> None:
    move_to_the_common_core()
    work()  # The caches are cold after the other processes' turns.
    torch.cuda.synchronize()
    start, cpu_start = time.perf_counter(), time.process_time()
    result = work()
    torch.cuda.synchronize()
    seconds = time.perf_counter() - start
    cores = (time.process_time() - cpu_start) / seconds
    digest = hashlib.sha256(repr(on_host(result)).encode()).hexdigest()
    print(seconds * 1e6, cores, digest, flush=True)


def main() -> None:
    # Each is set up only when its turn comes, since that may run a kernel that can assert.
    for number, (name, make, _) in enumerate(PROGRAMS + MODELS):
        torch.manual_seed(1)
        with torch.set_grad_enabled(number < len(PROGRAMS)):
            work = make()
            print(name, flush=True)
            while input():
                run(work)


if __name__ == "__main__":
    main()
