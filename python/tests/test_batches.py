"""Nested containers, and when a batch is fetched by a kernel."""

import random
from collections import OrderedDict, defaultdict, namedtuple
from fractions import Fraction

import abi
import fakes
import numpy as np
import pytest
from setups import with_fakes

import fvm

Pair = namedtuple("Pair", "low high")


@pytest.fixture(params=[fvm.items, lambda tree: fvm.item_async(tree).result()], ids=["items", "item_async"])
def read_all(request):
    return request.param


def test_metrics_keep_their_shape_and_cost_one_wait(fake, read_all):
    before = abi.device_reads()
    metrics = read_all({"loss": fake(0.5), "lr": 0.1, "top": [fake(1), fake(True)], 3: (fake(2j), {}, np.float64(4))})
    assert repr(metrics) == repr({"loss": 0.5, "lr": 0.1, "top": [1, True], 3: (2j, {}, 4.0)})
    assert abi.device_reads() == before + 1


def test_the_standard_containers_keep_their_type(read_all):
    def tree(one):
        return [Pair(one, Fraction(1, 3)), OrderedDict(b=one, a=2), defaultdict(list, c=one)]

    assert repr(read_all(tree(np.array(1)))) == repr(tree(1))


@pytest.mark.usefixtures("fake_frameworks")
def test_random_trees_keep_their_shape(driver, read_all):
    arrays = [kind(driver, i) for i, kind in enumerate([fakes.Torch, fakes.Cupy, fakes.Jax, fakes.Numba] * 2)]

    def grow(chance, leaves, depth):
        kind = chance.choice([list, tuple, dict, *[None] * depth])
        if kind is None:
            return chance.choice(leaves)
        children = [grow(chance, leaves, depth + 2) for _ in range(chance.randrange(4))]
        return kind(enumerate(children) if kind is dict else children)

    for seed in range(100):
        tree, expected = ([grow(random.Random(seed), [*leaves, 0.5], 0)] for leaves in (arrays, range(8)))
        assert repr(read_all(tree)) == repr(expected), seed


def test_the_outermost_iterable_gives_a_list_from_items_and_its_own_shape_from_item_async():
    pair = (np.array(1), (2,))
    assert fvm.items(pair) == fvm.items(iter(pair)) == fvm.items(dict(enumerate(pair)).values()) == [1, (2,)]
    assert fvm.item_async(pair).result() == (1, (2,))


def test_a_container_may_appear_twice_but_not_inside_itself(read_all):
    shared = [np.array(1)]
    assert read_all([shared, shared]) == [[1], [1]]
    shared.append({"again": shared})
    with pytest.raises(ValueError, match="holds itself"):
        read_all(shared)


def test_a_pending_read_keeps_the_shape_as_of_its_start(fake):
    metrics = {"losses": [fake(1.0)]}
    pending = fvm.item_async(metrics)
    metrics["losses"].append(2)
    metrics["step"] = 3
    assert pending.result() == {"losses": [1.0]}


# A device stays prepared, so these need a process of their own. The fake PyTorch has no kernel to offer.
GATHERING = """
tensors = [fakes.Torch(driver, value) for value in range(20)]
{prelude}
assert fvm.items(tensors) == fvm.item_async(tensors).result() == list(range(20))
print(fvm.counters()["reads_gathered"] > 0)
"""


@pytest.mark.usefixtures("driver")
@pytest.mark.parametrize(
    ("prelude", "environment", "gathers"),
    [
        ("", {}, False),
        ("fvm.prepare(0)", {}, True),
        ("fvm.prepare()", {}, True),
        ("fvm.prepare(0)", {"FVM_TRANSPORT": " Copy"}, False),
    ],
    ids=["unprepared", "prepared", "current device prepared", "kernels forbidden"],
)
def test_a_batch_launches_a_kernel_only_after_prepare(prelude, environment, gathers):
    run = with_fakes(GATHERING.format(prelude=prelude), **environment)
    assert run.stdout == f"{gathers}\n", run.stderr
