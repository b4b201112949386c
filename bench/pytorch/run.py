"""Compares stock PyTorch, CuPy and JAX with fvm on a GPU, and prints a Markdown table.

Beside fvm it needs torch, torchvision, transformers, torchdiffeq, resize-right, cupy and jax.
A group that fails stops no other.
"""

import argparse
import os
import sys
import traceback

import reads
import torch
from measure import Bench, Row
from models import models
from programs import programs

# What these two do to the process stays: kernel reads, and JAX's threads.
LAST = (reads.kernel_reads, reads.jax)
# The groups before `asserts` are for a process in which no kernel that can assert has run yet.
FIRST = (reads.pytorch, reads.spaced, reads.copies, reads.asserts)
READS = (reads.later, reads.batch, reads.uneven, reads.waits, reads.cupy)
GROUPS = {group.__name__: group for group in (*FIRST, *READS, programs, models, *LAST)}


def table_line(row: Row) -> str:
    verdict = "" if row.target is None else f"{row.target:g}, {'met' if row.ratio <= row.target else 'MISSED'}"
    spreads = [f"{low:.3f} to {high:.3f}" for low, high in (row.quartiles, row.interval)]
    times = [f"{us:.1f}" if us < 1000 else f"{us:.0f}" for us in (row.stock_us, row.fvm_us)]
    ratio = f"{row.ratio:.3f}{' (slower)' * (row.interval[0] > 1)}"
    return f"| {' | '.join([row.case, row.against, *times, ratio, *spreads, verdict])} |"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", help=f"any of {', '.join(GROUPS)} (default: all)")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the number of rounds")
    options = parser.parse_args()
    if unknown := set(options.groups) - set(GROUPS):
        parser.error(f"there is no group {unknown.pop()!r}")
    if not torch.cuda.is_available():
        parser.error("PyTorch sees no GPU")

    machine = f"{torch.cuda.get_device_name()}, {len(os.sched_getaffinity(0))} cores, PyTorch {torch.__version__}"
    print(f"{machine}\n\n| case | against | its µs | fvm's µs | ratio | quartiles | 95% interval | target |")
    print("|---" * 8 + "|")
    bench, failed = Bench(options.scale), []
    for name in (name for name in GROUPS if name in (options.groups or GROUPS)):
        try:
            for row in GROUPS[name](bench):
                print(table_line(row), flush=True)
        except Exception:
            traceback.print_exc()
            failed.append(name)
    if failed:
        print(f"These groups failed: {', '.join(failed)}", file=sys.stderr)
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
