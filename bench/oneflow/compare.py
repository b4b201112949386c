"""Installs the OneFlow 0.9.0 wheel, and compares values and latency on the CPU with and without `fvm run`.

The exit status is 1 if a value differs or a check fails; a missed target is only reported.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
PACKAGES = ["oneflow==0.9.0", "numpy==1.23.5", "nvidia-cudnn-cu11==8.5.0.96", "nvidia-cublas-cu11==11.10.3.66"]

Result = dict[str, Any]


def install(venv: Path, python: str) -> None:
    if not (venv / "bin/pip").exists():
        check = [python, "-c", "import sys; sys.exit(sys.version_info[:2] != (3, 10))"]
        if not shutil.which(python) or subprocess.run(check, check=False, capture_output=True).returncode:
            sys.exit(f"The wheel needs Python 3.10, and {python} is not that. Name one with --python.")
        print(f"Installing OneFlow into {venv}: 1.9 GB to download, 4 GB on disk", file=sys.stderr)
        subprocess.run([python, "-m", "venv", venv], check=True)
    subprocess.run([venv / "bin/pip", "install", "--quiet", "--disable-pip-version-check", *PACKAGES], check=True)


class Wheel:
    """Starts programs that load the wheel."""

    def __init__(self, venv: Path, build: Path) -> None:
        self.venv = venv
        self.packages = venv / "lib/python3.10/site-packages"
        self.build = build
        self.command = build / "bin/fvm"
        self.shim = build / "lib/libfvm_oneflow.so"
        self.loopback = build / "bench/oneflow/libfvm_oneflow_loopback.so"
        self.test = build / "oneflow/tests/fvm_oneflow_test"

    def environment(self, *libraries: Path) -> dict[str, str]:
        # With these, OneFlow would join somebody's distributed job.
        distributed = {"MASTER_ADDR", "MASTER_PORT", "WORLD_SIZE", "RANK", "LOCAL_RANK"}
        return {name: value for name, value in os.environ.items() if name not in distributed} | {
            "GLOG_minloglevel": "2",  # No warning that there is no GPU.
            "LD_LIBRARY_PATH": ":".join(map(str, [*libraries, *self.packages.glob("nvidia/*/lib")])),
            "LD_PRELOAD": str(self.loopback),
        }

    def check_hooks(self) -> None:
        """Runs the shim's own tests with the wheel's library in place of the mock, and CUDA on the stand-in driver."""
        environment = self.environment(self.build / "c_tests/standin/driver", self.packages / "oneflow.libs")
        environment["ONEFLOW_LIBRARY"] = str(next(self.packages.glob("oneflow.libs/liboneflow-*.so")))
        for arguments in (["--cpu", "wait"], ["--standin", "read"]):
            subprocess.run([self.command, "run", self.test, *arguments], env=environment, stdout=sys.stderr, check=True)

    def measure(self, shim: bool, seconds: float) -> Result:
        command = [str(self.venv / "bin/python"), str(HERE / "workload.py"), str(seconds)]
        if shim:
            command = [str(self.command), "run", *command]
        result: Result = json.loads(subprocess.check_output(command, env=self.environment()))
        if (result["fvm_waits"] > 0) != shim:
            sys.exit(f"fvm waited {result['fvm_waits']} times {'with' if shim else 'without'} the shim")
        return result


def report(stock: list[Result], shimmed: list[Result]) -> None:
    """Stock's stalls are rare and long, so its median and its mean can tell different stories. Both are judged."""
    cores = len(os.sched_getaffinity(0))
    for name in ("median", "mean"):
        statistic = getattr(statistics, name)
        print(f"\nThe {name} in microseconds, with its range over {len(stock)} processes; cores: {cores}\n")
        print("| case | stock | shim | ratio | target |\n|---|---|---|---|---|")
        for case in stock[0]["times"]:
            sides = [[statistic(result["times"][case]) for result in side] for side in (stock, shimmed)]
            before, after = (f"{statistic(side):.1f} ({min(side):.1f}-{max(side):.1f})" for side in sides)
            ratio, target = statistic(sides[1]) / statistic(sides[0]), 0.1 if "idle" in case else 1
            print(f"| {case} | {before} | {after} | {ratio:.3f} | {target}: {'met' if ratio <= target else 'missed'} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--build", type=Path, required=True, help="the project's CMake build folder")
    parser.add_argument("--venv", type=Path, required=True, help="where the wheel goes")
    parser.add_argument("--python", default="python3.10", help="the Python 3.10 that makes the venv")
    parser.add_argument("--cores", type=int, default=2, help="the most cores to use")
    parser.add_argument("--rounds", type=int, default=9, help="processes on each side")
    parser.add_argument("--seconds", type=float, default=0.3, help="for each case in each process")
    options = parser.parse_args()
    if min(options.cores, options.rounds, options.seconds) <= 0:
        parser.error("--cores, --rounds and --seconds must be positive")

    wheel = Wheel(options.venv.resolve(), options.build.resolve())
    for path in (wheel.command, wheel.shim, wheel.loopback):
        if not path.exists():  # The dynamic linker would only warn.
            sys.exit(f"{path} is missing")
    install(wheel.venv, options.python)
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: options.cores])
    wheel.check_hooks()

    results: dict[bool, list[Result]] = {False: [], True: []}
    for round_ in range(options.rounds):
        print(f"round {round_ + 1} of {options.rounds}", file=sys.stderr)
        for shim in (False, True) if round_ % 2 == 0 else (True, False):
            results[shim].append(wheel.measure(shim, options.seconds))

    expected = results[False][0]["values"]
    for result in results[False] + results[True]:
        if result["values"] != expected:
            sys.exit(f"Values differ:\n{expected}\n{result['values']}")
    print(f"All {len(expected)} sets of values are equal with and without the shim.")
    report(results[False], results[True])


if __name__ == "__main__":
    try:
        main()
    except subprocess.CalledProcessError as error:
        sys.exit(str(error))
