"""`python -m fvm.torch`, FVM_TORCH and %load_ext: when fvm is installed, and that a program sees nothing else."""

import shutil

import pytest
from jobs import LAUNCHER, Jobs

import fvm

# It prints what a program can know about how it was started, and then fails.
PROGRAM = """
import sys
early = sorted(set(sys.modules) - {"_fvm_hooks", "_fvm_startup", "warnings", "os", "os.path", "posixpath",
                                   "genericpath", "stat", "_stat", "_collections_abc", "errno"})
import atexit, os, pickle, traceback
os.environ["OMP_NUM_THREADS"] = "3"
import torch

class Own: pass
atexit.register(lambda: print(pickle.loads(pickle.dumps(Own())).__class__))

environment = {name: value for name, value in os.environ.items() if name != "FVM_TORCH"}
print(early, torch.threads, type(torch.__loader__), type(torch.__spec__.loader), len(sys.meta_path), environment)
print(sys.argv, sys.orig_argv, sys.path, sys.flags, sys.warnoptions, sys._xoptions, sys.stdout.write_through)
print(__name__, __package__, __spec__ and __spec__.name, sorted(globals()), traceback.format_stack())
os.chdir("/")
if os.path.isabs(globals().get("__file__", "")):
    print(len(open(__file__).read()))
raise ValueError("the program's own")
"""

IS_INSTALLED = "import torch, fvm; print(fvm.torch.installed())"


@pytest.fixture(scope="module", params=["in site-packages", "on PYTHONPATH"])
def jobs(request, tmp_path_factory, site_python):
    jobs = Jobs(tmp_path_factory.mktemp("jobs"), site_python if request.param == "in site-packages" else None)
    for name in ("job/train.py", "job/__main__.py"):
        jobs.write(name, PROGRAM)
    assert jobs.launch("--build").returncode == 0
    return jobs


@pytest.fixture(scope="module")
def site_jobs(tmp_path_factory, site_python):
    jobs = Jobs(tmp_path_factory.mktemp("jobs"), site_python)
    assert jobs.launch("--build").returncode == 0
    return jobs


def assert_same_but_installed(launched, plain):
    assert "the program's own" in plain.stderr
    assert launched.stdout.split(", ") == f"installed\n{plain.stdout}".split(", ")
    assert launched.stderr == plain.stderr
    assert launched.returncode == plain.returncode


@pytest.mark.parametrize(
    "arguments",
    [
        ["job/train.py", "-m", "--build", "-I"],
        ["job"],
        ["-m", "job.train", "-E"],
        ["-c", PROGRAM, "-S"],
        ["-", "1"],
        [],
        ["-uO", "-X", "dev", "-W", "error::ImportWarning", "-Wignore::DeprecationWarning", "--", "job/train.py"],
        ["-S", "job/train.py"],
    ],
    ids=["script", "folder", "module", "code", "dash", "standard input", "flags", "no site"],
)
def test_a_program_gets_what_python_gives_it(jobs, arguments):
    assert_same_but_installed(jobs.launch(*arguments, stdin=PROGRAM), jobs.python(*arguments, stdin=PROGRAM))


@pytest.mark.parametrize("words", [["-u", *LAUNCHER], ["-um", "fvm.torch"], ["-umfvm.torch"]], ids=" ".join)
def test_flags_before_the_launcher_hold(jobs, words):
    assert_same_but_installed(jobs.python(*words, "job/train.py"), jobs.python("-u", "job/train.py"))


def test_the_c_locale_holds(jobs):
    bare = {"LANG": None, "LC_ALL": None, "LC_CTYPE": None}
    assert_same_but_installed(jobs.launch("job/train.py", **bare), jobs.python("job/train.py", **bare))


@pytest.mark.parametrize("arguments", [["absent.py"], ["-c", "raise SystemExit(3)"], ["-c", "print("]], ids=" ".join)
def test_a_program_that_never_imports_pytorch_ends_as_under_python(jobs, arguments):
    launched, plain = jobs.launch(*arguments), jobs.python(*arguments)
    assert (launched.stdout, launched.stderr, launched.returncode) == ("", plain.stderr, plain.returncode)


def test_it_works_from_a_folder_that_holds_the_package(tmp_path):
    jobs = Jobs(tmp_path)
    shutil.copytree(fvm.prefix, tmp_path / "fvm")
    for module in fvm.prefix.parent.glob("_fvm_*.py"):
        shutil.copy(module, tmp_path)
    jobs.write("job/train.py", "import torch")
    assert jobs.launch("job/train.py", PYTHONPATH=tmp_path / "library").stdout == "installed\n"


def test_isolated_mode_installs_or_says_that_it_cannot(site_jobs):
    code = "import sys; sys.path.insert(0, 'library'); import torch; print('ran')"
    assert site_jobs.launch("-Ic", code).stdout == "installed\nran\n"
    run = site_jobs.launch("-S", "-Ic", code)
    assert (run.stdout, run.stderr.count("fvm: warning")) == ("ran\n", 1)


def test_looking_for_pytorch_does_not_install_or_disarm(jobs):
    code = "import importlib.util as u, fvm; print(u.find_spec('torch').name, fvm.torch.installed());" + IS_INSTALLED
    assert jobs.launch("-c", code).stdout == "torch False\ninstalled\nTrue\n"


def test_uninstalling_disarms_an_installation_that_is_still_to_come(jobs):
    assert jobs.launch("-c", "import fvm; fvm.torch.uninstall();" + IS_INSTALLED).stdout == "False\n"


def test_installing_by_hand_under_the_launcher_installs_once(jobs):
    assert jobs.launch("-c", "import fvm; fvm.torch.install();" + IS_INSTALLED).stdout == "installed\nTrue\n"


def test_ipythons_extension_installs_before_or_after_the_import(jobs):
    load, unload = (f"import fvm; fvm.torch.{name}_ipython_extension(None);" for name in ("load", "unload"))
    assert jobs.python("-c", load + IS_INSTALLED).stdout == "installed\nTrue\n"
    assert jobs.python("-c", "import torch;" + load + IS_INSTALLED).stdout == "installed\nTrue\n"
    assert jobs.python("-c", "import torch;" + load + unload + IS_INSTALLED).stdout == "installed\nFalse\n"


def test_the_variable_does_what_the_launcher_does(site_jobs):
    assert_same_but_installed(site_jobs.python("-c", PROGRAM, FVM_TORCH="1"), site_jobs.python("-c", PROGRAM))


@pytest.mark.parametrize(("setting", "installed"), [(" True ", True), ("0", False), ("off", False), ("maybe", False)])
def test_the_variable_is_understood_as_people_type_it(site_jobs, setting, installed):
    run = site_jobs.python("-c", IS_INSTALLED, FVM_TORCH=setting)
    assert run.stdout.endswith(f"{installed}\n")
    assert run.stderr.count("FVM_TORCH is 'maybe'") == (setting == "maybe")


@pytest.mark.parametrize("setting", [None, ""])
def test_without_the_variable_nothing_is_imported(site_jobs, setting):
    code = "import sys; print([name for name in sys.modules if 'fvm' in name])"
    assert site_jobs.python("-c", code, FVM_TORCH=setting).stdout == "[]\n"


def test_the_start_file_does_what_the_pth_file_does(site_jobs):
    """From 3.15 on, Python calls the entry point that it names, and skips the .pth file's import."""
    entry = (fvm.prefix.parent / "fvm_torch.start").read_text().strip()
    code = f"import pkgutil; pkgutil.resolve_name({entry!r})();" + IS_INSTALLED
    path = f"{site_jobs.folder / 'library'}:{fvm.prefix.parent}"
    runs = [site_jobs.python("-Sc", code, FVM_TORCH=setting, PYTHONPATH=path) for setting in ("1", None)]
    assert [(run.stdout, run.stderr) for run in runs] == [("installed\nTrue\n", ""), ("False\n", "")]


@pytest.mark.parametrize("setting", ["0", " Off", "no", "FALSE", "maybe"])
def test_fvm_swap_turns_every_way_in_off(site_jobs, setting):
    code = "import fvm; fvm.torch.load_ipython_extension(None); fvm.torch.install();" + IS_INSTALLED
    run = site_jobs.launch("-c", code, FVM_SWAP=setting)
    assert (run.stdout, len(run.stderr.splitlines())) == ("False\n", setting == "maybe")


@pytest.mark.parametrize("setting", ["1", "on", ""])
def test_fvm_swap_leaves_fvm_on_if_it_is_on_or_empty(site_jobs, setting):
    run = site_jobs.launch("-c", IS_INSTALLED, FVM_SWAP=setting)
    assert (run.stdout, run.stderr) == ("installed\nTrue\n", "")


def test_spawned_workers_and_restarted_ranks_are_installed(site_jobs):
    program = """
import multiprocessing, os, subprocess, sys
import torch
if __name__ == "__main__" and "RANK" not in os.environ:
    subprocess.run([sys.executable, *sys.argv], env=os.environ | {"RANK": "1"})
    worker = multiprocessing.get_context("spawn").Process()
    worker.start()
    worker.join()
"""
    site_jobs.write("ranks.py", program)
    assert site_jobs.launch("ranks.py").stdout == "installed\n" * 3


def test_the_launcher_has_help_of_its_own(site_jobs):
    assert "--build" in site_jobs.launch("--help").stdout
