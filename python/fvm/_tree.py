"""Takes nested dicts, lists and tuples apart, and builds the same shape again around other leaves."""

import functools
from collections import OrderedDict, defaultdict
from collections.abc import Callable
from typing import Any

# Gets the new leaves, in order. It holds none of the old containers, which may change before it runs.
Build = Callable[[list[Any]], Any]


def flatten(tree: Any) -> tuple[list[Any], Build]:
    leaves: list[Any] = []
    return leaves, _take_apart(tree, leaves, ())


def _take_apart(node: Any, leaves: list[Any], above: tuple[Any, ...]) -> Build:
    if not isinstance(node, (dict, list, tuple)):
        index = len(leaves)
        leaves.append(node)
        return lambda values: values[index]
    if any(node is outer for outer in above):
        raise ValueError(f"fvm cannot read a {type(node).__name__} that holds itself")
    make, path = _maker(node), (*above, node)
    parts = [_take_apart(child, leaves, path) for child in (node.values() if isinstance(node, dict) else node)]
    return lambda values: make([part(values) for part in parts])


def _maker(node: Any) -> Build:
    """The standard library's kinds are kept. Any other subclass gives its base, since its constructor is unknown."""
    if isinstance(node, list):
        return list
    if isinstance(node, tuple):
        return getattr(type(node), "_make", tuple)
    keys = list(node)
    kind: Any = OrderedDict if isinstance(node, OrderedDict) else dict
    if isinstance(node, defaultdict):
        kind = functools.partial(defaultdict, node.default_factory)
    return lambda values: kind([(key, values[index]) for index, key in enumerate(keys)])
