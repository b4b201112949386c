"""The `fvm` command that pip installs."""

import shutil
import subprocess
import sysconfig
from pathlib import Path

import pytest

import fvm


@pytest.fixture
def command():
    # The first folder is that of `pip install --target`.
    folders = [fvm.prefix.parent / "bin", sysconfig.get_path("scripts"), sysconfig.get_path("scripts", "posix_user")]
    return Path(shutil.which("fvm", path=":".join(map(str, folders))))


def test_the_command_is_the_binary_itself_and_not_a_script(command):
    assert command.read_bytes().startswith(b"\x7fELF")
    assert subprocess.check_output([command, "--version"], text=True) == f"fvm {fvm.__version__}\n"


def test_the_command_preloads_the_swap_of_its_own_package(command):
    maps = subprocess.check_output([command, "run", "cat", "/proc/self/maps"], text=True)
    assert str((fvm.prefix / "lib/libfvm_cudart.so").resolve()) in maps
