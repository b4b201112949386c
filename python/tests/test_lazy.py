"""fvm.lazy_item. The tests that take the `read` fixture cover its values and its waits too."""

import copy
import json
import math
import operator
import pickle
import random
import statistics
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

import fakes
import numpy as np
import pytest

import fvm

pytestmark = pytest.mark.usefixtures("fake_frameworks")

ARITHMETIC = [operator.add, operator.sub, operator.mul, operator.truediv, operator.floordiv, operator.mod]
USES = [
    *(repr, str, float, int, bool, complex, hash, round, math.floor, math.ceil, math.trunc, math.sqrt, math.isnan),
    *(operator.index, copy.copy, copy.deepcopy, fvm.item, np.asarray, np.isfinite, np.float32),
    lambda x: f"{x:8.3f} {x} {x!r}",
    lambda x: "%.2f %d" % (x, x),  # noqa: UP031
    lambda x: (x < 3, x <= 3, x == 3, x != 3, 3 > x, 3 >= x, x == x, x == "3"),  # noqa: SIM300
    lambda x: (round(x, 1), divmod(x, 2), divmod(7, x), min(x, 100), sorted([4, x, 1])),
    lambda x: (-x, +x, abs(-x), x**2, 2**x, x + Fraction(1, 3), x * 1j),
    lambda x: (x & 1, 1 | x, x ^ 2, x << 1, 64 >> x),
    lambda x: (x.real, x.imag, x.conjugate()),
    lambda x: x.is_integer(),
    lambda x: [0] * x,
    lambda x: json.dumps(float(x)),
    lambda x: statistics.fmean([x, 2]),
    lambda x: (np.mean([x, x]), np.array([x, x]), np.ones(2, np.float32) * x, x - np.ones(2, np.float32)),
    lambda x: (np.float32(0.1) * x, x * np.float32(0.1)),
]


def outcome(function, *arguments):
    try:
        return repr(function(*arguments))
    except (ArithmeticError, AttributeError, TypeError) as error:
        return type(error)


@pytest.mark.parametrize("value", [2.7, 3, True], ids=type)
def test_every_use_gives_what_the_plain_number_gives(driver, value):
    array = fakes.Cupy(driver, value)
    for index, use in enumerate(USES):
        assert outcome(use, fvm.lazy_item(array)) == outcome(use, value), index


def test_arithmetic_does_not_wait_and_uses_the_values_as_of_each_call(driver):
    array = fakes.Torch(driver, np.int32(0))
    with driver.gate(array.stream):
        total = 0.0
        for value in range(1, 101):
            driver.store(array.stream, array.address, value)
            total += fvm.lazy_item(array) * 2
        mean = np.float64(1) * abs(1 - total - 1) / fvm.lazy_item(array)
        assert driver.is_busy(array.stream)
    assert isinstance(mean, fvm.LazyNumber)
    assert mean == 101


def test_random_expressions_are_equal_to_the_last_bit(driver):
    values = [np.float32(0.1), np.float16(-3.3), 1e300, -0.0, math.nan, np.int8(-7), np.uint64(2**64 - 1), True, 0.3j]
    arrays = [fakes.Cupy(driver, value) for value in values]
    for seed in range(20):
        chance, pairs = random.Random(seed), []
        with driver.gate(arrays[0].stream) as open_gate:
            for step in range(200):
                if step == seed * 10:
                    open_gate()
                array = chance.choice(arrays)
                operands = [(fvm.lazy_item(array), array.value.item()), *pairs[-3:], (0.7, 0.7)]
                (a, plain_a), (b, plain_b) = chance.sample(operands, 2)
                function = chance.choice(ARITHMETIC)
                if isinstance(outcome(function, plain_a, plain_b), str):
                    pairs.append((function(a, b), function(plain_a, plain_b)))
        assert [repr(lazy) for lazy, _ in reversed(pairs)] == [repr(plain) for _, plain in reversed(pairs)], seed


def test_an_error_of_arithmetic_is_raised_at_each_use_and_not_before(driver):
    total = 1 / fvm.lazy_item(fakes.Cupy(driver, 0))
    driver.synchronize()
    for step in range(100):
        total = [1 + total, total * np.float32(2), -total, Fraction(1, 2) ** total][step % 4]
    for _ in range(2):
        with pytest.raises(ZeroDivisionError):
            float(total)


def test_it_is_pickled_as_a_plain_number_that_needs_no_fvm(driver):
    data = pickle.dumps({"loss": fvm.lazy_item(fakes.Cupy(driver, 2.5)) + 1})
    assert b"fvm" not in data
    assert type(pickle.loads(data)["loss"]) is float
    assert pickle.loads(data) == {"loss": 3.5}


def test_an_array_is_changed_in_place_and_is_used_as_it_is_now():
    array = alias = np.zeros(2)
    array += fvm.lazy_item(1.5)
    product = fvm.lazy_item(2) * array
    array += 1
    assert array is alias
    assert (alias.tolist(), product.tolist()) == ([2.5, 2.5], [3, 3])


def test_a_long_sum_takes_flat_memory(driver):
    array, total, expected, blocks = fakes.Cupy(driver, np.float32(0.1)), 0, 0, []
    for step in range(1, 100_001):
        total += fvm.lazy_item(array if step % 50 == 0 else 0.25)
        expected += array.value.item() if step % 50 == 0 else 0.25
        if step % 1000 == 0:
            driver.synchronize()
            blocks.append(sys.getallocatedblocks())
    assert max(blocks) - min(blocks) < 30_000
    assert total == expected


def test_a_deep_expression_that_shares_its_parts_needs_no_recursion(driver):
    array = fakes.Cupy(driver, 2.5)
    with driver.gate(array.stream):
        average, expected, dropped = fvm.lazy_item(array), 2.5, fvm.lazy_item(array)
        for step in range(10_000):
            average += (step - average) / 8
            expected += (step - expected) / 8
            dropped += 1
        del dropped
    assert average == expected


def test_threads_may_wait_for_one_number(driver):
    array = fakes.Cupy(driver, 1)
    with ThreadPoolExecutor(4) as pool, driver.gate(array.stream):
        total = sum(fvm.lazy_item(array) for _ in range(200))
        results = [pool.submit(int, total + each) for each in range(4)]
    assert [each.result() for each in results] == [200, 201, 202, 203]


def test_ctrl_c_leaves_the_number_usable(driver, signal_soon):
    array = fakes.Cupy(driver, 2.5)
    with driver.gate(array.stream):
        total = fvm.lazy_item(array) + 1
        signal_soon()
        with pytest.raises(KeyboardInterrupt):
            float(total)
    assert total == 3.5


def test_a_loss_in_flight_does_not_hold_its_graph(driver):
    loss, detached = fakes.Torch(driver, 2.5), fakes.Torch(driver, 2.5)
    loss.grad_fn, loss.detach = object(), lambda: detached
    with driver.gate(loss.stream):
        alive, lazy = weakref.ref(loss), fvm.lazy_item(loss)
        del loss
        assert not alive()
    assert lazy == 2.5
