"""snippets.py CC CXX: compiles every ```c and ```cpp block of README.md and docs/.

What a ```diff block leaves is compiled as both languages, if it calls the C interface.

A block with a `main` is a whole program. Any other is the body of a function that sees snippet_prelude.h, except
that its #include lines and the `static` functions that it starts with go before that function.
"""

import re
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent
BLOCK = re.compile(r"^( *)```(c|cpp|diff)\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)
FILE_SCOPE = re.compile(r"(?:(?: *(?:#include|//).*|static .*[;}]|static (?:.*\n)+?};?|)\n)*")
FLAGS = [
    "-fsyntax-only",
    "-Wall",
    "-Wextra",
    "-Wpedantic",
    "-Werror",
    "-Wno-unused",
    f"-I{ROOT / 'include'}",
    f"-I{HERE}",
]


def program(code: str, language: str, page: Path, line: int) -> str:
    start = f'#line {line} "{page}"\n'
    if re.search(r"\bmain\(", code):
        return start + code
    file_scope = FILE_SCOPE.match(code)
    assert file_scope
    before, body = code[: file_scope.end()], code[file_scope.end() :]
    opening, closing = ("fvm_status f(void) {", "return FVM_OK; }") if language == "c" else ("void f() {", "}")
    return f'#include "snippet_prelude.h"\n{start}{before}{opening}{body}{closing}\n'


def sources(kind: str, code: str) -> list[tuple[str, str]]:
    """The languages to compile a block as, each with its code."""
    if kind != "diff":
        return [(kind, code)]
    after = "".join("\n" if line[0] == "-" else line[1:] or "\n" for line in code.splitlines(keepends=True))
    return [("c", after), ("cpp", after)] if re.search(r"\bfvm_\w+\(", after) else []


def main() -> int:
    compilers = {"c": [sys.argv[1], "-xc", "-std=c99"], "cpp": [sys.argv[2], "-xc++", "-std=c++17"]}
    compiled = failed = 0
    for page in [*ROOT.glob("README.md"), *sorted(ROOT.glob("docs/*.md"))]:
        text = page.read_text()
        for block in BLOCK.finditer(text):
            line = text.count("\n", 0, block.start(3)) + 1
            for language, code in sources(block[2], block[3]):
                source = program(code, language, page, line)
                compiled += 1
                failed += subprocess.run([*compilers[language], *FLAGS, "-"], input=source, text=True).returncode != 0
    print(f"{failed} of {compiled} snippets failed to compile")
    return 1 if failed else 0 if compiled else 77


if __name__ == "__main__":
    sys.exit(main())
