"""Where a report's JSON goes, so that no process of a job overwrites another's."""

import contextlib
import fcntl
import itertools
import json
import os
import stat
import tempfile
from pathlib import Path

_RANKS = ("RANK", "LOCAL_RANK", "SLURM_PROCID", "OMPI_COMM_WORLD_RANK", "PMI_RANK")
# Opened by name, these may lead to the job's log, which is not an earlier report to replace.
_DESCRIPTORS = {"/dev/stdout": 1, "/dev/stderr": 2}


def checked(name: "str | os.PathLike[str]") -> Path:
    """The absolute path. Raises OSError if it cannot be written, and changes no file."""
    path = Path(os.path.expanduser(name)).absolute()
    if path.suffix == ".py":
        raise OSError(f"{path} is named like a program, and not like FILE.json")
    if os.fspath(name).endswith("/"):
        raise OSError(f"{path}/ is named like a folder, and not like FILE.json")
    try:
        os.close(os.open(path, os.O_WRONLY | os.O_NONBLOCK))
    except FileNotFoundError:
        folder = path.resolve().parent
        try:
            tempfile.TemporaryFile(dir=folder).close()
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(folder)) from None
    return path


def write(path: Path, content: object, *, is_child: bool, since: float) -> Path:
    """Writes to `path`, or beside it, and returns where. A file that was written after `since` is another's."""
    text = json.dumps(content, indent=1) + "\n"
    if descriptor := _DESCRIPTORS.get(str(path)):
        with open(descriptor, "w", closefd=False) as file:
            file.write(text)
        return path
    rank = next((os.environ[name] for name in _RANKS if os.environ.get(name, "").isdecimal()), None)
    if is_child or rank not in (None, "0"):
        path = _tagged(path, f"rank{rank}" if rank else f"pid{os.getpid()}")
    for candidate in itertools.chain([path], (_tagged(path, str(number)) for number in itertools.count(2))):
        with open(candidate, "a") as file:
            with contextlib.suppress(OSError):
                fcntl.flock(file, fcntl.LOCK_EX)
            status = os.fstat(file.fileno())
            if stat.S_ISREG(status.st_mode) and status.st_size:
                if since <= status.st_mtime:
                    continue
                file.truncate(0)
            file.write(text)
            break
    return candidate


def _tagged(path: Path, tag: str) -> Path:
    return path.with_name(f"{path.stem}.{tag}{path.suffix}")
