"""What reads hold on to, and for how long."""

import contextlib
import gc
import threading
import tracemalloc
import weakref

import fakes
import numpy as np
import pytest
from setups import with_fakes

import fvm

pytestmark = pytest.mark.usefixtures("fake_frameworks")

LATER_CALLS = {
    "item": lambda _: fvm.item(np.array(1)),
    "items": lambda _: fvm.items([]),
    "item_async": lambda _: fvm.item_async(1),
    "lazy_item": lambda _: fvm.lazy_item(1),
    "counters": lambda _: fvm.counters(),
    "done": fvm.Pending.done,
    "result": fvm.Pending.result,
}


def drop_a_read(array):
    """Returns a weak reference to the array."""
    fvm.item_async(array)
    return weakref.ref(array)


def wait_for(driver, stream):
    while driver.is_busy(stream):
        pass


@pytest.mark.parametrize("kind", [fakes.Torch, fakes.Cupy, fakes.Numba])
def test_a_read_in_a_cycle_is_collected_once_it_has_landed_and_not_before(driver, kind):
    array = kind(driver, 2.5)
    alive = weakref.ref(array)
    with driver.gate(array.stream):
        array.pending = fvm.item_async(array)
        del array
        gc.collect()
        assert isinstance(alive().pending, fvm.Pending)
    gc.collect()
    assert not alive()


def test_a_cycle_through_the_result_or_a_key_is_collected(driver):
    class Key:
        pass

    key, passenger = Key(), Key()
    key.pending = fvm.item_async({key: fakes.Torch(driver, 1)})
    pending = fvm.item_async([1])
    pending.result().extend([pending, passenger])
    alive = weakref.ref(key), weakref.ref(passenger)
    del key, passenger, pending
    gc.collect()
    assert not any(each() for each in alive)


@pytest.mark.parametrize("call", LATER_CALLS.values(), ids=LATER_CALLS)
def test_any_later_call_lets_landed_reads_go_while_another_stream_is_stuck(driver, call):
    stuck, arrays, other = fakes.Cupy(driver, 1), [fakes.Cupy(driver, 2) for _ in range(3)], driver.stream()
    earlier = fvm.item_async(0)
    with driver.gate(stuck.stream):
        held = drop_a_read(stuck)
        del stuck
        fakes.streams[0] = other
        with driver.gate(other, synchronize=False):
            alive = [drop_a_read(arrays.pop()) for _ in range(3)]
        wait_for(driver, other)
        assert all(each() for each in alive)
        call(earlier)
        assert not any(each() for each in alive)
        assert held()


def test_a_read_that_is_kept_lets_its_array_go_once_it_has_landed(driver):
    array = fakes.Torch(driver, 2.5)
    alive, pending = weakref.ref(array), fvm.item_async(array)
    del array
    driver.synchronize()
    fvm.item(1)
    assert not alive()
    assert pending.result() == 2.5


def test_each_threads_default_stream_is_a_stream_of_its_own(driver):
    arrays, alive = [fakes.Cupy(driver, 1) for _ in range(2)], []
    fakes.streams[0] = per_thread = 2

    def on_another_thread():
        with driver.on_device(0):
            with driver.gate(per_thread, synchronize=False):
                alive.append(drop_a_read(arrays.pop()))
            wait_for(driver, per_thread)

    with driver.gate(per_thread):
        held = drop_a_read(arrays.pop())
        thread = threading.Thread(target=on_another_thread)
        thread.start()
        thread.join()
        fvm.item(1)
        assert held() and not alive[0]()


def test_many_stuck_streams_only_put_off_letting_go(driver):
    if not driver.is_standin:
        pytest.skip("a real device shares its few queues among so many streams")
    array, last = fakes.Cupy(driver, 1), fakes.Cupy(driver, 2)
    with contextlib.ExitStack() as gates:
        for _ in range(40):
            fakes.streams[0] = driver.stream()
            open_last = gates.enter_context(driver.gate(array.stream, synchronize=False))
            drop_a_read(array)
        alive = drop_a_read(last)
        del last
        open_last()
        wait_for(driver, array.stream)
        for _ in range(3):
            fvm.item(1)
        assert not alive()


def test_an_array_may_read_and_drop_its_own_read_as_it_goes(driver):
    array, other, seen = fakes.Torch(driver, 1), fakes.Torch(driver, 2), []
    weakref.finalize(array, lambda: seen.extend([kept.pop().result(), fvm.item_async(other).result()]))
    kept = [fvm.item_async(array)]
    del array
    driver.synchronize()
    fvm.item(1)
    assert seen == [1, 2]


def test_looking_after_reads_in_flight_breaks_no_capture(driver):
    array, capturing = fakes.Cupy(driver, 2.5), driver.stream()
    with driver.gate(array.stream):
        pending = fvm.item_async(array)
        with driver.capture(capturing):
            gc.collect()
            fvm.item(1)
    assert pending.result() == 2.5


def test_a_type_that_was_read_can_go_and_its_successor_is_not_taken_for_it(driver):
    for base, expected in [(fakes.Torch, fakes.OWN_ITEM), (fakes.Numba, 1)] * 3:
        kind = type("Made", (base,), {})
        assert fvm.item(kind(driver, 1)) == expected
        alive = weakref.ref(kind)
        del kind
        gc.collect()
        assert not alive()


def test_kept_reads_do_not_keep_pinned_memory():
    code = """
array, kept, pinned = fakes.Cupy(driver, 1), [], []
for rounds in (5, 45):
    for _ in range(rounds):
        with driver.gate(0):
            kept += [fvm.item_async(array) for _ in range(100)]
    pinned.append(fvm.counters()["pinned_bytes"])
print(pinned[1] <= pinned[0] + 64 * 1024, {read.result() for read in kept})
"""
    run = with_fakes(code)
    assert run.stdout == "True {1}\n", run.stderr


def test_a_loop_of_every_call_holds_flat_memory(driver):
    arrays = [kind(driver, 1.5) for kind in (fakes.Torch, fakes.Cupy, fakes.Jax, fakes.Numba)]
    bad = fakes.Cupy(driver, 1.0)
    bad.address = 0x1000

    def memory_after(steps):
        total = 0
        for step in range(steps):
            array = arrays[step % len(arrays)]
            fvm.item(array)
            fvm.items({"all": arrays, "step": step})
            fvm.item_async(arrays)
            fvm.item_async([array, step]).result()
            cycle = [fvm.item_async(array)]
            cycle.append(cycle)
            total += fvm.lazy_item(array)
            with contextlib.suppress(fvm.Error):
                fvm.item_async([arrays[2], bad])
        driver.synchronize()
        gc.collect()
        fvm.counters()
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        short, long = memory_after(64), memory_after(640)
    finally:
        tracemalloc.stop()
    assert long - short < 640 * 16
