"""--report and report(), with a PyTorch that can only wait. python/tests/pytorch has them with the real one."""

import json
import os
import signal
import subprocess
import sys

import pytest
from jobs import Jobs
from setups import python

import fvm
from fvm._report import _calls

IMPORTS = "import fvm, os, sys, torch; wait = torch.library.synchronize\n"
TRAIN = f"""{IMPORTS}\
for _ in range(5):
    wait(0)
    wait(20_000); torch.library.wait_for(1)
    torch.wait_inside(100)
"""
# A shell's background job starts with SIGINT ignored.
CTRL_C = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler); signal.raise_signal(signal.SIGINT)"


@pytest.fixture(scope="module")
def module_jobs(tmp_path_factory, site_python):
    jobs = Jobs(tmp_path_factory.mktemp("jobs"), site_python)
    assert jobs.launch("--build").returncode == 0
    return jobs


@pytest.fixture
def jobs(module_jobs):
    for file in module_jobs.folder.glob("*.json"):
        file.unlink()
    module_jobs.write("train.py", TRAIN)
    return module_jobs


def reports(jobs):
    """The (line, calls) in each file."""
    files = {file.name: json.loads(file.read_text()) for file in jobs.folder.glob("*.json")}
    return {name: sorted((row["line"], row["calls"]) for row in content["lines"]) for name, content in files.items()}


def report_of(jobs, program, **options):
    jobs.write("train.py", program)
    run = jobs.launch("--report-file", "out.json", "train.py", **options)
    assert "warning" not in run.stderr
    return run, json.loads((jobs.folder / "out.json").read_text())


def test_each_line_has_its_calls_time_and_source(jobs):
    run, content = report_of(jobs, TRAIN)
    longest, inside, _ = rows = sorted(content["lines"], key=lambda row: [4, 5, 3].index(row["line"]))
    assert (content["version"], content["lines"][0], run.stdout) == (1, longest, "installed\n")
    assert [(row["kind"], row["calls"], row["gain"]) for row in rows] == [("sync", n, None) for n in (10, 5, 5)]
    assert longest["file"] == str(jobs.folder / "train.py")
    assert longest["waited_seconds"] >= 0.1
    assert 0 < longest["share"] <= 1
    assert (longest["library"], inside["library"]["file"]) == (None, str(jobs.folder / "library/torch/__init__.py"))
    assert f"     10       0  sync  train.py:4  {TRAIN.splitlines()[3].strip()}\n" in run.stderr
    assert "in library/torch/__init__.py:7  def wait_inside" in run.stderr
    assert all(row["advice"] in run.stderr for row in rows)


def test_without_the_option_there_is_no_report(jobs):
    assert jobs.launch("train.py", "--report").stderr == ""


@pytest.mark.parametrize(
    ("end", "code"),
    [("1 / 0", 1), ("sys.exit(3)", 3), (CTRL_C + "; wait(10_000)", -signal.SIGINT), ("os.chdir('/')", 0)],
)
def test_it_comes_however_the_program_ends(jobs, end, code):
    run, content = report_of(jobs, TRAIN + end)
    assert (run.returncode, content["lines"][0]["line"], "train.py:4" in run.stderr) == (code, 4, True)


@pytest.mark.parametrize("program", ["pass", "import torch"])
def test_a_program_with_no_waits_is_told_so(jobs, program):
    run, content = report_of(jobs, program)
    assert (content["lines"], "did not wait" in run.stderr) == ([], True)


def test_it_works_with_no_compiler_off_site_packages_and_after_installing_by_hand(tmp_path):
    run = Jobs(tmp_path).launch("--report", "-Wignore", "-c", "import fvm; fvm.torch.install()\n" + TRAIN, CXX="false")
    assert "     10       0  sync  <string>:5" in run.stderr


def test_source_text_stays_text(jobs):
    source = 'wait(0)  # \x1b[2J "é" \\n {0} %s \u202e'
    run, content = report_of(jobs, IMPORTS + source, PYTHONUTF8="1")
    assert content["lines"][0]["source"] == source
    assert 'wait(0)  # \\x1b[2J "é" \\n {0} %s \\u202e' in run.stderr


def test_the_table_is_short_and_the_file_has_all(jobs):
    run, content = report_of(jobs, IMPORTS + "wait(0)\n" * 50)
    assert (len(content["lines"]), run.stderr.count("wait(0)"), "in 40 more rows" in run.stderr) == (50, 10, True)


@pytest.mark.parametrize(
    "name",
    ["absent/out.json", "absent/", "link.json", "library", "train.py/out.json", "train.py", "", "--report", "x" * 300],
)
def test_a_path_that_cannot_be_written_is_refused_before_the_program_starts(jobs, name):
    (jobs.folder / "link.json").symlink_to("absent/out.json")
    run = jobs.launch("--report-file", name, "train.py")
    assert (run.stdout, run.returncode, run.stderr[:18]) == ("", 1, "fvm: --report-file")
    assert (jobs.folder / "train.py").read_text() == TRAIN


def test_an_earlier_runs_file_is_replaced_only_at_the_end(jobs):
    jobs.write("out.json", "earlier" * 10_000)
    assert jobs.launch("--report-file=out.json", "-c", "import os; os._exit(0)").returncode == 0
    assert (jobs.folder / "out.json").read_text() == "earlier" * 10_000
    jobs.launch("--report-file=out.json", "train.py")
    assert reports(jobs) == {"out.json": [(3, 5), (4, 10), (5, 5)]}


def test_standard_output_as_the_file_keeps_the_log_that_it_goes_to(jobs):
    jobs.write("job.log", "earlier\n")
    jobs.launch("--report-file=/dev/stdout", "-c", "import os; os.dup2(os.open('job.log', os.O_RDWR | os.O_APPEND), 1)")
    earlier, _, report = (jobs.folder / "job.log").read_text().partition("\n")
    assert (earlier, json.loads(report)["version"]) == ("earlier", 1)


def test_ranks_that_are_launched_one_by_one_have_a_file_each(jobs):
    for rank in range(3):
        jobs.launch("--report-file", "out.json", "-c", IMPORTS + f"for _ in range({rank + 1}): wait(0)", RANK=str(rank))
    assert reports(jobs) == {"out.json": [(2, 1)], "out.rank1.json": [(2, 2)], "out.rank2.json": [(2, 3)]}


def test_children_never_overwrite_each_other_and_those_with_no_waits_are_silent(jobs):
    program = f"""{IMPORTS}import multiprocessing, subprocess
if __name__ == "__main__":
    wait(0)
    for code in ["wait(0)", "wait(0); wait(0)", "pass"]:
        subprocess.run([sys.executable, "-c", {IMPORTS!r} + code], env=os.environ | {{"RANK": "1"}})
    for method in ["spawn", "fork"]:
        worker = multiprocessing.get_context(method).Process()
        worker.start(), worker.join()
    os.wait() if os.fork() else sys.exit()
"""
    run, _ = report_of(jobs, program)
    assert reports(jobs) == {"out.json": [(4, 1)], "out.rank1.json": [(2, 1)], "out.rank1.2.json": [(2, 2)]}
    assert run.stderr.count("fvm: waits of") == 3


@pytest.mark.parametrize("option", ["--report", "--what-if"])
def test_a_child_that_imports_pytorch_and_never_uses_the_gpu_is_silent(jobs, option):
    program = f"""{IMPORTS}import multiprocessing, subprocess
if __name__ == "__main__":
    os.environ["LATE_CUDA"] = "1"
    subprocess.run([sys.executable, "-c", "import torch"])
    worker = multiprocessing.get_context("spawn").Process()
    worker.start(), worker.join()
"""
    jobs.write("train.py", program)
    jobs.write("library/torch/utils/data/_utils/worker.py", "def _worker_loop(): pass")
    line, *notes = jobs.launch(option, "train.py").stderr.splitlines()
    assert line.endswith("did not wait for a GPU")
    assert [note.split()[:2] for note in notes] == [["It", "never"], ["Each", "child"], ["`with", "Pool()`"]]


def test_a_library_that_starts_cuda_is_loaded_only_once_the_program_has_started_it(jobs):
    linalg = jobs.folder / "library/torch/lib/libtorch_cuda_linalg.so"
    source = "int cudaStreamSynchronize(int); void solve(void) { cudaStreamSynchronize(0); }"
    flags = ["-shared", "-fPIC", f"-Wl,-soname,{linalg.name}", "-o", linalg, linalg.with_name("libcudart.so.13")]
    subprocess.run(["cc", "-xc", "-", "-xnone", *flags], input=source, text=True, check=True)
    program = f"""{IMPORTS}import ctypes
print("linalg" in open("/proc/self/maps").read())
torch.cuda.init()
ctypes.PyDLL({str(linalg)!r}).solve()
"""
    run, content = report_of(jobs, program, LATE_CUDA="1")
    linalg.unlink()
    assert (run.stdout, [row["line"] for row in content["lines"]]) == ("installed\nFalse\n", [5])


def test_code_whose_module_has_no_name_can_import(jobs):
    jobs.write("train.py", """exec("import decimal; print('imported')", {"__name__": None})""")
    assert jobs.launch("--report", "train.py").stdout == "imported\n"


def test_a_name_that_is_not_utf_8_becomes_valid_text(jobs):
    name = os.fsdecode(b"caf\xe9.py")
    jobs.write(name, TRAIN)
    run = jobs.launch("--report-file", "out.json", name, PYTHONUTF8="1")
    row = json.loads((jobs.folder / "out.json").read_text())["lines"][0]
    assert (row["file"], row["source"]) == (f"{jobs.folder}/caf\\xe9.py", TRAIN.splitlines()[3].strip())
    assert "  caf\\xe9.py:4  " in run.stderr
    assert "\\udc" not in run.stderr


@pytest.mark.parametrize("at_start", ["", "import crash_reporter"])  # Ubuntu's Python imports one as it starts.
def test_the_line_that_ran_is_quoted_though_its_file_was_edited_since(jobs, at_start):
    jobs.write("library/sitecustomize.py", at_start)
    jobs.write("library/crash_reporter.py", "")
    for name in ("early", "late"):
        jobs.write(f"{name}.py", f"def step(wait):\n    wait(0)  # {name}")
    program = f"""import early
{IMPORTS}import late, pathlib
for name in ("early.py", "late.py", "train.py"):
    pathlib.Path(name).write_text("edited\\n" * 9)
early.step(wait), late.step(wait)
wait(0)  # main
"""
    sources = sorted(row["source"] for row in report_of(jobs, program)[1]["lines"])
    assert sources == ["wait(0)  # early", "wait(0)  # late", "wait(0)  # main"]


@pytest.mark.parametrize(
    "change", ["sys.stderr.close()", "sys.stderr = None", "sys.stderr = open(os.devnull, 'w')", "del sys.stderr"]
)
def test_the_table_goes_to_the_processs_standard_error_whatever_became_of_pythons(jobs, change):
    assert "train.py:4" in report_of(jobs, TRAIN + change)[0].stderr


def test_a_blocks_table_goes_to_pythons_standard_error_unless_that_is_closed(jobs):
    program = f"""{IMPORTS}sys.stderr = sys.stdout
with fvm.torch.report(): wait(0)
sys.stderr = open(os.devnull, "w")
with fvm.torch.report(): wait(0), sys.stderr.close()
"""
    run = jobs.python("-c", program)
    assert ("<string>:3" in run.stdout, "<string>:3" in run.stderr, "<string>:5" in run.stderr) == (True, False, True)


@pytest.mark.parametrize(
    "words",
    [["--report=out.json"], ["--report-file=~/out.json"], ["--report_file", "out.json"], ["--Report-File=out.json"]],
    ids=" ".join,
)
def test_options_are_understood_as_people_type_them(jobs, words):
    jobs.launch(*words, "train.py", HOME=jobs.folder)
    assert list(reports(jobs)) == ["out.json"]


@pytest.mark.parametrize("option", ["--whatif", "--what_if"])
def test_what_if_is_understood_as_people_type_it(jobs, option):
    assert jobs.launch(option, "-c", "import os; print(os.environ['FVM_REPORT_JOB'].split()[2])").stdout == "1\n"


@pytest.mark.parametrize(
    ("words", "advice"),
    [
        (["--report", "out.json"], "--report-file out.json"),
        (["--what-if", "out.json"], "--report-file out.json"),
        (["--what-if=yes"], "type --what-if"),
        (["--report=1"], "type --report"),
        (["--report-for", "soon"], "a number of seconds"),
        (["--report-for=0"], "a number of seconds"),
        (["--reprot"], "Did you mean --report?"),
        (["--epochs", "3"], "after the program's name"),
        (["--lazy-syncs"], "an option of `fvm run`"),
    ],
    ids=str,
)
def test_any_other_mistyped_option_gets_one_line_that_says_what_to_type(jobs, words, advice):
    run = jobs.launch(*words, "train.py")
    (line,) = run.stderr.splitlines()
    assert (run.stdout, run.returncode, advice in line) == ("", 1, True), line


@pytest.mark.parametrize("fvm_torch", ["1", None])
@pytest.mark.parametrize(("setting", "prints"), [("1", True), (" Yes", True), ("off", False), ("out.json", False)])
def test_the_launchers_variable_is_a_switch_when_it_is_set_by_hand(jobs, fvm_torch, setting, prints):
    run = jobs.python("train.py", FVM_TORCH=fvm_torch, FVM_TORCH_REPORT=setting)
    assert (run.returncode, "Traceback" in run.stderr, "train.py:4" in run.stderr) == (0, False, prints)
    assert ("FVM_TORCH_REPORT is 'out.json': use 1 or 0" in run.stderr) == (setting == "out.json")


def test_blocks_nest_and_leave_pytorch_as_it_was(jobs):
    program = """
wait(0)
with fvm.torch.report(file="out.json") as outer:
    wait(0)
    try:
        with fvm.torch.report() as inner:
            wait(0), 1 / 0
    except ZeroDivisionError:
        wait(0)
wait(0)
print([sorted(line.line for line in each.lines) for each in (outer, inner)], fvm.torch.installed(), str(inner)[:19])
"""
    run = jobs.python("-c", IMPORTS + program)
    assert run.stdout == "installed\n[[5, 8, 10], [8]] False waits of this block\n"
    assert (run.stderr.count("fvm: waits of this block"), reports(jobs)) == (2, {"out.json": [(5, 1), (8, 1), (10, 1)]})
    run, _ = report_of(jobs, IMPORTS + program)
    assert run.stdout == "installed\n[[5, 8, 10], [8]] True waits of this block\n"
    assert sorted(line for line, _ in reports(jobs)["out.2.json"]) == [3, 5, 8, 10, 11]


def test_a_wait_from_an_earlier_block_is_not_counted(jobs):
    """The first block ends in an op that has made one wait and is in another. The second begins in a later wait."""
    program = f"""{IMPORTS}import time
from ctypes import CFUNCTYPE, c_bool, c_int32, c_void_p
from fvm._report._watch import Watch
with fvm.torch.report():
    hear = CFUNCTYPE(None, c_int32, c_void_p, c_bool)(Watch._hear_adapter)
    hear(0, 0, False), time.sleep(0.2), hear(0, 0, True), hear(0, 0, False)
time.sleep(0.2)
with fvm.torch.report() as second:
    hear(0, 0, True), wait(0)
print(sum(line.share for line in second.lines) <= 1)
"""
    assert jobs.python("-c", program).stdout == "installed\ninstalled\nTrue\n"


def test_each_threads_waits_go_to_its_own_line(jobs):
    program = f"""{IMPORTS}from concurrent.futures import ThreadPoolExecutor
first = lambda _: wait(10)
second = lambda _: wait(10)
with ThreadPoolExecutor(4) as pool:
    pool.map(lambda n: (first, second, second)[n % 3](n), range(3000))
"""
    report_of(jobs, program)
    assert reports(jobs) == {"out.json": [(3, 1000), (4, 2000)]}


def test_a_wait_does_not_take_the_gil(jobs):
    """The main thread holds it until the wait is over, as it might while it waits for a lock of PyTorch's."""
    program = f"""{IMPORTS}import ctypes, faulthandler, threading
faulthandler.dump_traceback_later(20, exit=True)
stage = ctypes.c_int()
threading.Thread(target=lambda: torch.library.wait_in_stages(ctypes.byref(stage))).start()
while not stage.value: pass
torch.library.let_it_wait(ctypes.byref(stage))
"""
    assert [row["line"] for row in report_of(jobs, program)[1]["lines"]] == [5]


def test_memory_grows_with_the_lines_and_not_with_the_calls(jobs):
    program = f"""{IMPORTS}import tracemalloc
tracemalloc.start()
def peak(calls):
    for _ in range(calls):
        wait(0), eval("wait(0)")
    return tracemalloc.get_traced_memory()[1]
print(peak(10_000) * 1.1 > peak(40_000))
"""
    run, content = report_of(jobs, program)
    assert (run.stdout, [row["calls"] for row in content["lines"]]) == ("installed\nTrue\n", [50_000] * 2)


LOOP = f"""{IMPORTS}import time
wait(100_000)
time.sleep(1)
for _ in range(20):
    wait(5_000)
"""


def test_the_verdict_comes_first_and_shares_are_the_loops(jobs):
    run, content = report_of(jobs, LOOP)
    once, repeated = sorted(content["lines"], key=lambda row: row["line"])
    assert (once["loop_share"], once["advice"], content["loop"]["steps"] <= 20) == (None, "Leave it.", True)
    assert repeated["loop_share"] == content["loop"]["share"] > repeated["share"]
    assert content["loop"]["step_seconds"] >= 0.005
    assert run.stderr.partition(". ")[2].startswith(content["verdict"])
    assert (run.stderr.count("  sync  "), "and longest in sync at train.py:3." in run.stderr) == (1, True)


def test_it_says_that_killed_workers_report_nothing(jobs):
    program = f"""{IMPORTS}import multiprocessing
def work(_): torch.cuda.init(), wait(0)
with multiprocessing.get_context("fork").Pool(1) as pool:
    pool.map(work, range(5))
"""
    assert "one that is killed reports nothing" in report_of(jobs, program, LATE_CUDA="1")[0].stderr
    run, _ = report_of(jobs, program + "    pool.close(), pool.join()", LATE_CUDA="1")
    assert "      5       0  sync  train.py:3" in run.stderr


def test_the_variable_and_the_command_give_the_launchers_report(jobs):
    command = fvm.prefix / "bin/fvm", "run", "--report", jobs.executable, "train.py"
    by_command = python(*command[1:], executable=command[0], cwd=jobs.folder, **jobs.environment)
    by_variable = jobs.python("train.py", FVM_REPORT="yes")
    for run, misses_waits in [(by_command, False), (by_variable, True)]:
        assert (run.stdout, run.stderr.count("fvm: "), "     10       0  sync  train.py:4" in run.stderr) == (
            "",
            1,
            True,
        )
        assert ("began inside the process" in run.stderr) == misses_waits


def test_a_report_for_some_seconds_comes_while_the_program_runs_and_only_once(jobs):
    jobs.write("train.py", f"{IMPORTS}while not os.path.exists('out.json'): wait(1000)\nwait(0)")
    run = jobs.launch("--report-for", "0.2s", "--report-file", "out.json", "train.py")
    assert (run.stderr.count("fvm: waits of"), [line for line, _ in reports(jobs)["out.json"]]) == (1, [2])


class Spy:
    """A tensor that knows what the report would take its user to be doing."""

    def look(self, *_, **__):
        frame = sys._getframe(1)
        self.call = _calls.call_at(frame.f_code, frame.f_lasti)
        return 1.0

    def __bool__(self):
        frame = sys._getframe(1)
        self.call = _calls.call_at(frame.f_code, frame.f_lasti)
        return True

    item = tolist = cpu = to = nonzero = where = unique = __float__ = __getitem__ = __setitem__ = look


@pytest.mark.parametrize(
    ("statement", "call"),
    [
        ("y = 2 * x.item() + len([])", "item"),
        ("print(1, float(x), end='')", "float"),
        ("if x: pass", "<condition>"),
        ("y = not x", "<condition>"),
        ("y = x and 1", "<condition>"),
        ("y = [x][0].tolist()", "tolist"),
        ("y = (x\n  .cpu())", "cpu"),
        ("x.to(str(x.__class__)[:3] + 'u', copy=abs(-1))", "to"),
        ("x.nonzero(as_tuple=True)", "nonzero"),
        ("x.where(x.item)", "where"),
        ("y = x[x]", "<subscript>"),
        ("x[x] = 1", "<subscript>"),
        ("x.unique(x.cpu)", "unique"),
    ],
)
def test_the_call_comes_from_the_bytecode(statement, call):
    spy, names = Spy(), {}
    exec(f"def use(x):\n    {statement}", names)
    for _ in range(100):  # Python rewrites code that runs often.
        names["use"](spy)
        assert spy.call == call
