"""whole.py PERCENT: runs each whole program and model as it is, for `scripts/bench swap programs`.

`fvm run` cannot be turned off within a process, so that benchmark starts this script once under each command.
It prints a line like those of swap_loops for each program.
"""

import hashlib
import statistics
import sys
import time

import torch
from measure import WARM_UP_ROUNDS, Program, on_host
from models import MODELS
from programs import PROGRAMS


def run(program: Program, percent: int) -> None:
    name, make, rounds = program
    torch.manual_seed(1)
    work = make()
    for _ in range(WARM_UP_ROUNDS):
        values = on_host(work())
    times, cpu_start = [], time.process_time()
    for _ in range(max(1, rounds * percent // 400)):
        start = time.perf_counter()
        result = work()
        torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    cores = (time.process_time() - cpu_start) / sum(times)
    digest = hashlib.sha256(repr([values, on_host(result)]).encode()).hexdigest()
    print(name, statistics.median(times) * 1e6, cores, digest, sep="\t")


if __name__ == "__main__":
    for program in PROGRAMS:
        run(program, int(sys.argv[1]))
    with torch.no_grad():
        for program in MODELS:
            run(program, int(sys.argv[1]))
