"""Arrays that offer only the CUDA array interface, and CuPy 12's."""

import ctypes
import sys

import fakes
import numpy as np
import pytest
from test_values import VALUES

pytestmark = pytest.mark.usefixtures("fake_frameworks")


def test_a_value_has_the_type_and_sign_that_numpy_gives(driver, read):
    assert [repr(read(fakes.Numba(driver, value))) for value in VALUES] == [repr(value.item()) for value in VALUES]


@pytest.mark.parametrize("default", [False, True], ids=["its own", "none"])
def test_a_read_is_behind_the_arrays_stream_or_else_the_default_one(driver, monkeypatch, read, default):
    if default:
        monkeypatch.delitem(fakes.streams, 0)
    array = fakes.Numba(driver, np.int32(1))
    driver.store(array.stream, array.address, 2, after=0.02)
    assert read(array) == 2


def test_the_default_stream_is_that_of_the_arrays_device(driver, read):
    if driver.device_count() < 2 or not driver.is_standin:
        pytest.skip("needs the stand-in's two devices")
    with driver.on_device(1):
        far = fakes.Numba(driver, 2.5, device=1)
    read(far)
    with driver.gate(fakes.LEGACY_STREAM):
        assert read(far) == 2.5
        assert driver.is_busy(fakes.LEGACY_STREAM)


def test_pinned_host_memory_is_read_too(driver, read):
    array = fakes.Numba(driver, np.int32(1))
    array.address = ctypes.addressof(driver.pinned_word())
    driver.store(array.stream, array.address, 2, after=0.02)
    assert read(array) == 2


@pytest.mark.parametrize(
    "change", [{"shape": (2,)}, {"shape": (0,)}, {"typestr": ">f8"}, {"typestr": "|V8"}, {"mask": 1}]
)
def test_what_is_not_one_plain_number_is_refused(driver, read, change):
    with pytest.raises(ValueError, match="one number, not one of shape"):
        read(fakes.Numba(driver, 1.0, **change))


def test_an_interface_too_old_to_name_a_stream_yields_to_the_arrays_own_item(driver, read):
    array = fakes.Numba(driver, 1.0, version=2)
    assert read(array) == 1
    array.item = array.array.item
    assert read(array) == fakes.OWN_ITEM


@pytest.mark.parametrize("error", [RuntimeError, TypeError, NotImplementedError, BufferError])
def test_an_interface_that_raises_yields_to_the_arrays_own_item_if_it_has_one(read, error):
    class Loss:
        @property
        def __cuda_array_interface__(self):
            raise error("it needs a gradient")

    loss = Loss()
    with pytest.raises(error, match="needs a gradient"):
        read(loss)
    loss.item = lambda: 2.5
    assert read(loss) == 2.5


@pytest.mark.parametrize("change", [{"data": None}, {"data": (None, False)}, {"shape": None}, {"stream": "main"}])
def test_a_malformed_interface_yields_to_the_arrays_own_item(driver, read, change):
    array = fakes.Numba(driver, 1.0, **change)
    array.item = array.array.item
    assert read(array) == fakes.OWN_ITEM


def test_a_cupy_12_read_is_behind_the_current_stream(driver, monkeypatch, read):
    monkeypatch.setitem(sys.modules, "cupy", fakes.cupy_12())
    array = sys.modules["cupy"].ndarray(driver, np.int32(1))
    driver.store(array.stream, array.address, 2, after=0.02)
    assert read(array) == 2
