"""`fvm run --report python`, where some other extension module than PyTorch waits. Here that is ctypes."""

import json
import venv
from pathlib import Path

import pytest
from setups import python

import fvm

PROGRAM = f"""import sys; sys.path.append({str(Path(__file__).parent)!r})
import ctypes, driver, threading
device = driver.Driver()
for _ in range(20):
    device.cuda.cuCtxSynchronize()
    device.cuda.cuMemFree_v2(ctypes.c_void_p(device.make("cuMemAlloc_v2", ctypes.c_size_t(8))))
"""


@pytest.fixture
def report(tmp_path):
    def report(interpreter, program, **environment):
        (tmp_path / "main.py").write_text(program)
        words = "run", "--what-if", "--report-file", "out.json", interpreter, "main.py"
        run = python(*words, executable=fvm.prefix / "bin/fvm", cwd=tmp_path, **environment)
        assert run.returncode == 0, run.stderr
        rows = json.loads((tmp_path / "out.json").read_text())["lines"]
        return run.stderr, {(row["line"], row["kind"]): row["calls"] for row in rows if row["loop_share"]}

    return report


def test_its_lines_of_python_are_named(driver, site_python, report):
    said, rows = report(site_python, PROGRAM)
    assert rows == {(5, "sync"): 20, (6, "free"): 20}
    assert ("only in PyTorch programs" in said, "install the fvm package" in said) == (True, False)


def test_without_the_package_it_says_how_to_get_them(driver, report, tmp_path):
    venv.create(tmp_path / "bare", symlinks=True)
    said, rows = report(tmp_path / "bare/bin/python", PROGRAM, PYTHONPATH=None)
    assert (sorted(rows.values()), "install the fvm package" in said) == ([20, 20], True)


def test_a_module_of_the_programs_own_is_not_shadowed(driver, site_python, report, tmp_path):
    (tmp_path / "multiprocessing.py").write_text("is_mine = True")
    report(site_python, PROGRAM + "import multiprocessing; assert multiprocessing.is_mine")


@pytest.mark.parametrize("addition", ["total + new", "new * 1 + total"])
def test_a_lazy_sum_behind_a_backlog_is_one_wait(driver, site_python, report, tmp_path, addition):
    program = f"""{PROGRAM}import fakes, fvm, numpy
sys.modules["cupy"], total = fakes.MODULES["cupy"], 0
loss = fakes.Cupy(device, numpy.int32(0))
with device.gate(loss.stream, synchronize=False):
    for _ in range(20):
        device.store(loss.stream, loss.address, 1, after=0.005)
        new = fvm.lazy_item(loss)
        total = {addition}
assert total == 20
"""
    report(site_python, program)
    rows = json.loads((tmp_path / "out.json").read_text())["lines"]
    assert [row["calls"] for row in rows if row["source"] == "assert total == 20"] == [1]


def test_waits_in_cupy_and_cublas_have_their_lines(cupy, site_python, report):
    program = """import cupy, cupy.cublas, numpy
x, out = cupy.ones(1 << 20), numpy.zeros(())
for _ in range(50):
    (2 * x).sum().item()
    cupy.cublas.nrm2(x, out=out)
"""
    assert {line for line, _ in report(site_python, program)[1]} == {4, 5}


def test_waits_in_jax_have_their_lines(jax, site_python, report):
    program = """import jax
square, x = jax.jit(lambda x: (x @ x).sum()), jax.numpy.ones((1024, 1024))
for _ in range(50):
    float(square(x))
    square(x).block_until_ready()
    square(x)
"""
    rows = report(site_python, program)[1]
    assert (rows[4, "copy"] >= 50, rows[5, "sync"], 6 in dict(list(rows))) == (True, 50, False)
