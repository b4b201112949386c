"""PyTorch with fvm installed, against stock PyTorch in the same process."""

import ctypes
import os
import subprocess
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch_cases
from installing import installed, reads_in, ways_to_read
from setups import READS_BEHIND_WORK, python, with_driver
from torch_cases import outcome

import fvm


def test_every_way_to_read_uses_fvm_only_while_it_is_in(torch, number):
    for name, way in ways_to_read(torch).items():
        assert reads_in(way, number) == 0, name
        with installed():
            assert reads_in(way, number) == 1, name


def test_every_type_and_view_is_read_by_fvm(torch, driver):
    with installed():
        for name, tensor in torch_cases.plain(torch, driver):
            assert reads_in(tensor.item) == 1, name


def test_values_and_exceptions_match(torch, driver):
    tensors = [*torch_cases.plain(torch, driver), *torch_cases.odd(torch)]

    def outcomes():
        return {(name, how): outcome(way, x) for name, x in tensors for how, way in ways_to_read(torch).items()}

    stock = outcomes()
    with installed():
        assert outcomes() == stock


def test_installing_may_be_repeated(number):
    fvm.torch.install()
    with installed():
        assert (reads_in(number.item), fvm.torch.installed()) == (1, True)
    fvm.torch.uninstall()
    assert (reads_in(number.item), fvm.torch.installed()) == (0, False)


def test_a_read_is_a_barrier_for_the_current_stream_and_no_other(torch, driver, number):
    pinned, stream, other = driver.pinned_word(), torch.cuda.Stream(), torch.cuda.Stream()
    with installed(), torch.cuda.stream(stream):
        number.item()
        with driver.gate(other.cuda_stream):
            driver.store(stream.cuda_stream, number.data_ptr(), 2, after=0.02)
            driver.store(stream.cuda_stream, ctypes.addressof(pinned), 3, after=0.02)
            assert (number.item(), pinned.value) == (2, 3)
            assert not other.query()


def test_a_query_right_after_a_read_finds_the_stream_idle(torch, driver):
    """The stand-in is made to hold the event behind the value, until a query has shown that the program asks."""
    code = """
import ctypes, torch
fvm.torch.install()
number, stream = torch.ones(()).cuda(), torch.cuda.current_stream()
if driver.is_standin:
    controls = (ctypes.c_void_p * 10).in_dll(driver.cuda, "standin_controls")
    hold_events = ctypes.CFUNCTYPE(None, ctypes.c_bool)(controls[9])
    for _ in range(20):
        number.item()
        before = fvm.counters()["reads_synced"]
        number.item(), number.item()
        if fvm.counters()["reads_synced"] == before + 2: break
        hold_events(True), number.item(), stream.query(), hold_events(False), stream.synchronize()
reads = 500 if driver.is_standin else 20_000
print(sum(number.item() == 1 and stream.query() for _ in range(reads)) == reads)
"""
    run = with_driver(code, STANDIN_MODE="slow", FVM_TIMEOUT_SECONDS="30")
    assert run.stdout == "True\n", run.stderr


def test_a_fresh_thread_reads(number):
    with installed(), ThreadPoolExecutor(1) as pool:
        assert pool.submit(reads_in, number.item).result() == 1


def test_a_tensor_on_another_device_is_read(torch):
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two devices")
    with installed():
        assert torch.tensor(5).to("cuda:1").item() == 5
    assert torch.cuda.current_device() == 0


@pytest.mark.parametrize("mode", ["warn", "error"])
def test_sync_debug_mode_matches(torch, number, mode):
    def complaint():
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            try:
                number.item()
            except RuntimeError as error:
                return type(error), str(error)
        return [(warning.category, str(warning.message)) for warning in caught]

    torch.cuda.set_sync_debug_mode(mode)
    try:
        stock = complaint()
        with installed():
            assert complaint() == stock
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert "synchronizing CUDA operation" in str(stock)


@pytest.mark.parametrize("way", [lambda tensor: tensor.item(), bool, float], ids=["item", "bool", "float"])
def test_a_long_wait_frees_the_gil(driver, number, way):
    with installed(), driver.gate(0) as open_gate:
        threading.Timer(0.02, open_gate).start()
        assert way(number) == 1


@pytest.mark.parametrize("activities", [["CPU"], ["CUDA"], ["CPU", "CUDA"]], ids="+".join)
def test_the_profiler_sees_the_stock_kernel(torch, driver, number, activities):
    if driver.is_standin and "CUDA" in activities:
        pytest.skip("needs a real GPU")

    def profile():
        kinds = [getattr(torch.profiler.ProfilerActivity, name) for name in activities]
        with torch.profiler.profile(activities=kinds) as profiler:
            assert reads_in(number.item) == 0
        return {event.name for event in profiler.events()}

    # A profile may hold more than it was asked for, if an earlier one was.
    wait = {{"CPU": "aten::_local_scalar_dense", "CUDA": "cudaStreamSynchronize"}[name] for name in activities}
    stock = profile() & wait
    assert stock == wait or activities == ["CUDA"]
    with installed():
        assert profile() & wait == stock
        assert reads_in(number.item) == 1


def test_the_adapter_copies_unless_kernel_reads_were_asked_for(torch):
    code = "import torch; fvm.torch.install(); number = torch.zeros((), dtype=torch.int32).cuda()\n"
    run = with_driver(code + "address, read = number.data_ptr(), number.item" + READS_BEHIND_WORK)
    assert run.stdout == "False False True\n", run.stderr


# These break a capture or the context, or need an environment, so each has a process. It tries with fvm in, then out.
SCRIPT = """
import contextlib, fvm, torch
number = torch.ones((), dtype=torch.int64).cuda()

@contextlib.contextmanager
def capture():
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.stream(torch.cuda.Stream()):
        graph.capture_begin()
        try:
            yield
        finally:
            with contextlib.suppress(RuntimeError):
                graph.capture_end()

{prelude}
for _ in range(2):
    try:
        {read}
    except RuntimeError as error:
        print(type(error).__name__, str(error).splitlines()[0], getattr(error, "error_code", None))
    fvm.torch.uninstall()
"""


def run_script(tmp_path, read, prelude="", **environment):
    (tmp_path / "script.py").write_text(SCRIPT.format(read=read, prelude=prelude))
    run = python("-m", "fvm.torch", tmp_path / "script.py", **environment)
    assert "Overriding" not in run.stderr
    return run.stdout.splitlines(), run.stderr


@pytest.mark.usefixtures("gpu")
def test_reading_in_a_graph_capture_fails_as_in_stock(torch, tmp_path):
    lines, stderr = run_script(tmp_path, "with capture(): number.item()")
    assert len(lines) == 2, stderr
    assert lines[0] == lines[1]
    assert "captur" in lines[0]


@pytest.mark.usefixtures("gpu")
def test_a_faulted_kernel_fails_as_in_stock(torch, tmp_path):
    lines, stderr = run_script(tmp_path, "number.item()", "number.item(); torch._assert_async(number - 1)")
    assert len(lines) == 2, stderr
    assert lines[0] == lines[1]
    assert lines[0].startswith(("AcceleratorError", "RuntimeError CUDA error"))


@pytest.mark.usefixtures("gpu")
def test_a_timeout_is_an_error(torch, tmp_path):
    lines, stderr = run_script(tmp_path, "torch.cuda._sleep(10**9); number.item()", FVM_TIMEOUT_SECONDS="0.05")
    assert len(lines) == 1, stderr
    assert lines[0].startswith("RuntimeError fvm: timed out")


# Nobody can wait for fvm's default of two hours, so this says what each read asks for, and leaves it to PyTorch.
SHOWS_THE_TIMEOUT = """
#include <fvm.h>
#include <stdio.h>
fvm_status fvm_read_with(fvm_device device, void *stream, const void *source, size_t bytes,
                         const fvm_read_options *options, void *out) {
  dprintf(1, options->timeout_ns == FVM_DURATION_FOREVER ? "for ever\\n" : "limited\\n");
  return FVM_ERR_DEVICE;
}
"""


@pytest.mark.parametrize(("setting", "expected"), [(None, "for ever"), (" ", "for ever"), ("60", "limited")])
def test_a_read_has_a_timeout_only_if_the_user_has_set_one(torch, tmp_path, setting, expected):
    flags = ["-shared", "-fPIC", f"-I{fvm.prefix / 'include'}", "-o", tmp_path / "shows.so"]
    subprocess.run(["cc", "-xc", "-", *flags], input=SHOWS_THE_TIMEOUT, text=True, check=True)
    preload = f"{tmp_path / 'shows.so'} {os.environ.get('LD_PRELOAD', '')}"
    lines, stderr = run_script(tmp_path, "number.item()", LD_PRELOAD=preload, FVM_TIMEOUT_SECONDS=setting)
    assert lines[:1] == [expected], stderr


def test_a_bad_setting_warns_and_leaves_the_read_to_pytorch(torch, tmp_path):
    lines, stderr = run_script(tmp_path, "print(number.item())", FVM_WAIT="soon")
    assert lines == ["1", "1"]
    assert "FVM_WAIT" in stderr
