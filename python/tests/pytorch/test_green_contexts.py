"""Reads on the streams of green contexts, which a program makes and destroys as it goes."""

import pytest
from setups import with_driver
from test_flush import PRINTING

# Each round has a context of its own. Every other round also makes it current, as torch.cuda.GreenContext does.
ROUNDS = """
from ctypes import c_void_p
number = torch.zeros(1, dtype=torch.int32).cuda()
resource = ctypes.create_string_buffer(4096)
driver.call("cuDeviceGetDevResource", 0, resource, 1)
for round in range(8):
    description = c_void_p(driver.make("cuDevResourceGenerateDesc", resource, 1))
    green = c_void_p(driver.make("cuGreenCtxCreate", description, 0, 1))
    stream = driver.make("cuGreenCtxStreamCreate", green, 1, 0)
    if round % 2:
        driver.call("cuCtxPushCurrent_v2", c_void_p(driver.make("cuCtxFromGreenCtx", green)))
    with torch.cuda.stream(torch.cuda.ExternalStream(stream)):
        for step, read in enumerate([number.item, number.tolist, number.cpu]):
            driver.store(stream, number.data_ptr(), 10 * round + step, after=0.003)
            if round >= 4:
                driver.launch("say", stream)
            os.write(1, b"%r\\n" % read())
    if round % 2:
        driver.make("cuCtxPopCurrent_v2")
    driver.call("cuStreamDestroy_v2", c_void_p(stream))
    driver.call("cuGreenCtxDestroy", green)
    os.write(1, b"%r\\n" % number.item())
print(fvm.counters()["reads_polled"] + fvm.counters()["reads_synced"] >= 16, file=sys.stderr)
"""


def test_values_and_output_are_as_in_stock(torch, gpu):
    if not hasattr(gpu.cuda, "cuGreenCtxStreamCreate"):
        pytest.skip("needs a driver of CUDA 12.5 or later")
    stock, installed = (with_driver(PRINTING + ROUNDS, FVM_SWAP=setting) for setting in ("0", "1"))
    assert stock.stdout.endswith("printed\ntensor([72], dtype=torch.int32)\n72\n"), stock.stderr
    assert (installed.stdout, installed.stderr) == (stock.stdout, "True\n")
