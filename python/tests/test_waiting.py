"""Stream order, and what a thread that waits for the device does meanwhile."""

import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import fakes
import numpy as np
import pytest
from setups import with_fakes

import fvm


def test_a_read_waits_for_the_stream_and_frees_the_gil(driver, fake, read):
    array = fake(np.int32(1))
    with driver.gate(array.stream) as open_gate:
        driver.store(array.stream, array.address, 2)
        threading.Timer(0.02, open_gate).start()
        assert read(array) == 2


def test_ctrl_c_ends_a_wait_and_the_next_read_is_right(driver, fake, read, signal_soon):
    array = fake(np.int32(1))
    with driver.gate(array.stream):
        signal_soon()
        with pytest.raises(KeyboardInterrupt):
            read(array)
        driver.store(array.stream, array.address, 2)
    assert read(array) == 2


def test_a_signal_handler_may_read_while_a_read_waits(driver, fake, read, signal_soon):
    array, handled = fake(np.int32(1)), []
    with driver.gate(array.stream) as open_gate:

        def handler(*_):
            driver.store(array.stream, array.address, 2)
            open_gate()
            handled.append(read(array))

        signal_soon(handler)
        assert read(array) == 1
    assert handled == [2]


@pytest.mark.usefixtures("fake_frameworks")
def test_a_capturing_stream_is_refused_and_the_capture_survives(driver, read):
    array = fakes.Cupy(driver, 1.0)
    with driver.capture(array.stream), pytest.raises(fvm.Error, match="captur") as error:
        read(array)
    assert error.value.status == "FVM_ERR_CAPTURING"


def test_a_pending_read_holds_the_value_as_of_its_start(driver, fake):
    array = fake(np.int32(0))
    with driver.gate(array.stream):
        pending = []
        for value in range(1, 20):
            driver.store(array.stream, array.address, value)
            pending.append(fvm.item_async(array))
        assert not any(read.done() for read in pending)
    assert all(read.done() for read in pending)
    for _ in range(2):
        assert [read.result() for read in pending] == list(range(1, 20))


def test_2000_pending_reads_behind_a_long_kernel_complete_while_another_thread_opens_the_gate(driver, fake):
    array, pending = fake(2.5), []

    def open_once_starting_stops():
        count = 0
        while count == 0 or count != len(pending):
            count = len(pending)
            time.sleep(0.05)
        open_gate()

    with driver.gate(array.stream) as open_gate, ThreadPoolExecutor(1) as pool:
        pool.submit(open_once_starting_stops)
        pending.extend(fvm.item_async(array) for _ in range(2000))
    assert [read.result() for read in pending] == [2.5] * 2000


def test_ctrl_c_ends_the_wait_of_a_start_behind_too_many_others(driver, fake, signal_soon):
    array, pending = fake(2.5), []

    def interrupt_once_starting_stops(*_):
        counts.append(len(pending))
        if counts[-1] == counts[-2] > 0:
            raise KeyboardInterrupt
        signal_soon(interrupt_once_starting_stops)

    with driver.gate(array.stream):
        counts = [0]
        signal_soon(interrupt_once_starting_stops)
        with pytest.raises(KeyboardInterrupt):
            pending.extend(fvm.item_async(array) for _ in range(100_000))
    assert {read.result() for read in pending} == {2.5}


@pytest.mark.usefixtures("fake_frameworks")
def test_a_jax_read_does_not_wait_for_the_legacy_stream(driver, read):
    array = fakes.Jax(driver, 2.5)
    read(array)  # Set-up may wait for the device.
    with driver.gate(fakes.LEGACY_STREAM):
        assert read(array) == 2.5
        assert driver.is_busy(fakes.LEGACY_STREAM)


@pytest.mark.usefixtures("driver")
@pytest.mark.parametrize("call", ["fvm.item(array)", "fvm.items([array])", "fvm.item_async(array).result()"])
def test_a_daemon_thread_may_be_in_a_read_when_python_exits(call):
    code = f"""
import os, threading, time
array, gate = fakes.Cupy(driver, 1.0), driver.gate(0)

class Last:
    def __del__(self, sleep=time.sleep, open_gate=gate.__enter__(), exiting=sys.is_finalizing, write=os.write):
        sleep(0.05)
        open_gate()
        sleep(0.05)
        write(1, b'%r' % exiting())

sys.modules["last"] = Last()
threading.Thread(target=lambda: {call}, daemon=True).start()
time.sleep(0.05)
"""
    run = with_fakes(code)
    assert (run.stdout, run.stderr, run.returncode) == ("True", "", 0)


def test_many_threads_may_wait_for_one_pending_read(driver, fake):
    array = fake(2.5)
    with driver.gate(array.stream) as open_gate, ThreadPoolExecutor(4) as pool:
        pending = fvm.item_async(array)
        threading.Timer(0.05, open_gate).start()
        assert list(pool.map(lambda _: (pending.done(), pending.result())[1], range(4))) == [2.5] * 4


def test_a_pending_read_survives_ctrl_c(driver, fake, signal_soon):
    array = fake(2.5)
    with driver.gate(array.stream):
        pending = fvm.item_async(array)
        signal_soon()
        with pytest.raises(KeyboardInterrupt):
            pending.result()
    assert pending.result() == 2.5


@pytest.mark.usefixtures("fake_frameworks")
@pytest.mark.parametrize("kind", [fakes.Torch, fakes.Cupy])
class TestSourceLifetime:
    def test_it_lives_until_the_result_is_taken(self, driver, kind):
        array = kind(driver, 2.5)
        alive, pending = weakref.ref(array), fvm.item_async(array)
        del array
        assert alive()
        assert pending.result() == 2.5
        assert not alive()

    def test_it_outlives_a_dropped_read_until_the_device_is_past_it(self, driver, kind):
        arrays = [kind(driver, 2.5) for _ in range(3)]
        alive = [weakref.ref(array) for array in arrays]
        with driver.gate(arrays[0].stream):
            while arrays:
                fvm.item_async(arrays.pop())
            assert all(array() for array in alive)
        fvm.item_async(np.array(0))
        assert not any(array() for array in alive)


def test_only_item_async_makes_a_pending_read():
    assert fvm.item_async(np.array(1)).done()
    with pytest.raises(TypeError):
        fvm.Pending()
