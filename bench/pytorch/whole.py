"""Runs the whole programs and models as they are, for `scripts/bench swap programs`.

`fvm run` cannot be turned off within a process, so that benchmark starts this script once under each command, and lets
the processes take turns. The script first prints how many programs it has. For each number that it then reads, it runs
that program and prints a line like those of swap_loops.
"""

import hashlib
import itertools
import sys
import time

import torch
from measure import Work, on_host
from models import MODELS
from programs import PROGRAMS


def run(name: str, work: Work) -> None:
    work()  # The caches are cold after the other processes' turns.
    torch.cuda.synchronize()
    start, cpu_start = time.perf_counter(), time.process_time()
    result = work()
    torch.cuda.synchronize()
    seconds = time.perf_counter() - start
    cores = (time.process_time() - cpu_start) / seconds
    digest = hashlib.sha256(repr(on_host(result)).encode()).hexdigest()
    print(name, seconds * 1e6, cores, digest, sep="\t", flush=True)


def main() -> None:
    programs = PROGRAMS + MODELS
    print(len(programs), flush=True)
    # Each is set up only when its turn comes, since that may run a kernel that can assert.
    for number, lines in itertools.groupby(sys.stdin, int):
        name, make, _ = programs[number]
        torch.manual_seed(1)
        with torch.set_grad_enabled(number < len(PROGRAMS)):
            work = make()
            for _ in lines:
                run(name, work)


if __name__ == "__main__":
    main()
