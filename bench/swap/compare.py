"""Times unchanged CUDA programs without fvm and under `fvm run`, and prints a table in Markdown.

Each way of running a program has a process of its own. The processes take turns of a few milliseconds, so that a change
in the machine's speed affects them all alike. In a round, each takes one turn. A figure is the median, over the rounds,
of the ratio within a round. Stock is run twice, and its ratio to itself shows the noise. Every way must give the same
values.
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
from random import Random
from statistics import median, quantiles
from subprocess import PIPE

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
SHUFFLER = Random(0)

# What goes in front of a program's command line, for each way of running it.
Ways = dict[str, list[str]]


@dataclass(frozen=True)
class Sample:
    microseconds: float
    cores: float
    values: str


# For each loop and way, one sample from each round.
Samples = dict[str, dict[str, list[Sample]]]


def turns(ways: Ways, rounds: int) -> Iterator[str]:
    """The order changes in each round, so that no way always follows the same one."""
    for _ in range(rounds):
        yield from SHUFFLER.sample(list(ways), len(ways))


def take_turns(program: list[str], ways: Ways, rounds: int) -> Iterator[tuple[str, str, Sample]]:
    """Starts the program once in each way, and yields each sample after its loop and its way.

    A program prints a loop's name when that loop is ready. It then answers each line that is not empty by timing the
    loop. The answer has the microseconds for a step, the share of a core that the process used, and a digest of the
    values. An empty line makes it go on to its next loop, or end.
    """

    def tell(way: str, line: str) -> None:
        print(line, file=processes[way].stdin, flush=True)

    def hear(way: str) -> str:
        process = processes[way]
        line = process.stdout.readline().strip() if process.stdout else ""
        if not line and process.wait():
            sys.exit(f"{' '.join([*ways[way], *program])} ended with status {process.returncode}")
        return line

    with ExitStack() as stack:
        processes = {
            way: stack.enter_context(subprocess.Popen([*words, *program], stdin=PIPE, stdout=PIPE, text=True))
            for way, words in ways.items()
        }
        while loop := {way: hear(way) for way in ways}[STOCK]:
            for way in turns(ways, rounds):
                tell(way, "time")
                microseconds, cores, values = hear(way).split()
                yield loop, way, Sample(float(microseconds), float(cores), values)
            for way in ways:
                tell(way, "")


def sample(program: list[str], ways: Ways, starts: int, rounds: int) -> Samples:
    samples: Samples = defaultdict(lambda: defaultdict(list))
    for _ in range(starts):
        for loop, way, one in take_turns(program, ways, rounds):
            samples[loop][way].append(one)
    for (loop, runs), way in product(samples.items(), ways):
        if [run.values for run in runs[way]] != [run.values for run in runs[STOCK]]:
            sys.exit(f"{loop}: the values under '{way}' differ from those of stock")
    return samples


def cell(own: list[Sample], stock: list[Sample]) -> str:
    ratios = [one.microseconds / other.microseconds for one, other in zip(own, stock, strict=True)]
    text = f"{median(ratios):.3f}"
    if len(ratios) > 1:
        low, _, high = quantiles(ratios, method="inclusive")
        text += f" ({low:.2f} to {high:.2f})"
    cores, stock_cores = (median(run.cores for run in runs) for runs in (own, stock))
    if abs(cores - stock_cores) > 0.2:
        text += f", on {cores:.2f} of a core against {stock_cores:.2f}"
    return text


def print_table(programs: list[list[str]], ways: Ways, starts: int, rounds: int) -> None:
    others = [way for way in ways if way != STOCK]
    print(f"A whole loop's time as a ratio to stock: the median of {starts * rounds} rounds, and their quartiles.\n")
    print(f"| a step of | stock, µs | {' | '.join(others)} |\n|---|{'--:|' * len(ways)}")
    for program in programs:
        for loop, runs in sample(program, ways, starts, rounds).items():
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
    parser.add_argument("--starts", type=positive, default=3, metavar="N", help="processes for each way (default: 3)")
    parser.add_argument("--rounds", type=positive, default=15, metavar="N", help="turns of each process (default: 15)")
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
    os.environ["PYTHONHASHSEED"] = "0"  # Otherwise each Python process lays its dictionaries out differently.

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
        print_table(programs, ways, options.starts, options.rounds)
    if "programs" in groups:
        ways = {
            STOCK: [sys.executable],
            "`fvm run python`": [options.fvm, "run", sys.executable],
            "`python -m fvm.torch`": [sys.executable, "-m", "fvm.torch"],
            "stock again": [sys.executable],
        }
        script = Path(__file__).parents[1] / "pytorch/whole.py"
        print_table([[str(script)]], ways, options.starts, options.rounds)
    if "start" in groups:
        print_start(options.fvm, 2 * options.length)


if __name__ == "__main__":
    main()
