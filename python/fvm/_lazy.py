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
_ATTRIBUTES = frozenset(name for kind in _PLAIN for name in dir(kind) if not name.startswith("_"))
_UFUNCS = frozenset(("add", "subtract", "multiply", "divide", "true_divide", "floor_divide"))
_first = operator.itemgetter(0)


def _deferred(function: Callable[[Any, Any], Any]) -> tuple[Any, Any]:
    """An operator's method, and its reflected one."""

    def method(self: "LazyNumber", other: Any) -> Any:
        return _apply(function, self, other) if _is_number(other) else function(self.item(), other)

    def reflected(self: "LazyNumber", other: Any) -> Any:
        return _apply(function, other, self) if _is_number(other) else function(other, self.item())

    return method, reflected


def _waiting(function: Callable[..., Any]) -> Any:
    return lambda self, *others: function(self.item(), *map(_real, others))


class LazyNumber:
    """What `fvm.lazy_item` returns. Arithmetic with numbers gives another, and every other use waits for the value.

    An error of that arithmetic, such as a division by zero, is raised where the value is used.
    """

    __slots__ = ("_depth", "_limit", "_value", "_work")
    __module__ = "fvm"

    def __init__(self, work: "_native.Pending | tuple[Any, ...]", depth: int, limit: int) -> None:
        # A read, or a function and its operands. It is None once `_value` holds the number, or the error.
        self._work: _native.Pending | tuple[Any, ...] | None = work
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

    def __neg__(self) -> "LazyNumber":
        return _apply(operator.neg, self)

    def __pos__(self) -> "LazyNumber":
        return _apply(operator.pos, self)

    def __abs__(self) -> "LazyNumber":
        return _apply(operator.abs, self)

    def __invert__(self) -> "LazyNumber":
        return _apply(operator.invert, self)

    __eq__, __ne__, __hash__ = _waiting(operator.eq), _waiting(operator.ne), _waiting(hash)
    __lt__, __le__ = _waiting(operator.lt), _waiting(operator.le)
    __gt__, __ge__ = _waiting(operator.gt), _waiting(operator.ge)
    __bool__, __int__, __index__ = _waiting(bool), _waiting(int), _waiting(operator.index)
    __float__, __complex__ = _waiting(float), _waiting(complex)
    __round__, __trunc__ = _waiting(round), _waiting(math.trunc)
    __floor__, __ceil__ = _waiting(math.floor), _waiting(math.ceil)
    __divmod__, __rdivmod__ = _waiting(divmod), _waiting(lambda value, other: divmod(other, value))
    __repr__, __str__, __format__ = _waiting(repr), _waiting(str), _waiting(format)

    def __getattr__(self, name: str) -> Any:
        if name not in _ATTRIBUTES:
            raise AttributeError(f"a lazy number has no attribute {name!r}")
        return getattr(self.item(), name)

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


def _real(value: Any) -> Any:
    return value.item() if type(value) is LazyNumber else value


def _call_with_real_numbers(function: Any, arguments: Any, options: Any) -> Any:
    leaves, build = _tree.flatten((arguments, options))
    arguments, options = build([_real(leaf) for leaf in leaves])
    return function(*arguments, **options)


def _apply(*work: Any) -> LazyNumber:
    """The result of a function and its operands."""
    depth, limit = 0, _FIRST_LIMIT
    for operand in work:
        if type(operand) is LazyNumber and operand._work is not None:
            if operand._depth > depth:
                depth = operand._depth
            if operand._limit > limit:
                limit = operand._limit
    result = LazyNumber(work, depth + 1, limit)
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
            unknown = [each for each in work if type(each) is LazyNumber and each._work is not None]
            if not unknown:
                number._value, number._work = _outcome(*work), None
            elif unseen := [each for each in unknown if id(each) not in left]:
                stack += unseen
                continue
            else:
                number._depth = 1 + max(each._depth for each in unknown)
                left[id(number)] = number
        elif work is not None:
            if wait:  # A timeout or Ctrl-C is no outcome: the next use waits again.
                number._value, number._work = work.result(), None
            elif work.done():
                number._value, number._work = _outcome(work.result), None
            else:
                left[id(number)] = number
        stack.pop()
    for number in left.values():
        number._limit = max(_FIRST_LIMIT, 2 * root._depth)


def _outcome(function: Callable[..., Any], *operands: Any) -> Any:
    """The result for operands that are all known, or else the first error."""
    values = []
    for operand in operands:
        value = operand._value if type(operand) is LazyNumber else operand
        if isinstance(value, Exception):
            return value
        values.append(value)
    try:
        return function(*values)
    except (ArithmeticError, TypeError, ValueError, Warning, _native.Error) as error:
        return error.with_traceback(None)
