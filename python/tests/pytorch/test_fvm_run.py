"""`fvm run python` with real PyTorch: alone, and together with FVM_TORCH=1."""

import pytest
from setups import python

import fvm

PRELUDE = """
import fvm, torch

def counted(names, function, *arguments):
    before = fvm.counters()
    result = function(*arguments)
    return result, sum(fvm.counters()[name] - before[name] for name in names)
"""

READS = """
from concurrent.futures import ThreadPoolExecutor

# A new thread, since the swap goes by a thread's earlier waits, which are long on a busy machine.
# The query makes its context current.
def reads_in(function):
    with ThreadPoolExecutor(1, initializer=torch.cuda.current_stream().query) as pool:
        return pool.submit(counted, ["reads_polled", "reads_synced"], function, tensor).result()

tensor = torch.tensor([2.5]).cuda()
tensor.item(), tensor.tolist()
print(fvm.torch.installed(), *reads_in(torch.Tensor.item), *reads_in(torch.Tensor.tolist))
"""

SYNCS = """
def steps():
    for _ in range(12):
        torch.cuda._sleep(20_000_000)
        torch.cuda.synchronize()

steps()
print(counted(["sleeps"], steps)[1])
"""


@pytest.fixture
def run(torch, site_python):
    def run(code, fvm_torch):
        command = fvm.prefix / "bin/fvm"
        done = python("run", site_python, "-c", PRELUDE + code, executable=command, FVM_TORCH=fvm_torch)
        assert done.returncode == 0, done.stderr
        assert [line for line in done.stderr.splitlines() if not line.startswith("fvm: compiling")] == []
        return done.stdout

    return run


def test_alone_it_leaves_short_copies_to_the_driver(run):
    # Each is followed by a sync, and only fvm.torch may make one read of those two calls.
    assert run(READS, fvm_torch=None) == "False 2.5 0 [2.5] 0\n"


def test_with_the_adapter_no_call_is_served_twice(run):
    assert run(READS, fvm_torch="1") == "True 2.5 1 [2.5] 1\n"


@pytest.mark.usefixtures("gpu")
@pytest.mark.parametrize("fvm_torch", [None, "1"])
def test_a_steady_long_synchronize_sleeps(run, fvm_torch):
    assert int(run(SYNCS, fvm_torch)) >= 6
