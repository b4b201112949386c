"""What a real synchronise does still happens under the swap."""

import contextlib
import threading
from ctypes import byref, c_size_t, c_uint64, c_void_p

from setups import with_driver
from swapping import swapped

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
import ctypes, torch
fvm.torch.install()
number = torch.ones(()).cuda()
if driver.is_standin:
    say = ctypes.CDLL(None).mock_kernel_printf
else:
    module = ctypes.c_void_p(driver.make("cuModuleLoadData", {SAY!r}))
    driver.kernels["say"] = driver.make("cuModuleGetFunction", module, b"say")
    say = lambda: driver.launch("say", 0, threads=32)
for step in range(2003):
    say()
    number.item()
"""


def test_every_line_that_a_kernel_prints_appears_though_only_item_waits(torch, driver):
    run = with_driver(PRINTING)
    assert (run.stdout.count("printed\n"), run.returncode) == (2003 * (1 if driver.is_standin else 32), 0), run.stderr


def test_a_memory_pool_gives_memory_back(gpu, number):
    reserved_now, size, reserved = 5, 256 << 20, c_uint64()
    pool = c_void_p(gpu.make("cuDeviceGetDefaultMemPool", 0))
    with swapped():
        gpu.call("cuMemFreeAsync", c_void_p(gpu.make("cuMemAllocAsync", c_size_t(size), None)), None)
        for _ in range(200):
            number.item()
    gpu.call("cuMemPoolGetAttribute", pool, reserved_now, byref(reserved))
    assert reserved.value < size


def test_a_read_does_not_wait_for_what_another_thread_enqueued_behind_it(driver, number, signal_soon):
    def enqueue_and_open():
        with driver.on_device(0):
            gates.enter_context(driver.gate(0))
        open_first()

    with swapped(), contextlib.ExitStack() as gates:
        number.item()
        open_first = gates.enter_context(driver.gate(0))
        signal_soon(lambda *_: threading.Thread(target=enqueue_and_open).start())
        assert number.item() == 1
        assert driver.is_busy(0)
