"""Compiling and caching the PyTorch adapter, and that no trouble with it stops a job."""

import shutil
from pathlib import Path

import pytest
from jobs import ADAPTER, Jobs

import fvm

PROGRAM = "import torch, fvm; print(fvm.torch.installed())"
INSTALLED = "installed\nTrue\n"
# Without HOME, Python asks the password database, which in a container may not know the user.
NO_USER = "import pwd; pwd.getpwuid = {}.__getitem__;"
NO_LOCKS = "import fcntl, os; fcntl.flock = lambda *_: os.close(-1);"


@pytest.fixture
def jobs(tmp_path):
    return Jobs(tmp_path)


def test_it_compiles_once_for_each_pytorch_and_says_so(jobs):
    assert "compiling the adapter for PyTorch 2.11.0" in jobs.launch("-c", PROGRAM).stderr
    run = jobs.launch("-c", PROGRAM, CXX="false")
    assert (run.stdout, run.stderr) == (INSTALLED, "")
    jobs.set_torch("2.4.0a0+git1")
    assert "compiling the adapter for PyTorch 2.4.0" in jobs.launch("-c", PROGRAM).stderr


def test_build_only_compiles_and_serves_a_later_run_with_no_compiler(jobs):
    run = jobs.launch("--build")
    assert (run.stdout, run.returncode) == (f"{next(jobs.folder.glob('cache/fvm/*.so'))}\n", 0)
    assert jobs.launch("-c", PROGRAM, CXX="absent-compiler").stdout == INSTALLED
    assert "runs no program" in jobs.launch("--build", "train.py").stderr


@pytest.mark.parametrize(
    ("compiler", "torch", "message"),
    [
        ("absent-compiler", ("2.11.0", "13.0", "libcudart.so.13"), "could not run absent-compiler"),
        ("cc", ("2.3.1",), "2.4 or later"),
        ("cc", ("unknown",), "2.4 or later"),
        ("cc", ("2.11.0+cpu", None), "built for CUDA"),
    ],
)
def test_when_it_cannot_install_a_job_warns_once_and_runs_while_install_and_build_fail(jobs, compiler, torch, message):
    jobs.set_torch(*torch)
    job = jobs.launch("-Werror", "-c", PROGRAM, CXX=compiler)
    assert (job.stdout, job.returncode, job.stderr.count("fvm: warning")) == ("False\n", 0, 1)
    install = jobs.python("-c", "import fvm; fvm.torch.install()", CXX=compiler)
    assert "RuntimeError" in install.stderr
    build = jobs.launch("--build", CXX=compiler)
    assert (build.stdout, build.returncode) == ("", 1)
    assert all(message in run.stderr for run in (job, install, build))


@pytest.mark.parametrize(
    ("compiler", "message"),
    [("absent-compiler", "could not run absent-compiler"), ("sh -c 'echo $((6 * 7)) errors; false'", "42 errors")],
)
def test_without_an_adapter_fvm_warns_once_and_is_installed_while_build_fails(jobs, compiler, message):
    job = jobs.launch("-Werror", "-c", PROGRAM + "; fvm.torch.install()", CXX=compiler)
    assert (job.stdout, job.returncode, job.stderr.count("fvm: warning")) == ("True\n", 0, 1)
    install = jobs.python(
        "-Walways", "-c", "import fvm; fvm.torch.install(); fvm.torch.install();" + PROGRAM, CXX=compiler
    )
    assert (install.stdout, install.stderr.count("RuntimeWarning"), install.stderr.count("compiling")) == (
        "True\n",
        1,
        1,
    )
    build = jobs.launch("--build", CXX=compiler)
    assert (build.stdout, build.returncode) == ("", 1)
    assert all(message in run.stderr for run in (job, install, build))


def test_a_pytorch_that_cannot_be_redirected_gets_the_adapter_and_a_warning(jobs):
    jobs.set_torch("2.11.0", library="libcudart.so.13")
    run = jobs.launch("-c", PROGRAM)
    assert (run.stdout, run.stderr.count("fvm: warning: PyTorch runs under the adapter alone")) == (INSTALLED, 1)


def test_a_job_with_no_standard_error_runs(jobs):
    assert jobs.launch("-c", "import sys; sys.stderr = None;" + PROGRAM, CXX="absent-compiler").stdout == "True\n"


def test_without_a_home_it_builds_in_a_temporary_folder_and_leaves_nothing(jobs):
    before = set(jobs.folder.rglob("*"))
    run = jobs.launch("-c", NO_USER + PROGRAM, XDG_CACHE_HOME=None, HOME=None, TMPDIR=jobs.folder)
    assert run.stdout == INSTALLED
    assert set(jobs.folder.rglob("*")) == before


def test_with_a_cache_that_cannot_be_written_a_job_is_installed_but_build_fails(jobs):
    jobs.write("cache", "a file, since permissions do not stop root")
    assert jobs.launch("-c", PROGRAM).stdout == INSTALLED
    assert jobs.launch("--build").returncode == 1


def test_without_file_locks_it_builds(jobs):
    assert jobs.launch("-c", NO_LOCKS + PROGRAM).stdout == INSTALLED


@pytest.mark.parametrize("arguments", [("-c", PROGRAM), ("--build",)], ids=["a job", "build"])
@pytest.mark.parametrize(
    "spoil",
    [lambda _: b"", lambda data: data[:5000], lambda data: data[:4096] + bytes(4096) + data[8192:]],
    ids=["empty", "cut short", "with a hole"],
)
def test_a_corrupt_cached_adapter_is_replaced(jobs, spoil, arguments):
    cached = Path(jobs.launch("--build").stdout.strip())
    cached.write_bytes(spoil(cached.read_bytes()))
    assert jobs.launch(*arguments).returncode == 0
    run = jobs.launch("-c", PROGRAM, CXX="false")
    assert (run.stdout, run.stderr) == (INSTALLED, "")


def test_a_cached_adapter_that_is_whole_but_does_not_load_here_is_replaced(jobs):
    jobs.write("tools/adapter.c", ADAPTER + "extern int of_another_machine; int *needed = &of_another_machine;")
    assert jobs.launch("--build").returncode == 0
    jobs.write("tools/adapter.c", ADAPTER)
    assert jobs.launch("-c", PROGRAM).stdout == INSTALLED
    run = jobs.launch("-c", PROGRAM, CXX="false")
    assert (run.stdout, run.stderr) == (INSTALLED, "")


@pytest.mark.parametrize("linked", [False, True], ids=["libraries in the prefix alone", "and linked from the package"])
def test_it_finds_headers_that_are_in_the_prefix_as_conda_forges_are(jobs, linked):
    package = jobs.folder / "conda/lib/python3/site-packages/torch"
    shutil.move(jobs.folder / "library/torch", package)
    shutil.move(package / "include", jobs.folder / "conda")
    shutil.move(package / "lib/libc10.so", jobs.folder / "conda/lib")
    if linked:
        (package / "lib/libc10.so").symlink_to(jobs.folder / "conda/lib/libc10.so")
    jobs.write("tools/adapter.c", "#include <ATen/ATen.h>" + ADAPTER)
    run = jobs.launch("-c", PROGRAM, PYTHONPATH=f"{package.parent}:{fvm.prefix.parent}")
    assert run.stdout == INSTALLED, run.stderr


def test_missing_headers_are_named_and_the_compiler_is_not_blamed(jobs):
    shutil.rmtree(jobs.folder / "library/torch/include")
    run = jobs.launch("--build")
    assert f"PyTorch's C++ headers, which are not in {jobs.folder}/library/torch/include" in run.stderr
    assert "compiler" not in run.stderr
