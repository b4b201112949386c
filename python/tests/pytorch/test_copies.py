"""The half of fvm.torch that takes PyTorch's calls of the CUDA runtime: copies, uploads and syncs."""

import ctypes
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch_cases
from installing import installed, without_a_compiler
from setups import python, with_driver
from torch_cases import outcome

import fvm


@pytest.fixture
def eight(torch):
    return torch.arange(8, dtype=torch.int32).cuda()


# It needs a process in which no kernel that can assert has run.
DOWNLOADS = """
import abi, torch
ways = [lambda x: x.tolist(), lambda x: x.cpu(), lambda x: torch.empty(8, dtype=x.dtype, pin_memory=True).copy_(x)]
ways += [] if driver.is_standin else [lambda x: x.nonzero()]
eight = torch.arange(8, dtype=torch.int32).cuda()

def reads(way):
    before = abi.device_reads()
    way(eight)
    return abi.device_reads() - before

for change in (fvm.torch.install, fvm.torch.uninstall):
    change()
    print({reads(way) for way in ways})
"""


def test_small_downloads_are_reads_only_while_fvm_is_installed(torch):
    run = with_driver(DOWNLOADS)
    assert run.stdout == "{1}\n{0}\n", run.stderr


def test_values_and_exceptions_of_downloads_match(torch, driver):
    sizes = [(size, torch.arange(size).byte().cuda()) for size in (0, 1, 511, 512, 513, 1 << 16)]
    tensors = [*torch_cases.plain(torch, driver), *torch_cases.odd(torch), *sizes]

    def outcomes():
        return {name: (outcome(x.tolist), outcome(x.cpu)) for name, x in tensors}

    stock = outcomes()
    with installed():
        assert outcomes() == stock


@pytest.mark.usefixtures("gpu")
def test_ops_that_read_a_count_give_what_stock_gives(torch, eight):
    def results():
        return [each.tolist() for each in (eight.nonzero(), eight[eight > 2], torch.unique(eight // 2))]

    stock = results()
    with installed():
        assert results() == stock


def test_a_download_and_an_upload_are_barriers(torch, driver, eight):
    pinned, stream = driver.pinned_word(), torch.cuda.Stream()
    with installed(), torch.cuda.stream(stream):
        for value in range(1, 40):
            driver.store(stream.cuda_stream, eight.data_ptr(), value, after=0.003)
            driver.store(stream.cuda_stream, ctypes.addressof(pinned), value)
            assert eight.tolist()[0] == value if value % 2 else torch.tensor(1.0, device="cuda").is_cuda
            assert pinned.value == value


def test_a_non_blocking_copy_does_not_block(torch, driver, eight):
    pinned = torch.zeros(8, dtype=torch.int32, pin_memory=True)
    with installed(), driver.gate(0):
        pinned.copy_(eight, non_blocking=True)
        assert (driver.is_busy(0), pinned[7]) == (True, 0)
    assert pinned[7] == 7


def test_with_nowait_a_small_upload_leaves_the_stream_busy(torch, driver, eight, monkeypatch):
    monkeypatch.setenv("FVM_UPLOADS", "nowait")
    source = torch.full((8,), 5, dtype=torch.int32)
    with installed(), driver.gate(0):
        eight.copy_(source)
        source.zero_()
        assert driver.is_busy(0)
    assert eight.tolist() == [5] * 8


def test_steady_long_syncs_wait_with_fvm(torch, driver, eight):
    def step():
        before = fvm.counters()
        with driver.on_device(0):
            driver.store(0, eight.data_ptr(), 1, after=0.03)
            torch.cuda.current_stream().synchronize()
        return sum(fvm.counters()[name] - before[name] for name in ("spins", "sleeps"))

    # A new thread, since the swap goes by a thread's earlier waits.
    with installed(), ThreadPoolExecutor(1) as pool:
        assert sum(pool.submit(step).result() for _ in range(4)) > 0


def test_the_profiler_sees_the_runtimes_own_calls(torch):
    code = """
import abi, torch
fvm.torch.install()
eight, before = torch.arange(8).cuda(), abi.device_reads()
with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]): eight.tolist()
print(abi.device_reads() - before, eight.tolist() and abi.device_reads() - before)
"""
    assert with_driver(code).stdout == "0 1\n"


def test_the_adapters_flush_does_not_make_reads_wait_for_an_idle_stream(torch):
    code = """
import torch
fvm.torch.install()
eight = torch.arange(8).cuda()
def synced():
    before = fvm.counters()["reads_synced"]
    for _ in range(100): eight[0].item(), eight.tolist()
    return fvm.counters()["reads_synced"] - before
# On a busy host some waits are really long, so the quietest round counts.
print(min(synced() for _ in range(10)))
"""
    assert int(with_driver(code).stdout) < 50


def test_without_a_compiler_item_is_still_a_read(torch, tmp_path):
    code = """
import fvm, torch
number = torch.tensor(2.5).cuda()
def reads():
    before = fvm.counters()["reads_polled"]
    assert number.item() == float(number) == 2.5
    return fvm.counters()["reads_polled"] > before
print(fvm.torch.installed(), reads())
with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]):
    print(reads())
fvm.torch.uninstall()
print(fvm.torch.installed(), reads())
"""
    run = python("-m", "fvm.torch", "-c", code, **without_a_compiler(tmp_path))
    assert (run.stdout, run.stderr.count("fvm: warning")) == ("True True\nFalse\nFalse False\n", 1), run.stderr
