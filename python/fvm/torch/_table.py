"""A report's rows, and how they look on a terminal."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

_MOST_ROWS = 10
_MOST_CHARACTERS = 80


@dataclass(frozen=True)
class Source:
    file: str
    line: int
    source: str


@dataclass(frozen=True)
class Line(Source):
    """The waits of one kind at one of the user's lines. docs/report.md describes the fields."""

    library: Source | None
    kind: str
    calls: int
    waited_seconds: float
    share: float
    gain: float | None
    remark: str
    advice: str


def format_rows(lines: Sequence[Line], *, with_gain: bool) -> list[str]:
    def figures(seconds: float, share: float, calls: int, gain: str) -> str:
        return f"{seconds:8.3f} {share:6.1%} {calls:7}" + f" {gain:>6}" * with_gain

    heading = f"{'seconds':>8} {'share':>6} {'calls':>7}" + f" {'gain':>6}" * with_gain + f"  {'kind':7}  "
    rows, indent = [heading + "line"], " " * len(heading)
    for line in lines[:_MOST_ROWS]:
        gain = "-" if line.gain is None else f"{line.gain:.1%}"
        rows.append(f"{figures(line.waited_seconds, line.share, line.calls, gain)}  {line.kind:7}  {_place(line)}")
        if line.library:
            rows.append(f"{indent}in {_place(line.library)}")
        rows.append(indent + line.advice + f" ({line.remark})" * bool(line.remark))
    if rest := lines[_MOST_ROWS:]:
        seconds, share = sum(line.waited_seconds for line in rest), sum(line.share for line in rest)
        rows.append(f"{figures(seconds, share, sum(line.calls for line in rest), '')}  in {len(rest)} more rows")
    return rows


def format_together(gain: float | None, remark: str) -> str:
    figure = "no figure" if gain is None else f"{gain:.1%}"
    return f"The gain if none of the loop's lines waited: {figure}" + f" ({remark})" * bool(remark) + "."


def valid_text(name: str) -> str:
    """A file's name, with an escape such as ``\\xe9`` for each byte that is not UTF-8."""
    return name.encode(errors="surrogateescape").decode(errors="backslashreplace")


def printable(text: str) -> str:
    """Names and source come from files, and must not steer the terminal."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in valid_text(text))


def _place(where: Source) -> str:
    file = where.file.rpartition("-packages/")[2]
    try:
        file = file.removeprefix(valid_text(os.path.join(os.getcwd(), "")))
    except OSError:  # The folder is gone.
        file = where.file
    cut = "..." * (len(where.source) > _MOST_CHARACTERS)
    return printable(f"{file}:{where.line}  {where.source[:_MOST_CHARACTERS]}{cut}".rstrip())
