"""usage: python -m fvm.torch [--report] [--what-if] [--report-file FILE.json] [--report-for SECONDS] [ARGUMENT]...
       python -m fvm.torch --build

Runs `python ARGUMENT...`, and installs fvm when the program imports PyTorch. The arguments are Python's own: flags,
and then a script, a folder, -m MODULE, -c CODE, or - for standard input.

  --report                 at exit, print the lines that waited for a GPU to standard error
  --what-if                the same, with what each would gain by not waiting; the program runs slower meanwhile
  --report-file FILE.json  the same, and write it as JSON; other ranks write beside it
  --report-for SECONDS     the same, but print it that long after the first wait, and then stop watching
  --build                  only compile the adapter for the installed PyTorch into the cache, and fail if that cannot
                           be done
  -h, --help               show this"""

import difflib
import re
import sys

import _fvm_hooks
from fvm.torch import _launch

_NAMES = ("--report", "--what-if", "--report-file", "--report-for", "--build", "--help")
_OPTIONS = {name.replace("-", ""): name for name in _NAMES}
_PYTHONS_OPTIONS = ("--", "--version", "--help-env", "--help-xoptions", "--help-all", "--check-hash-based-pycs")


def build() -> None:
    _fvm_hooks.disarm()
    try:
        from fvm.torch import _build

        print(_build.cached())
    except (ImportError, OSError, RuntimeError) as error:
        sys.exit(f"fvm: cannot build the adapter. {error}")


def report_file(name: str) -> str:
    if not name or name.startswith("-"):
        sys.exit("fvm: --report-file needs the name of a file")
    from fvm._report import checked_file

    try:
        return checked_file(name)
    except OSError as error:
        sys.exit(f"fvm: --report-file cannot be written. {error}")


def seconds_in(word: str) -> float:
    if not re.fullmatch(r"(\d+\.?\d*|\.\d+)s?", word) or not (seconds := float(word.rstrip("s"))):
        sys.exit(f"fvm: --report-for needs a number of seconds above 0, but got {word!r}")
    return seconds


def spelled_right(word: str) -> list[str]:
    """One of the launcher's options and the value that is joined to it, or else a word that is Python's."""
    name, equals, value = word.partition("=")
    if not name.startswith("--") or name in _PYTHONS_OPTIONS:
        return [word]
    option = _OPTIONS.get(re.sub("[-_]", "", name.lower()))
    if not option:
        if name == "--lazy-syncs":
            sys.exit("fvm: --lazy-syncs is an option of `fvm run`, and PyTorch cannot gain from it.")
        close = difflib.get_close_matches(name, _OPTIONS.values(), n=1, cutoff=0.7)
        advice = f"Did you mean {close[0]}?" if close else "The program's own options go after the program's name."
        sys.exit(f"fvm: there is no option {name!r}. {advice}")
    if equals and option in ("--report-file", "--report-for"):
        return [option, value]
    if equals and option == "--report" and value.endswith(".json"):
        return ["--report-file", value]
    if equals:
        sys.exit(f"fvm: {option} takes no value: type {option}, and name a file with --report-file FILE.json")
    return [option]


def main() -> None:
    arguments, reports, what_if, seconds, file = sys.argv[1:], False, False, 0.0, ""
    # The launcher's own options come first. All that follows is Python's.
    while arguments:
        match [*spelled_right(arguments[0]), *arguments[1:]]:
            case ["-h" | "--help", *_]:
                return print(__doc__)
            case ["--build"] if not reports:
                return build()
            case ["--build", *_]:
                sys.exit(f"fvm: --build runs no program and takes no option, but got {' '.join(sys.argv[1:])!r}")
            case ["--report" | "--what-if" as option, name, *_] if name.endswith(".json") and not name.startswith("-"):
                sys.exit(f"fvm: {option} takes no file: type {option} --report-file {name}")
            case ["--report" | "--what-if" as option, *arguments]:
                what_if |= option == "--what-if"
            case ["--report-file", *rest]:
                file, arguments = report_file("".join(rest[:1])), rest[1:]
            case ["--report-for", *rest]:
                seconds, arguments = seconds_in("".join(rest[:1])), rest[1:]
            case _:
                break
        reports = True
    settings = {"FVM_TORCH": "1"}
    if reports:
        settings = _fvm_hooks.report_variables(what_if=what_if, seconds=seconds, file=file) | _launch.preload()
    _launch.become_python(arguments, settings)


if __name__ == "__main__":
    main()
