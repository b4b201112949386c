"""A C++ program that links fvm::torch."""

import shutil
import subprocess
from pathlib import Path

import pytest

import fvm


@pytest.mark.usefixtures("gpu")
def test_linking_the_target_installs_fvm(torch, tmp_path):
    if not (shutil.which("cmake") and shutil.which("nvcc")):
        pytest.skip("find_package(Torch) needs CMake and a CUDA toolkit")
    prefixes = f"-DCMAKE_PREFIX_PATH={fvm.prefix};{torch.utils.cmake_prefix_path}"
    subprocess.run(["cmake", "-S", Path(__file__).parent / "libtorch", "-B", tmp_path, prefixes], check=True)
    subprocess.run(["cmake", "--build", tmp_path, "--parallel", "2"], check=True)
    run = subprocess.run(tmp_path / "program", capture_output=True, text=True, check=False)
    assert (run.stdout, run.stderr, run.returncode) == ("45 in 1 read by fvm\n", "", 0)
