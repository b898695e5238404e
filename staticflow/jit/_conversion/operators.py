"""What converted code calls. Each does what Python does, unless it meets a Variable."""

from __future__ import annotations

import functools
import itertools
import math
import operator
import sys
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from staticflow import tensor
from staticflow._engine.eager.recording import CONTEXT
from staticflow._engine.eager.tensor import Sizes, Tensor
from staticflow._engine.graph import BOOL, FLOAT32, INT64, kind_of
from staticflow._engine.program import Variable
from staticflow._engine.program.transaction import atomic
from staticflow.jit._conversion import functions, regions
from staticflow.jit._conversion.in_place import Writable, in_place_form
from staticflow.jit._conversion.regions import Code, Dead, truth
from staticflow.jit._conversion.stand_ins import GrowingList, Number, as_number, is_number
from staticflow.jit._conversion.state import Snapshot
from staticflow.static.host import Assert, Print


@contextmanager
def converting() -> Iterator[None]:
    """Have layers convert their `forward`, even if a library's code calls them."""
    outer, CONTEXT.convert = CONTEXT.convert, callee
    try:
        yield
    finally:
        CONTEXT.convert = outer


def callee(function: Any) -> Any:
    if getattr(function, "__module__", None) in ("builtins", "math"):
        return _BUILTINS.get(function, function)
    return in_place_form(function) or functions.converted(function, sys.modules[__name__])


def negation(x: Any) -> Any:
    return as_number(tensor.logical_not(truth(x))) if isinstance(x, Variable) else not x


def choice(condition: Any, if_true: Code, if_false: Code, dead: Dead = ()) -> Any:
    if isinstance(condition, Variable):
        return regions.branch(truth(condition), if_true, if_false, dead)
    return if_true() if condition else if_false()


def both(left: Any, right: Code) -> Any:
    return choice(left, lambda: _like(left, right()), lambda: left)


def either(left: Any, right: Code) -> Any:
    return choice(left, lambda: left, lambda: _like(left, right()))


def _like(left: Any, right: Any) -> Any:
    """Beside a bool tensor, only the truth of the other operand is kept."""
    if not (isinstance(left, Variable) and left.dtype == BOOL):
        return right
    return truth(right) if isinstance(right, Variable) else bool(right)


def chain(left: Any, compare: Callable[[Any, Any], Any], right: Code, *rest: Any) -> Any:
    holds = compare(left, middle := right())
    return both(holds, lambda: chain(middle, *rest)) if rest else holds


def is_among(x: Any, items: Any) -> Any:
    if isinstance(items, list | tuple | set) and any(isinstance(y, Number) for y in (x, *items)):
        return _fold(either, False, (x == y for y in items))
    return x in items


def cells_of(names: Collection[str], *code: Any) -> Dead:
    pairs = [zip(x.__code__.co_freevars, x.__closure__ or (), strict=True) for x in code]
    return {id(cell) for name, cell in itertools.chain(*pairs) if name in names}


def if_statement(if_true: Code, if_false: Code, condition: Any, dead: Dead) -> None:
    choice(condition, if_true, if_false, dead)


def while_statement(test: Code, turn: Code, has_stopped: Code, dead: Dead) -> None:
    """Python runs the turns until a tensor decides on the next."""

    def goes_on() -> Any:
        return both(negation(has_stopped()), test)

    while not isinstance(condition := goes_on(), Variable):
        if not condition:
            return
        turn()
    regions.loop(truth(condition), turn, goes_on, dead)


class _Counted:
    """A sequence whose length is a tensor."""

    def __init__(self, length: Any, item: Callable[[Any], Any]) -> None:
        self.length, self.item = length, item

    def __iter__(self) -> Iterator[Any]:
        regions.refuse("a tensor decides the length of this, so only a for statement can take it")


def _counted(items: Any) -> _Counted:
    if isinstance(items, _Counted):
        return items
    if isinstance(items, range):
        return _Counted(len(items), lambda i: items.start + i * items.step)
    if not isinstance(items, Variable):
        regions.refuse(f"a {type(items).__name__} cannot be zipped with a length that is a tensor")
    return _Counted(_len(items), items.__getitem__)


def _is_open(items: Any) -> bool:
    is_tensor = isinstance(items, Variable) and items.shape[:1] == (-1,)
    return is_tensor or isinstance(items, _Counted | GrowingList)


def for_statement(turn: Callable[[Any], None], items: Any, has_stopped: Code, dead: Dead) -> None:
    if _is_open(items):
        _count_through(turn, _counted(items), has_stopped, dead)
        return
    may_loop = isinstance(items, range)
    for done, item in enumerate(items):
        if may_loop and isinstance(has_stopped(), Variable):
            may_loop, snapshot = False, Snapshot([turn])
            # A body that needs a Python integer, as the index of a list is, is written out instead.
            with suppress(TypeError, NotImplementedError), atomic():
                _count_through(turn, _counted(items[done:]), has_stopped, dead)
                return
            snapshot.take_changes()
        _turn_unless(has_stopped(), turn, item, dead)
        if has_stopped() is True:
            return


def _turn_unless(stop: Any, turn: Callable[[Any], None], item: Any, dead: Dead) -> None:
    choice(stop, lambda: None, lambda: turn(item), dead)


def _count_through(
    turn: Callable[[Any], None], items: _Counted, has_stopped: Code, dead: Dead
) -> None:
    position: Any = 0

    def counted_turn() -> None:
        nonlocal position
        turn(items.item(position))
        position += 1

    def goes_on() -> Any:
        is_left = position < items.length
        return both(negation(has_stopped()), lambda: is_left)

    regions.loop(truth(goes_on()), counted_turn, goes_on, dead)


def asserted(condition: Any) -> Any:
    if not isinstance(condition, Variable):
        return condition
    Assert(truth(condition))
    return True


def before_raise() -> None:
    if regions.OPEN.regions:
        regions.refuse("a tensor decides whether this raises, so write it as an assert")


def writable(x: Any) -> Any:
    return Writable(x) if isinstance(x, Variable) else x


class _Shape(Sizes):
    def __eq__(self, other: object) -> Any:
        if not isinstance(other, list | tuple) or len(other) != len(self):
            return False
        answers = list(map(operator.eq, self, other))
        open_ones = [x for x in answers if isinstance(x, Variable)]
        if not all(x for x in answers if not isinstance(x, Variable)):
            return False
        return functools.reduce(operator.and_, open_ones) if open_ones else True

    def __ne__(self, other: object) -> Any:
        return negation(self == other)

    def __getitem__(self, index: Any) -> Any:
        found = list.__getitem__(self, index)
        return _Shape(found) if isinstance(index, slice) else found


def _shape(x: Variable) -> _Shape:
    sizes: Any = tensor.attributes.sizes(x)
    sizes = [as_number(n, INT64) if isinstance(n, Variable) else n for n in sizes]
    return _Shape(sizes)


def attribute(x: Any, name: str) -> Any:
    """Give a Variable the attributes of a dynamic tensor, with Variables for what is not known."""
    if not isinstance(x, Variable) or (isinstance(x, Tensor) and not x.persistable):
        return getattr(x, name)
    if name in ("shape", "size"):
        return _shape(x) if name == "shape" else math.prod(_shape(x))
    if name in ("numpy", "tolist"):
        return functools.partial(_values, x, name)
    return functools.partial(_item, x) if name == "item" else vars(Tensor)[name].__get__(x)


def _item(x: Variable, *position: Any) -> Variable:
    element = x[position] if len(position) > 1 else x.flatten()[position] if position else x
    return as_number(element.detach())


def _values(x: Variable, method: str) -> Any:
    """As in Paddle, a tensor stands for its own values, unless they are constants."""
    if not x.persistable:
        with suppress(TypeError):
            return getattr(x, method)()
    return x.detach()


def _len(x: Any) -> Any:
    if isinstance(x, GrowingList):
        return as_number(tensor.array_length(x))
    if isinstance(x, _Counted):
        return x.length
    return _shape(x)[0] if isinstance(x, Variable) and x.ndim else len(x)


def _range(*bounds: Any) -> Any:
    if not any(isinstance(x, Variable) for x in bounds):
        return range(*bounds)
    if any(isinstance(x, Variable) and kind_of(x.dtype) == "f" for x in bounds):
        raise TypeError("range takes integers, not a tensor of floats")
    numbers: Any = [_int(x) for x in bounds]
    start, stop, step = [*([0, *numbers] if len(numbers) == 1 else numbers), 1][:3]
    # Paddle rounds a negative quotient the other way, so none is formed.
    length = (_abs(stop - start) + _abs(step) - 1) // _abs(step) * ((stop - start) * step > 0)
    return _Counted(length, lambda i: start + i * step)


def _enumerate(items: Any, start: Any = 0) -> Any:
    if not _is_open(items):
        return enumerate(items, start)
    counted = _counted(items)
    return _Counted(counted.length, lambda i: (start + i, counted.item(i)))


def _reversed(items: Any) -> Any:
    if not _is_open(items):
        return reversed(list(items) if isinstance(items, Variable) else items)
    counted = _counted(items)
    return _Counted(counted.length, lambda i: counted.item(counted.length - 1 - i))


def _zip(*given: Any, **options: Any) -> Any:
    if not any(map(_is_open, given)):
        return zip(*given, **options)  # noqa: B905
    parts = list(map(_counted, given))
    for part in parts[1:] if options.get("strict") else ():
        assert asserted(part.length == parts[0].length)
    length = _extreme(min, operator.lt, [x.length for x in parts])
    return _Counted(length, lambda i: tuple(x.item(i) for x in parts))


def _extreme(python: Any, beats: Callable[[Any, Any], Any], *given: Any, **options: Any) -> Any:
    items = list(given[0]) if len(given) == 1 else given
    if options or not any(isinstance(x, Variable) for x in items):
        return python(items, **options)
    return functools.reduce(lambda a, b: choice(beats(b, a), lambda: b, lambda: a), items)


def _as(python: type, dtype: Any, *given: Any, **options: Any) -> Any:
    if len(given) == 1 and isinstance(given[0], Variable):
        return truth(given[0]) if python is bool else as_number(given[0].detach(), dtype)
    return python(*given, **options)


_int = functools.partial(_as, int, INT64)


def _abs(x: Any) -> Any:
    if not isinstance(x, Variable):
        return abs(x)
    return as_number(tensor.abs(x)) if is_number(x) else tensor.abs(x)


def _of_a_float(name: str, x: Any, *others: Any) -> Any:
    if others or not isinstance(x, Variable):
        return getattr(math, name)(x, *others)
    return as_number(getattr(tensor, name)(as_number(x.detach(), FLOAT32)))


def _fold(join: Callable[[Any, Code], Any], start: bool, items: Iterable[Any]) -> Any:
    result: Any = start
    for item in items:
        result = join(result, functools.partial(_as, bool, BOOL, item))
        if result is (not start):
            break
    return result


def _isinstance(x: Any, kinds: Any) -> bool:
    if isinstance(x, Number):
        return issubclass({"b": bool, "f": float}.get(kind_of(x.dtype), int), kinds)
    if isinstance(x, GrowingList):
        return issubclass(list, kinds)
    return isinstance(x, kinds) or (isinstance(x, Variable) and issubclass(Tensor, kinds))


def _print(*given: Any, **options: Any) -> None:
    """Tensors are printed in each run, and all else now."""
    tensors = [x for x in given if isinstance(x, Variable) and not isinstance(x, GrowingList)]
    for x in tensors:
        Print(x, print_phase="forward")
    if len(tensors) < len(given) or not given:
        print(*[x for x in given if not isinstance(x, Variable)], **options)


_BUILTINS: dict[Any, Callable[..., Any]] = {
    abs: _abs,
    all: functools.partial(_fold, both, True),
    any: functools.partial(_fold, either, False),
    bool: functools.partial(_as, bool, BOOL),
    enumerate: _enumerate,
    float: functools.partial(_as, float, FLOAT32),
    int: _int,
    isinstance: _isinstance,
    len: _len,
    max: functools.partial(_extreme, max, operator.gt),
    min: functools.partial(_extreme, min, operator.lt),
    print: _print,
    range: _range,
    reversed: _reversed,
    zip: _zip,
    **{getattr(math, x): functools.partial(_of_a_float, x) for x in ("exp", "log", "sqrt")},
}
