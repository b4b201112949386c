"""One wheel serves CPython 3.10 and later, whichever of them it was built with."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
from setups import python

import fvm

CALLS = """
import sys, fvm
from fvm import _native

def references():
    for _ in range(200):
        fvm.items([1]), fvm.items([[1]]), fvm.items({}), fvm.item_async(True).done()
        _native.stop_experiment(), _native.stop_observing()
    return [sys.getrefcount(each) for each in (None, True, False)]

references()
print(max(abs(first - second) for first, second in zip(references(), references())) < 100)
"""


def interpreter(*minors):
    """The path and the headers of one of these versions, from the PATH or from pyenv."""
    pyenv = Path(os.environ.get("PYENV_ROOT", "~/.pyenv")).expanduser()
    for name in (f"python3.{minor}" for minor in minors):
        for path in filter(None, [*pyenv.glob(f"versions/*/bin/{name}"), shutil.which(name)]):
            headers = python("-c", "import sysconfig; print(sysconfig.get_path('include'))", executable=path).stdout
            if headers and Path(headers.strip(), "Python.h").exists():
                return path, headers.strip()
    return pytest.skip(f"needs Python 3.{minors[0]} or one like it, with its headers")


def test_a_module_built_where_none_is_immortal_runs_where_it_is_not(tmp_path):
    (_, headers), (old, _) = interpreter(12, 13), interpreter(10, 11)
    for entry in [*fvm.prefix.glob("*.py"), fvm.prefix / "torch", *fvm.prefix.parent.glob("_fvm_*.py")]:
        link = tmp_path / entry.relative_to(fvm.prefix.parent)
        link.parent.mkdir(exist_ok=True)
        link.symlink_to(entry)
    sources, lib = (Path(__file__).parents[1] / "native").rglob("*.c"), fvm.prefix / "lib"
    flags = ["-shared", "-fPIC", "-DPy_LIMITED_API=0x030A0000", f"-I{headers}", f"-I{fvm.prefix / 'include'}"]
    flags += [f"-L{lib}", "-lfvm", f"-Wl,-rpath,{lib}", "-o", tmp_path / "fvm/_native.abi3.so"]
    subprocess.run(["cc", *sources, *flags], check=True)
    run = python("-B", "-c", CALLS, executable=old, PYTHONPATH=tmp_path)
    assert (run.stdout, run.returncode) == ("True\n", 0), run.stderr
