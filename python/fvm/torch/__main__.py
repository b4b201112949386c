"""usage: python -m fvm.torch [ARGUMENT]...
       python -m fvm.torch --build

Runs `python ARGUMENT...`, and swaps fvm in when the program imports PyTorch. The arguments are Python's own: flags,
and then a script, a folder, -m MODULE, -c CODE, or - for standard input.

  --build     only compile the adapter for the installed PyTorch into the cache, and fail if that cannot be done
  -h, --help  show this"""

import sys

import _fvm_startup
from fvm.torch import _launch


def build() -> None:
    _fvm_startup.disarm()
    try:
        from fvm.torch import _build

        print(_build.cached())
    except (ImportError, OSError, RuntimeError) as error:
        sys.exit(f"fvm: cannot build the adapter. {error}")


def main() -> None:
    # The launcher's own options come first. All that follows is Python's.
    match sys.argv[1:]:
        case ["-h" | "--help", *_]:
            print(__doc__)
        case ["--build"]:
            build()
        case ["--build", extra, *_]:
            sys.exit(f"fvm: --build runs no program, but was given {extra!r}")
        case arguments:
            _launch.become_python(arguments, {"FVM_TORCH": "1"})


if __name__ == "__main__":
    main()
