"""compare.py STEM LIBRARY ROUNDS: runs the builds of programs.cu in turn, and prints their medians as Markdown."""

import os
import statistics
import subprocess
import sys
from collections import defaultdict


def main(stem: str, library: str, rounds: str) -> None:
    # Each way's command, what it preloads, and the way that it is a ratio of.
    ways = {
        "shared runtime": ([f"{stem}.shared"], "", None),
        "preloaded": ([f"{stem}.shared"], library, "shared runtime"),
        "static runtime": ([f"{stem}.static"], "", None),
        "linked": ([f"{stem}.linked"], "", "static runtime"),
        "pinned by hand, no fvm": ([f"{stem}.static", "pinned"], "", "static runtime"),
    }
    times: dict[tuple[str, str], list[float]] = defaultdict(list)
    cores: dict[tuple[str, str], list[float]] = defaultdict(list)
    results: dict[str, str] = {}
    for _ in range(int(rounds)):
        for way, (command, preload, _) in ways.items():
            output = subprocess.check_output(command, env={**os.environ, "LD_PRELOAD": preload}, text=True)
            for program, time, core, result in (line.split("\t") for line in output.splitlines()):
                if results.setdefault(program, result) != result:
                    sys.exit(f"{program} gave {result} when {way}, and {results[program]} before")
                times[program, way].append(float(time))
                cores[program, way].append(float(core))

    def cell(program: str, way: str) -> str:
        baseline = ways[way][2]
        text = f"{statistics.median(times[program, way]):.1f}"
        if baseline:
            ratios = [own / stock for own, stock in zip(times[program, way], times[program, baseline], strict=True)]
            text += f" ({statistics.median(ratios):.3f}; {min(ratios):.2f} to {max(ratios):.2f})"
        return f"{text}, {statistics.median(cores[program, way]):.2f} cores"

    print(f"µs a step (ratio to stock; its range in {rounds} rounds). Every run gave the same results.\n")
    print("| | " + " | ".join(ways) + " |\n|---|" + "--:|" * len(ways))
    for program in results:
        print(f"| {program} | " + " | ".join(cell(program, way) for way in ways) + " |")


if __name__ == "__main__":
    main(*sys.argv[1:])
