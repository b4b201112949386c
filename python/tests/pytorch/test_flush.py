"""What a real synchronise does still happens under fvm.torch."""

import contextlib
import json
import os
import signal
import threading
from ctypes import byref, c_size_t, c_uint64, c_void_p

import pytest
from installing import installed, without_a_compiler
from setups import with_driver

import fvm

# __global__ void say() { printf("printed\n"); }
SAY = b"""
.version 8.0
.target sm_50
.address_size 64
.extern .func (.param .b32 result) vprintf(.param .b64 format, .param .b64 arguments);
.global .b8 text[9] = {112, 114, 105, 110, 116, 101, 100, 10, 0};
.visible .entry say() {
  .reg .b64 address;
  .param .b64 format;
  .param .b64 arguments;
  .param .b32 result;
  cvta.global.u64 address, text;
  st.param.b64 [format], address;
  st.param.b64 [arguments], 0;
  call (result), vprintf, (format, arguments);
  ret;
}
"""

PRINTING = f"""
import ctypes, os, resource, torch
fvm.torch.install()
number = torch.ones(()).cuda()
if driver.is_standin:
    say = ctypes.CDLL(None).mock_kernel_printf
else:
    module = ctypes.c_void_p(driver.make("cuModuleLoadData", {SAY!r}))
    driver.kernels["say"] = driver.make("cuModuleGetFunction", module, b"say")
    say = lambda: driver.launch("say", 0, threads=32)
"""

# The stand-in's `calls`, which is the fourth of its controls.
COUNTING = """
def calls(name):
    controls = (ctypes.c_void_p * 4).in_dll(driver.cuda, "standin_controls")
    return ctypes.CFUNCTYPE(ctypes.c_uint64, ctypes.c_char_p)(controls[3])(name)
"""


def lines_of_one_launch(driver):
    return 1 if driver.is_standin else 32


def test_every_line_that_a_kernel_prints_appears_though_only_item_waits(torch, driver):
    run = with_driver(PRINTING + "for step in range(2003): say(), number.item()")
    assert (run.stdout.count("printed\n"), run.returncode) == (2003 * lines_of_one_launch(driver), 0), run.stderr


@pytest.mark.parametrize(("read", "compiler"), [("item", True), ("tolist", True), ("item", False)])
def test_a_kernels_line_is_printed_before_the_read_returns_and_so_survives_an_abort(
    torch, driver, tmp_path, read, compiler
):
    code = f"""
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
for _ in range(3): number.{read}()
for _ in range(3): say(), number.{read}(), os.write(1, b"read\\n")
os.abort()
"""
    run = with_driver(PRINTING + code, PYTHONUNBUFFERED="1", **({} if compiler else without_a_compiler(tmp_path)))
    expected = ("printed\n" * lines_of_one_launch(driver) + "read\n") * 3
    assert (run.stdout, run.returncode) == (expected, -signal.SIGABRT), run.stderr


def test_no_wait_of_the_drivers_follows_a_read_until_a_kernel_can_print(torch, driver):
    if not driver.is_standin:
        pytest.skip("needs the stand-in, which counts calls")
    code = """
import time
def waits_in_100_reads():
    waits = lambda: calls(b"cuStreamSynchronize") + calls(b"cuEventSynchronize")
    before = waits()
    for _ in range(50): time.sleep(0.002), number.item(), number.tolist()
    return waits() - before
print(waits_in_100_reads(), flush=True), say(), print(waits_in_100_reads() >= 100)
"""
    run = with_driver(PRINTING + COUNTING + code, PYTHONUNBUFFERED="1")
    assert run.stdout == "0\nprinted\nTrue\n", run.stderr


def test_a_copy_is_left_to_pytorch_once_a_kernel_can_print(torch, driver):
    code = """
import abi
pinned = torch.empty((), pin_memory=True)
def reads(copy):
    before = abi.device_reads()
    assert copy() == 1
    return abi.device_reads() - before
say(), number.tolist()
# For a second after a long wait, a copy is still a read.
while reads(number.tolist) or reads(lambda: pinned.copy_(number)): pass
print(reads(number.item), file=sys.stderr)
"""
    assert with_driver("import signal; signal.alarm(120)" + PRINTING + code).stderr == "1\n"


@pytest.mark.parametrize("read", ["item", "tolist"])
def test_the_driver_waits_too_while_the_default_pool_holds_memory(torch, driver, read):
    if not driver.is_standin:
        pytest.skip("needs the stand-in, which counts calls")
    code = f"""
def syncs():
    before = calls(b"cuStreamSynchronize")
    number.{read}()
    return calls(b"cuStreamSynchronize") > before
print(syncs(), driver.make("cuMemAllocAsync", ctypes.c_size_t(4096), None) and syncs())
"""
    run = with_driver(PRINTING + COUNTING + code)
    assert run.stdout == "False True\n", run.stderr


def test_a_preloaded_swap_does_not_report_the_flush_as_a_wait_of_the_programs(torch, tmp_path):
    code = f"""
with fvm.torch.report(file={str(tmp_path / "out.json")!r}):
    for _ in range(5): say(), number.item()
"""
    run = with_driver(PRINTING + code, LD_PRELOAD=f"{fvm.prefix}/lib/libfvm_cudart.so {os.getenv('LD_PRELOAD', '')}")
    assert run.returncode == 0, run.stderr
    rows = json.loads((tmp_path / "out.json").read_text())["lines"]
    assert [(row["kind"], row["calls"]) for row in rows] == [("item", 5)]


@pytest.mark.parametrize("read", ["item", "tolist"])
def test_a_memory_pool_gives_memory_back_at_the_next_read(gpu, number, read):
    reserved_now, size, reserved = 5, 256 << 20, c_uint64()
    pool = c_void_p(gpu.make("cuDeviceGetDefaultMemPool", 0))
    with installed():
        gpu.call("cuMemFreeAsync", c_void_p(gpu.make("cuMemAllocAsync", c_size_t(size), None)), None)
        getattr(number, read)()
    gpu.call("cuMemPoolGetAttribute", pool, reserved_now, byref(reserved))
    assert reserved.value < size


def test_a_read_does_not_wait_for_what_another_thread_enqueued_behind_it(driver, number, signal_soon):
    def enqueue_and_open():
        with driver.on_device(0):
            gates.enter_context(driver.gate(0))
        open_first()

    with installed(), contextlib.ExitStack() as gates:
        number.item()
        open_first = gates.enter_context(driver.gate(0))
        signal_soon(lambda *_: threading.Thread(target=enqueue_and_open).start())
        assert number.item() == 1
        assert driver.is_busy(0)
