"""usage: python -m fvm.torch [--report] [--what-if] [--report-file FILE.json] [ARGUMENT]...
       python -m fvm.torch --build

Runs `python ARGUMENT...`, and swaps fvm in when the program imports PyTorch. The arguments are Python's own: flags,
and then a script, a folder, -m MODULE, -c CODE, or - for standard input.

  --report                 at exit, print the lines that waited for a GPU to standard error
  --what-if                the same, with what each would gain by not waiting; the program runs slower meanwhile
  --report-file FILE.json  the same, and write it as JSON; other ranks write beside it
  --build                  only compile the adapter for the installed PyTorch into the cache, and fail if that cannot
                           be done
  -h, --help               show this"""

import os
import sys
import time

import _fvm_startup
from fvm.torch import _launch, _report_file


def build() -> None:
    _fvm_startup.disarm()
    try:
        from fvm.torch import _build

        print(_build.cached())
    except (ImportError, OSError, RuntimeError) as error:
        sys.exit(f"fvm: cannot build the adapter. {error}")


def report_file(name: str) -> str:
    if not name or name.startswith("-"):
        sys.exit("fvm: --report-file needs the name of a file")
    try:
        return str(_report_file.checked(name))
    except OSError as error:
        sys.exit(f"fvm: --report-file cannot be written. {error}")


def main() -> None:
    arguments, reports, what_if, file = sys.argv[1:], False, False, ""
    # The launcher's own options come first. All that follows is Python's.
    while True:
        match arguments:
            case ["-h" | "--help", *_]:
                return print(__doc__)
            case ["--build"] if not reports:
                return build()
            case ["--build", *_]:
                sys.exit(f"fvm: --build runs no program and takes no option, but got {' '.join(sys.argv[1:])!r}")
            case ["--report" | "--what-if" as option, *arguments]:
                what_if |= option == "--what-if"
            case ["--report-file", name, *arguments]:
                file = report_file(name)
            case [option, *rest] if option.partition("=")[0] == "--report-file":
                file, arguments = report_file(option.partition("=")[2]), rest
            case _:
                break
        reports = True
    settings = {_fvm_startup.REPORT: f"{os.getpid()} {time.time()} {what_if:d} {file}"} if reports else {}
    _launch.become_python(arguments, {"FVM_TORCH": "1"} | settings)


if __name__ == "__main__":
    main()
