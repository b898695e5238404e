"""Records backward passes. Each is one op, unless Python must see a gradient on the way."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from operator import attrgetter

from staticflow._engine.eager.recording import CONTEXT, put_on_tape, record, results_of
from staticflow._engine.eager.running import pending, settle
from staticflow._engine.eager.signatures import Signature
from staticflow._engine.eager.tensor import Tensor
from staticflow._engine.eager.values import LEDGER, Lazy, Node
from staticflow._engine.graph import TensorType
from staticflow._engine.ops import dtype_code
from staticflow._engine.program import BACKWARD_OP
from staticflow._engine.program.mode import MODE

Seed = Tensor | None
"""A gradient. None stands for ones."""

BACKWARD_LISTENERS: weakref.WeakValueDictionary[int, Callable[[list[Tensor]], None]]
BACKWARD_LISTENERS = weakref.WeakValueDictionary()
"""Each is called in turn after a backward pass, with the tensors whose `grad` it has added to."""


@contextmanager
def _recording_gradients(is_on: bool) -> Iterator[None]:
    outer = CONTEXT.is_grad_enabled, CONTEXT.adapt
    CONTEXT.is_grad_enabled, CONTEXT.adapt = is_on, None
    try:
        yield
    finally:
        CONTEXT.is_grad_enabled, CONTEXT.adapt = outer


def _recorded(op_type: str, inputs: Mapping[str, object], **attrs: object) -> Tensor:
    results = record(op_type, inputs, attrs)
    assert results is not None
    return results[0]


def filled(type: TensorType, number: float) -> Tensor:
    attrs = {"shape": list(type.shape), "dtype": dtype_code(type.dtype), "value": number}
    return _recorded("fill_constant", {}, **attrs)


def backward(targets: Sequence[Tensor], seeds: Sequence[Seed], retains_graph: bool) -> None:
    """Add to the `grad` of each leaf that the targets follow from."""
    with LEDGER, _recording_gradients(False):
        reached = []
        for value, grad in _Pass(targets, seeds, None, (), False).run(retains_graph).items():
            tensor = value.held_by()
            if tensor is not None and not tensor.stop_gradient:
                old = tensor._grad
                has_failed = old is not None and old._value.node and old._value.node.error
                if old is not None and not has_failed:
                    grad = _recorded("sum", {"X": [old, grad]})
                tensor._grad, tensor._is_grad_zero = grad, False
                reached.append(tensor)
    for listener in list(BACKWARD_LISTENERS.values()):
        listener(reached)


def gradients(
    targets: Sequence[Tensor],
    seeds: Sequence[Seed],
    sources: Sequence[Tensor],
    constants: Sequence[Tensor],
    retains_graph: bool,
    creates_graph: bool,
) -> list[Tensor | None]:
    """Return the gradient for each source, or None if the targets do not follow from it."""
    with LEDGER, _recording_gradients(creates_graph):
        wanted, blocked = ([x._value for x in given] for given in (sources, constants))
        found = _Pass(targets, seeds, set(wanted), set(blocked), creates_graph).run(retains_graph)
        return [found.get(x) for x in wanted]


class _Pass:
    """Walks the tape from its end, with the gradients so far of the values that are still ahead."""

    def __init__(
        self,
        targets: Sequence[Tensor],
        seeds: Sequence[Seed],
        wanted: Collection[Lazy] | None,
        blocked: Collection[Lazy],
        creates_graph: bool,
    ) -> None:
        """Without `wanted`, it finds the gradients that tensors keep."""
        MODE.show_dynamic()
        if pending().has_update:
            settle()
        self._wanted, self._blocked, self._creates_graph = wanted, blocked, creates_graph
        self._ahead: dict[Lazy, list[Seed]] = {}
        self._found: dict[Lazy, Tensor] = {}
        self._stops: dict[Node, list[Lazy]] = {}
        """The nodes that have results whose gradients Python must see."""
        for target, seed in zip(targets, seeds, strict=True):
            if not target.stop_gradient and target._type.is_float:
                if not target._value.is_derived:
                    target._value.holder = weakref.ref(target)
                self._ahead.setdefault(target._value, []).append(seed)
        self._nodes = self._tape()

    def _tape(self) -> list[Node]:
        """Return the nodes that the gradients pass, from the last to the first."""
        nodes: set[Node] = set()
        seen: set[Lazy] = set(self._blocked)
        values, spent = list(self._ahead), []
        while values:
            value = values.pop()
            if value in seen or not value.is_derived:
                continue
            seen.add(value)
            if (node := value.node) is None or node.is_released:
                spent.append(value)
                continue
            if value.hooks or (value.holder if self._wanted is None else value in self._wanted):
                self._stops.setdefault(node, []).append(value)
            if node not in nodes:
                nodes.add(node)
                values += node.flowing()
        ordered = sorted(nodes, key=attrgetter("serial"))
        if self._wanted is not None:
            ordered = self._leading_to(self._wanted, ordered)
            reached = {*self._ahead, *(x for node in ordered for x in node.operands)}
            spent = [] if reached.issuperset(self._wanted) else spent
        if spent:
            raise RuntimeError(
                "a backward pass has already gone through these ops and let them go; "
                "give that one retain_graph=True, or detach what is carried over from it"
            )
        return ordered[::-1]

    @staticmethod
    def _leading_to(wanted: Collection[Lazy], nodes: Iterable[Node]) -> list[Node]:
        leading: dict[Node | None, None] = {}
        for node in nodes:
            if any(x in wanted or (x.is_derived and x.node in leading) for x in node.flowing()):
                leading[node] = None
        return list(filter(None, leading))

    def run(self, retains_graph: bool) -> dict[Lazy, Tensor]:
        stretch: list[Node] = []
        for node in self._nodes:
            if node in self._stops or node.pull_back:
                self._differentiate(stretch)
                stretch = []
                for value in self._stops.get(node, ()):
                    self._reach(value, value.hooks)
            if node.pull_back:
                self._pull_back(node)
            else:
                stretch.append(node)
        self._differentiate(stretch)
        for value in list(self._ahead):
            holder = value.held_by()
            self._reach(value, value.hooks if holder is None or value.is_derived else holder._hooks)
        for node in () if retains_graph else self._nodes:
            node.is_released, node.leases, node.pull_back = True, (), None
        pending().has_backward = True
        return self._found

    def _total(self, value: Lazy) -> Tensor:
        terms = [filled(value.type, 1.0) if x is None else x for x in self._ahead.pop(value)]
        return terms[0] if len(terms) == 1 else _recorded("sum", {"X": terms})

    def _seed(self, value: Lazy) -> Seed:
        return self._ahead.pop(value)[0] if len(self._ahead[value]) == 1 else self._total(value)

    def _reach(self, value: Lazy, hooks: Mapping[object, object] | None) -> None:
        """All of a value's gradient has arrived."""
        if value not in self._ahead:
            return
        grad = self._total(value)
        for hook in list(hooks.values()) if hooks else ():
            assert callable(hook)
            if (changed := hook(grad)) is not None:
                grad = _checked(changed, value, "a hook")
        self._ahead[value] = [grad]
        if value.holder if self._wanted is None else value in self._wanted:
            is_own = not hooks and grad._value.node and grad._value.node.needs
            self._found[value] = grad if is_own else _recorded("assign", {"X": grad})

    def _pull_back(self, node: Node) -> None:
        assert node.pull_back is not None
        results = {x.index: self._total(x) for x in list(self._ahead) if x.node is node}
        if results:
            operands = node.operands[len(node.signature.types) :]
            grads = node.pull_back([results.get(i) for i in range(len(node.signature.types))])
            flowing = node.flowing()
            for value, grad in zip(operands, grads, strict=True):
                if grad is not None and value in flowing and value not in self._blocked:
                    self._ahead.setdefault(value, []).append(_checked(grad, value, "backward"))

    def _differentiate(self, stretch: list[Node]) -> None:
        """Record one backward op for these nodes, as far as the values that come from outside."""
        inside = set(stretch)
        targets = [x for x in self._ahead if x.is_derived and x.node in inside]
        if not targets:
            return
        reached, sources = {x.node for x in targets}, dict[Lazy, None]()
        nodes = []
        for node in stretch:
            if node in reached:
                nodes.append(node)
                for x in node.flowing():
                    if x.is_derived and x.node in inside and x not in self._blocked:
                        reached.add(x.node)
                    else:
                        sources[x] = None
        seeds = list(map(self._seed, targets))
        if self._creates_graph:
            nodes, targets = _copied(nodes[::-1], targets)
        grads = _record_backward(nodes, targets, seeds, list(sources), self._creates_graph)
        for source, grad in zip(sources, grads, strict=True):
            if source not in self._blocked:
                self._ahead.setdefault(source, []).append(grad)


def _checked(grad: object, value: Lazy, giver: str) -> Tensor:
    if not isinstance(grad, Tensor):
        raise TypeError(f"{giver} must return a Tensor or None, not {type(grad).__name__}")
    if grad._type != value.type:
        raise ValueError(f"{giver} returned {grad._type} as the gradient of {value.type}")
    return grad


def _copied(nodes: Sequence[Node], targets: Sequence[Lazy]) -> tuple[list[Node], list[Lazy]]:
    """A gradient that is differentiated in turn gets forward nodes of its own, right before it.

    So no hook comes between them, and releasing the originals leaves them be.
    """
    copies: dict[Node | None, Node] = {}

    @functools.cache
    def copy_of(value: Lazy) -> Lazy:
        if value.node not in copies or not value.is_derived:
            return value
        copy = Lazy(value.type, copies[value.node], value.index)
        copy.is_derived = True
        return copy

    for node in nodes:
        copy = Node(node.signature, list(map(copy_of, node.operands)), node.flows)
        copy.source, copy.leases = node.source, node.leases
        copy.needs = [copies.get(x, x) for x in node.needs]
        copies[node] = copy
    return list(copies.values()), list(map(copy_of, targets))


@functools.lru_cache(maxsize=256)
def _backward_signature(seeded: tuple[bool, ...], types: tuple[TensorType, ...]) -> Signature:
    inputs = ("Targets", len(seeded)), ("TargetGrads", sum(seeded)), ("Sources", len(types))
    attrs = {"seeded": list(seeded), "no_grad": [], "ends_at_sources": True}
    form = f"{BACKWARD_OP}{seeded}{len(types)}"
    return Signature(BACKWARD_OP, form, inputs, (("Grads", len(types)),), attrs, types)


def _record_backward(
    nodes: Sequence[Node],
    targets: Sequence[Lazy],
    seeds: Sequence[Seed],
    sources: Sequence[Lazy],
    creates_graph: bool,
) -> list[Tensor]:
    given = [x for x in seeds if x is not None]
    seeded = tuple([x is not None for x in seeds])
    signature = _backward_signature(seeded, tuple([x.type for x in sources]))
    node = Node(signature, [*targets, *[x._value for x in given], *sources])
    node.needs = nodes
    if creates_graph:
        is_open = [True] * len(targets) + [not x.stop_gradient for x in given]
        node.flows = sum(flows << i for i, flows in enumerate(is_open))
        put_on_tape(node, given)
    return results_of(node, None, pending())
