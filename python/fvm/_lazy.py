"""A number that is still on its way from the GPU, and arithmetic on it that does not wait.

Each operation is kept as it was written and carried out later on the real values, so the result is the same to the last
bit. An expression that has grown deep works out all that it can without waiting, and so forgets the reads that have
landed. Nothing here recurses.
"""

import math
import numbers
import operator
import sys
from collections.abc import Callable
from typing import Any

from fvm import _native, _tree

# An expression is first worked out at this depth, and again whenever the part that had to stay has doubled.
_FIRST_LIMIT = 32

_PLAIN = (float, int, bool, complex)
_UFUNCS = frozenset(("add", "subtract", "multiply", "divide", "true_divide", "floor_divide"))
_first = operator.itemgetter(0)


def _deferred(function: Callable[[Any, Any], Any]) -> tuple[Any, Any]:
    """An operator's method, and its reflected one."""

    def method(self: "LazyNumber", other: Any) -> Any:
        return _apply(function, self, other) if _is_number(other) else function(self.item(), other)

    def reflected(self: "LazyNumber", other: Any) -> Any:
        return _apply(function, other, self) if _is_number(other) else function(other, self.item())

    return method, reflected


def _deferred_unary(function: Callable[[Any], Any]) -> Any:
    def of_the_first(value: Any, _: None) -> Any:
        return function(value)

    return lambda self: _apply(of_the_first, self, None)


def _forwarded(name: str) -> property:
    return property(lambda self: getattr(self.item(), name))


def _waiting(function: Callable[..., Any]) -> Any:
    return lambda self, *others: function(self.item(), *map(_real, others))


class LazyNumber:
    """What `fvm.lazy_item` returns. Arithmetic with numbers gives another, and every other use waits for the value.

    An error of that arithmetic, such as a division by zero, is raised where the value is used.
    """

    __slots__ = ("_depth", "_limit", "_value", "_work")
    __module__ = "fvm"

    def __init__(self, work: "_native.Pending | tuple[Any, Any, Any]", depth: int, limit: int) -> None:
        # A read, or a function and its two operands. It is None once `_value` holds the number, or the error.
        self._work: _native.Pending | tuple[Any, Any, Any] | None = work
        self._value: Any
        self._depth, self._limit = depth, limit

    def item(self) -> Any:
        """Waits, and returns the plain ``float``, ``int``, ``bool`` or ``complex``."""
        if self._work is not None:
            _work_out(self, wait=True)
        if isinstance(self._value, Exception):
            raise self._value.with_traceback(None)
        return self._value

    __add__, __radd__ = _deferred(operator.add)
    __sub__, __rsub__ = _deferred(operator.sub)
    __mul__, __rmul__ = _deferred(operator.mul)
    __truediv__, __rtruediv__ = _deferred(operator.truediv)
    __floordiv__, __rfloordiv__ = _deferred(operator.floordiv)
    __mod__, __rmod__ = _deferred(operator.mod)
    __pow__, __rpow__ = _deferred(operator.pow)
    __and__, __rand__ = _deferred(operator.and_)
    __or__, __ror__ = _deferred(operator.or_)
    __xor__, __rxor__ = _deferred(operator.xor)
    __lshift__, __rlshift__ = _deferred(operator.lshift)
    __rshift__, __rrshift__ = _deferred(operator.rshift)

    __neg__, __pos__ = _deferred_unary(operator.neg), _deferred_unary(operator.pos)
    __abs__, __invert__ = _deferred_unary(operator.abs), _deferred_unary(operator.invert)

    __eq__, __ne__, __hash__ = _waiting(operator.eq), _waiting(operator.ne), _waiting(hash)
    __lt__, __le__ = _waiting(operator.lt), _waiting(operator.le)
    __gt__, __ge__ = _waiting(operator.gt), _waiting(operator.ge)
    __bool__, __int__, __index__ = _waiting(bool), _waiting(int), _waiting(operator.index)
    __float__, __complex__ = _waiting(float), _waiting(complex)
    __round__, __trunc__ = _waiting(round), _waiting(math.trunc)
    __floor__, __ceil__ = _waiting(math.floor), _waiting(math.ceil)
    __divmod__, __rdivmod__ = _waiting(divmod), _waiting(lambda value, other: divmod(other, value))
    __repr__, __str__, __format__ = _waiting(repr), _waiting(str), _waiting(format)

    def __reduce__(self) -> tuple[Any, ...]:
        """It is pickled and copied as the plain number, so that loading it does not need fvm."""
        return operator.getitem, ((self.item(),), 0)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return sys.modules["numpy"].array(self.item(), dtype)

    # Without these two, `array += lazy` would bind the name to a new array, and leave the old one as it was.

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        if method == "__call__" and ufunc.__name__ in _UFUNCS and not options and all(map(_is_number, inputs)):
            return _apply(ufunc, *inputs)
        return _call_with_real_numbers(getattr(ufunc, method), inputs, options)

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return _call_with_real_numbers(function, args, kwargs or {})


numbers.Number.register(LazyNumber)
# Such as `real` and `is_integer`. A __getattr__ would slow down the class's own attributes.
for _name in {name for kind in _PLAIN for name in dir(kind) if not name.startswith("_")}:
    setattr(LazyNumber, _name, _forwarded(_name))


def start(array: Any) -> LazyNumber:
    if type(array) is LazyNumber:
        return array
    # The read holds its array until it lands. A loss must not hold a whole step's activations for that long.
    if getattr(array, "grad_fn", None) is not None:
        array = array.detach()
    return LazyNumber(_native.start([array], _first), 0, _FIRST_LIMIT)


def _is_number(value: Any) -> bool:
    """Whether it is sure to mean the same later. An array may have changed by then."""
    return type(value) is LazyNumber or type(value) in _PLAIN or isinstance(value, numbers.Complex)


def _is_open(value: Any) -> bool:
    return type(value) is LazyNumber and value._work is not None


def _real(value: Any) -> Any:
    return value.item() if type(value) is LazyNumber else value


def _call_with_real_numbers(function: Any, arguments: Any, options: Any) -> Any:
    leaves, build = _tree.flatten((arguments, options))
    arguments, options = build([_real(leaf) for leaf in leaves])
    return function(*arguments, **options)


def _apply(function: Callable[[Any, Any], Any], first: Any, second: Any) -> LazyNumber:
    depth, limit = 0, _FIRST_LIMIT
    if _is_open(first):
        depth, limit = first._depth, first._limit
    if _is_open(second) and second._depth >= depth:
        depth, limit = second._depth, second._limit
    result = LazyNumber((function, first, second), depth + 1, limit)
    if depth >= limit:
        _work_out(result, wait=False)
    return result


def _work_out(root: LazyNumber, *, wait: bool) -> None:
    """Gives `root` and all below it their values. Without `wait`, it leaves those that depend on a read in flight.

    Two threads may do this at once, and a signal handler may interrupt it: each step has the same result when repeated.
    """
    stack, left = [root], {}
    while stack:
        number = stack[-1]
        work = number._work
        if isinstance(work, tuple):
            function, first, second = work
            if wait and _is_open(first) and _is_open(second):
                # In a running sum the shallower operand is the newer read. One wait for that one covers the others.
                stack.append(first if first._depth < second._depth else second)
                continue
            depth = 0
            if type(first) is LazyNumber:
                if first._work is None:
                    first = first._value
                elif id(first) in left:
                    depth = first._depth + 1
                else:
                    stack.append(first)
                    continue
            if type(second) is LazyNumber:
                if second._work is None:
                    second = second._value
                elif id(second) in left:
                    depth = max(depth, second._depth + 1)
                else:
                    stack.append(second)
                    continue
            if depth:
                number._depth, left[id(number)] = depth, number
            else:
                number._value, number._work = _outcome(function, first, second), None
        elif work is not None:
            if wait or work.done():
                try:
                    number._value, number._work = work.result(), None
                except _native.Error as error:
                    if wait:  # It may be a timeout, which is no outcome: the next use waits again.
                        raise
                    number._value, number._work = error.with_traceback(None), None
            else:
                left[id(number)] = number
        stack.pop()
    for number in left.values():
        number._limit = max(_FIRST_LIMIT, 2 * root._depth)


def _outcome(function: Callable[[Any, Any], Any], first: Any, second: Any) -> Any:
    """The result, or else the first error."""
    try:
        return function(first, second)
    except (ArithmeticError, TypeError, ValueError, Warning) as error:
        # An operand that is an error has failed here too, since no arithmetic takes one.
        return next(each for each in (first, second, error) if isinstance(each, Exception)).with_traceback(None)
