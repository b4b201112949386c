"""What the three calls return."""

import math
import sys
from concurrent.futures import ThreadPoolExecutor

import abi
import fakes
import numpy as np
import pytest

import fvm

INTEGERS = [np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8)]
VALUES = [
    *(np.array(limit, dtype) for dtype in INTEGERS for limit in (np.iinfo(dtype).min, np.iinfo(dtype).max)),
    *(np.array(x, f"f{size}") for size in (2, 4, 8) for x in (0.1, -0.0, -math.inf, math.nan)),
    *(np.array(complex(0.1, -0.0), f"c{size}") for size in (8, 16)),
    np.array(True),
    np.array(False),
    np.array([7]),
    np.array([[[7.5]]]),
]


def test_a_value_has_the_type_and_sign_that_item_gives(fake, read):
    assert [repr(read(fake(value))) for value in VALUES] == [repr(value.item()) for value in VALUES]


@pytest.mark.parametrize("shape", [(0,), (2,), (1, 0), (2, 1)])
def test_an_array_that_is_no_scalar_gets_its_frameworks_error(fake, read, shape):
    assert read(fake(np.zeros(shape))) == fakes.OWN_ITEM


def test_a_type_that_fvm_lacks_is_left_to_the_framework(fake, read):
    assert read(fake(np.longdouble(1))) == fakes.OWN_ITEM


@pytest.mark.usefixtures("fake_frameworks")
class TestOneFramework:
    @pytest.mark.parametrize(
        ("bits", "dtype", "expected"),
        [
            (np.uint16(0xC0A0), (4, 16, 1), -5.0),
            (np.uint8(0x7E), (10, 8, 1), 448.0),
            (np.uint32(0xC000_3C00), (5, 32, 1), 1 - 2j),
            (np.uint8(0x11), (17, 4, 2), fakes.OWN_ITEM),
        ],
        ids=["bfloat16", "float8_e4m3fn", "complex32", "float4_e2m1fn_x2"],
    )
    def test_types_that_numpy_lacks(self, driver, read, bits, dtype, expected):
        assert read(fakes.Torch(driver, bits, dlpack_dtype=dtype)) == expected

    @pytest.mark.parametrize(
        ("stored", "negative", "conjugate", "expected"),
        [
            (0.0, True, False, -0.0),
            (np.float32(0), True, False, -0.0),
            (1 + 2j, True, False, -1 - 2j),
            (1 + 2j, False, True, 1 - 2j),
            (1 + 2j, True, True, -1 + 2j),
            (np.uint8(3), True, False, fakes.OWN_ITEM),
        ],
    )
    def test_negative_and_conjugate_views(self, driver, read, stored, negative, conjugate, expected):
        view = fakes.Torch(driver, stored)
        view.negative, view.conjugate = negative, conjugate
        assert repr(read(view)) == repr(expected)

    def test_a_byte_offset_is_added(self, driver, read):
        array = fakes.Jax(driver, np.int32([1, 2, 3]))
        array.size, array.info.ndim, array.info.byte_offset = 1, 0, 8
        assert read(array) == 3

    def test_only_a_pending_read_asks_jax_for_a_copy(self, driver):
        array = fakes.Jax(driver, 1)
        assert (fvm.item(array), array.exported_a_copy) == (1, False)
        assert (fvm.item_async(array).result(), array.exported_a_copy) == (1, True)

    def test_swapped_bytes_are_left_to_cupy(self, driver, read):
        assert read(fakes.Cupy(driver, np.array(1, np.dtype("i4").newbyteorder()))) == fakes.OWN_ITEM

    @pytest.mark.parametrize("base", [fakes.Torch, fakes.Cupy])
    def test_a_subclass_keeps_its_own_item(self, driver, read, base):
        assert read(type("Subclass", (base,), {})(driver, 1.0)) == fakes.OWN_ITEM

    @pytest.mark.parametrize("kind", [fakes.Torch, fakes.Jax])
    def test_host_memory_is_left_to_the_framework(self, driver, read, kind):
        array = kind(driver, 1.0)
        array.info.device.type = abi.CPU
        assert read(array) == fakes.OWN_ITEM

    def test_a_batch_keeps_its_order_and_waits_once_for_each_stream(self, driver):
        kinds = [fakes.Torch, fakes.Jax, fakes.Cupy, lambda _, value: np.array(value)]
        arrays = [kinds[i % 4](driver, VALUES[i % len(VALUES)]) for i in range(64)]
        before = abi.device_reads()
        assert repr(fvm.items(iter(arrays))) == repr([VALUES[i % len(VALUES)].item() for i in range(64)])
        assert abi.device_reads() - before == 2

    @pytest.mark.parametrize("kind", [fakes.Torch, fakes.Cupy])
    def test_a_batch_spans_devices(self, driver, monkeypatch, kind):
        if driver.device_count() < 2:
            pytest.skip("needs two devices")
        monkeypatch.delitem(fakes.streams, 0)
        with driver.on_device(1):
            far = kind(driver, 1, device=1)
        before = abi.device_reads()
        assert fvm.items([far, kind(driver, 2), far]) == [1, 2, 1]
        assert abi.device_reads() - before == 2

    def test_a_batch_may_exceed_the_librarys_limit(self, driver):
        fvm.prepare(0)
        pair = [fakes.Torch(driver, 1), fakes.Torch(driver, 2)]
        assert fvm.items(pair * 32769) == [1, 2] * 32769

    @pytest.mark.parametrize("device", [0, "cuda", "cuda:0"])
    def test_a_prepared_device_gathers_a_batch(self, driver, device):
        fvm.prepare(device)
        arrays = [fakes.Cupy(driver, i) for i in range(64)]
        before = fvm.counters()["reads_gathered"]
        # A new thread, since one whose kernels have starved, as on a shared GPU, copies for a while.
        with ThreadPoolExecutor(1) as pool:
            assert pool.submit(fvm.items, arrays).result() == list(range(64))
        assert fvm.counters()["reads_gathered"] == before + 1


def test_numpy_needs_no_gpu(read):
    values = [*VALUES, np.float32(1.5), np.array("text"), np.arange(10)[::-3][1:2]]
    assert [repr(read(value)) for value in values] == [repr(value.item()) for value in values]
    with pytest.raises(ValueError, match="size 1"):
        read(np.zeros(2))


def test_what_is_no_array_is_refused(read):
    with pytest.raises(AttributeError, match="'str' object has no attribute 'item'"):
        read("text")


@pytest.mark.parametrize("read", [fvm.item, fvm.lazy_item])
def test_a_list_in_place_of_one_array_names_the_call_that_takes_lists(read):
    with pytest.raises(AttributeError, match=r"a list has no item.*fvm\.items"):
        read([np.zeros(1)])


def test_a_batch_is_any_iterable():
    assert fvm.items([]) == []
    with pytest.raises(TypeError, match="not iterable"):
        fvm.items(1)


def test_a_bad_pointer_is_an_error(fake, read):
    array = fake(1.0)
    array.address = array.info.data = 0x1000
    with pytest.raises(fvm.Error) as error:
        read(array)
    assert error.value.status == "FVM_ERR_INVALID_ARGUMENT"


def test_no_reference_is_leaked(fake, read):
    good, bad = fake(1.0), fake(1.0)
    bad.address = bad.info.data = 0x1000
    before = sys.getrefcount(good), sys.getrefcount(bad)
    read(good)
    with pytest.raises(fvm.Error):
        read(bad)
    with pytest.raises(AttributeError):
        fvm.items([good, None])
    assert (sys.getrefcount(good), sys.getrefcount(bad)) == before
