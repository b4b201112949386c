"""What pip installed."""

import re
import subprocess
from importlib.metadata import version

import pytest
from setups import READS_BEHIND_WORK, python, with_fakes

import fvm


def test_a_c_program_builds_against_the_package(tmp_path):
    source = '#include <fvm.h>\n#include <stdio.h>\nint main(void) { printf("%d.%d.%d %s", FVM_VERSION_MAJOR,'
    source += " FVM_VERSION_MINOR, FVM_VERSION_PATCH, fvm_status_name(FVM_OK)); }"
    lib = fvm.prefix / "lib"
    flags = [f"-I{fvm.prefix / 'include'}", f"-L{lib}", "-lfvm", f"-Wl,-rpath,{lib}"]
    subprocess.run(["cc", "-xc", "-", "-o", tmp_path / "program", *flags], input=source, text=True, check=True)
    assert subprocess.check_output(tmp_path / "program", text=True) == f"{version('fvm')} FVM_OK"


@pytest.mark.parametrize(
    "name", ["lib/cmake/fvm/fvmConfig.cmake", "share/fvm/pytorch/adapter.hpp", "py.typed", "_native.pyi"]
)
def test_the_package_holds(name):
    assert (fvm.prefix / name).is_file()


def test_the_version_is_the_distributions():
    assert fvm.__version__ == version("fvm")


def test_the_counters_are_those_of_the_header(fake):
    struct = (fvm.prefix / "include/fvm.h").read_text().partition("struct fvm_counters {")[2].partition("}")[0]
    before = fvm.counters()
    assert list(before) == re.findall(r"uint64_t (\w+);", struct)
    fvm.item(fake(1.0))
    assert (
        fvm.counters()["reads_polled"] + fvm.counters()["reads_synced"]
        > before["reads_polled"] + before["reads_synced"]
    )


def test_importing_loads_no_framework_and_no_driver():
    code = "import fvm, sys; print({'torch', 'cupy', 'jax', 'numpy'} & set(sys.modules),"
    code += " 'libcuda' in open('/proc/self/maps').read())"
    assert python("-c", code).stdout == "set() False\n"


def test_preparing_takes_only_cuda_devices_that_exist():
    fvm.prepare("cpu")
    with pytest.raises(ValueError, match="'mps'"):
        fvm.prepare("mps")
    with pytest.raises(fvm.Error) as error:
        fvm.prepare(999)
    assert error.value.status == "FVM_ERR_NO_DEVICE"


@pytest.mark.usefixtures("driver")
def test_a_single_read_copies_unless_kernel_reads_were_asked_for():
    code = "import numpy; array = fakes.Cupy(driver, numpy.int32(0))\n"
    run = with_fakes(code + "address, read = array.address, lambda: fvm.item(array)" + READS_BEHIND_WORK)
    assert run.stdout == "False False True\n", run.stderr


@pytest.mark.usefixtures("driver")
@pytest.mark.parametrize(("setting", "status"), [("0.05", "FVM_ERR_TIMEOUT"), ("soon", "FVM_ERR_INVALID_ARGUMENT")])
def test_the_timeout_comes_from_the_environment(setting, status):
    code = """
array = fakes.Jax(driver, 1.0)
with driver.gate(array.stream):
    try:
        fvm.item(array)
    except fvm.Error as error:
        print(error.status)
"""
    assert with_fakes(code, FVM_TIMEOUT_SECONDS=setting).stdout == status + "\n"
