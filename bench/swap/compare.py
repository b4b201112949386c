"""Times unchanged CUDA programs without fvm and under `fvm run`, and prints a table in Markdown.

Each round runs every program once in each way, and each way has its own processes. A figure is the median, over the
rounds, of the ratio within a round. Stock is run twice, and its ratio to itself shows the noise. Every run must give
the same values.
"""

import argparse
import importlib.util
import os
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from statistics import median

NATIVE = {
    "reads": "kernels with a small copy to the host after each",
    "syncs": "kernels with a device sync after each",
    "launches": "launches, with no wait between them",
    "cublas": "results of cuBLAS in host pointer mode",
    "thrust": "Thrust's algorithms",
    "long": "the share of a core behind 10 ms kernels",
    "pinned": "a program with pinned memory",
    "asserts": "a kernel that can assert",
}
FRAMEWORKS = {
    "cupy": "CuPy's conjugate gradient, if CuPy is installed",
    "jax": "a while loop, if JAX is installed",
    "torch": "the share of a core in PyTorch's device sync, if PyTorch is installed",
}
GROUPS = NATIVE | FRAMEWORKS | {"start": "what `fvm run` adds to a program's start; this one needs no GPU"}
ON_REQUEST = {"programs": "the whole programs of `scripts/bench pytorch`, with its packages; only if you name it"}
STOCK = "stock"

# What goes in front of a program's command line, for each way of running it.
Ways = dict[str, list[str]]


@dataclass(frozen=True)
class Sample:
    microseconds: float
    cores: float
    values: str


# For each loop and way, one sample from each round.
Samples = dict[str, dict[str, list[Sample]]]
# Each line that a program has printed, after the way that it was run.
Lines = Iterator[tuple[str, str]]


def turns(ways: Ways, rounds: int) -> Iterator[str]:
    """Every other round goes backwards, so that a drift in the machine's speed favours no way."""
    for number in range(rounds):
        yield from reversed(ways) if number % 2 else ways


def in_new_processes(program: list[str], ways: Ways, rounds: int) -> Lines:
    for way in turns(ways, rounds):
        run = subprocess.run([*ways[way], *program], stdout=subprocess.PIPE, text=True)
        if run.returncode:
            sys.exit(f"{' '.join(run.args)} ended with status {run.returncode}")
        yield from ((way, line) for line in run.stdout.splitlines())


def in_lasting_processes(script: Path, ways: Ways, rounds: int) -> Lines:
    """PyTorch starts too slowly for a new process in each round. whole.py describes what is asked and answered."""

    def answer(way: str) -> str:
        output = processes[way].stdout
        return (output and output.readline().strip()) or sys.exit(f"{script.name} failed under '{way}'")

    with ExitStack() as stack:
        processes = {
            way: stack.enter_context(
                subprocess.Popen([*words, script], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
            )
            for way, words in ways.items()
        }
        (count,) = {int(answer(way)) for way in ways}
        for number, way in product(range(count), turns(ways, rounds)):
            print(number, file=processes[way].stdin, flush=True)
            yield way, answer(way)


def sample(lines: Lines) -> Samples:
    samples: Samples = defaultdict(lambda: defaultdict(list))
    for way, line in lines:
        loop, microseconds, cores, values = line.split("\t")
        samples[loop][way].append(Sample(float(microseconds), float(cores), values))
        if values != samples[loop][STOCK][0].values:
            sys.exit(f"{loop}: the values under '{way}' differ from those of stock")
    return samples


def cell(own: list[Sample], stock: list[Sample]) -> str:
    ratios = [one.microseconds / other.microseconds for one, other in zip(own, stock, strict=True)]
    text = f"{median(ratios):.3f}"
    if len(ratios) > 1:
        text += f" ({min(ratios):.2f} to {max(ratios):.2f})"
    cores, stock_cores = (median(run.cores for run in runs) for runs in (own, stock))
    if abs(cores - stock_cores) > 0.2:
        text += f", on {cores:.2f} of a core against {stock_cores:.2f}"
    return text


def print_table(programs: list[Lines], ways: Ways, rounds: int) -> None:
    others = [way for way in ways if way != STOCK]
    print(f"A whole loop's time as a ratio to stock: the median of {rounds} rounds, and their range.\n")
    print(f"| a step of | stock, µs | {' | '.join(others)} |\n|---|{'--:|' * len(ways)}")
    for program in programs:
        for loop, runs in sample(program).items():
            cells = " | ".join(cell(runs[way], runs[STOCK]) for way in others)
            print(f"| {loop} | {median(run.microseconds for run in runs[STOCK]):.1f} | {cells} |", flush=True)
    print("\nEvery run gave the same values.")


def print_start(fvm: str, repeats: int) -> None:
    def milliseconds(*command: str) -> float:
        start = time.perf_counter()
        subprocess.run(command, check=True)
        return (time.perf_counter() - start) * 1e3

    added = median(milliseconds(fvm, "run", "true") - milliseconds("true") for _ in range(repeats))
    print(f"`fvm run` adds {added:.2f} ms to the start of `true`: the median of {repeats} pairs.")


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="scripts/bench swap",
        description=__doc__,
        epilog="groups:\n" + "\n".join(f"  {name:10}{text}" for name, text in (GROUPS | ON_REQUEST).items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--fvm", required=True, help=argparse.SUPPRESS)
    parser.add_argument("--loops", required=True, help=argparse.SUPPRESS)
    parser.add_argument("--rounds", type=positive, default=9, metavar="N", help="runs in each way (default: 9)")
    parser.add_argument(
        "--length",
        type=positive,
        default=100,
        metavar="PERCENT",
        help="of each loop's usual steps; whole programs keep their length (default: 100)",
    )
    parser.add_argument("groups", nargs="*", metavar="GROUP", help="what to time (default: all but programs)")
    options = parser.parse_intermixed_args()
    for group in options.groups:
        if group not in GROUPS | ON_REQUEST:
            parser.error(f"there is no group {group!r}. The groups are: {', '.join(GROUPS | ON_REQUEST)}")
    return options


def main() -> None:
    options = parse_options()
    if "libfvm_cudart" in os.environ.get("LD_PRELOAD", ""):
        sys.exit("The swap is preloaded already, so no run would be stock. Run the benchmark without `fvm run`.")
    groups = options.groups or list(GROUPS)
    length = str(options.length)

    programs = []
    if native := [group for group in groups if group in NATIVE]:
        if not Path(options.loops).exists():
            sys.exit("These loops need nvcc, which was not found. Install the CUDA toolkit, or ask only for `start`.")
        programs.append([options.loops, length, *native])
    for name in (group for group in groups if group in FRAMEWORKS):
        if importlib.util.find_spec(name):
            programs.append([sys.executable, str(Path(__file__).with_name("frameworks.py")), length, name])
        else:
            print(f"{name} is not installed, so its loop is left out.", file=sys.stderr)

    if programs:
        ways = {
            STOCK: [],
            "`fvm run`": ["env", "FVM_LAZY_SYNCS=0", options.fvm, "run"],
            "with `--lazy-syncs`": [options.fvm, "run", "--lazy-syncs"],
            "stock again": [],
        }
        print_table([in_new_processes(program, ways, options.rounds) for program in programs], ways, options.rounds)
    if "programs" in groups:
        ways = {
            STOCK: [sys.executable],
            "`fvm run python`": [options.fvm, "run", sys.executable],
            "`python -m fvm.torch`": [sys.executable, "-m", "fvm.torch"],
            "stock again": [sys.executable],
        }
        script = Path(__file__).parents[1] / "pytorch/whole.py"
        print_table([in_lasting_processes(script, ways, options.rounds)], ways, options.rounds)
    if "start" in groups:
        print_start(options.fvm, 2 * options.length)


if __name__ == "__main__":
    main()
