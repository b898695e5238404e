"""From a graph to calls of fused loop nests over planned memory."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial

from staticflow._engine.graph import Graph, TensorType, identity
from staticflow._engine.loops.build import Lowerings, build_loops
from staticflow._engine.loops.fusion import Fuser
from staticflow._engine.loops.instructions import Instruction, Nested
from staticflow._engine.loops.loop_ops import LoopOp
from staticflow._engine.loops.loops import Loops
from staticflow._engine.loops.memory import pack, plan_arena
from staticflow._engine.loops.nests import Call, Nests
from staticflow._engine.loops.preparation import Preparation, guarded, take_fixed_ops
from staticflow._engine.loops.recipes import Recipes
from staticflow._engine.loops.simplify import simplify
from staticflow._engine.loops.views import Base, Buffer, Storage, View


@dataclass(frozen=True, eq=False)
class Routine:
    """A compiled graph: calls of loop nests, and the memory that they work in."""

    parts: tuple[Call | Nested, ...]
    outputs: tuple[View, ...]
    frame: Storage
    """Holds the outputs that were given no destination."""
    arena: Storage
    """Holds temporaries, which nothing needs once the routine has ended."""
    preparation: Preparation | None = None

    @cached_property
    def code(self) -> tuple[Instruction, ...]:
        return tuple(x for p in self.parts for x in (p.code if isinstance(p, Nested) else [p]))

    @property
    def calls(self) -> list[Call]:
        """Every kernel call, those in loops and branches too."""
        return [x for x in self.code if isinstance(x, Call)]


class Memo:
    """What the graphs of one compilation have in common, so that it is worked out once."""

    def __init__(self) -> None:
        self.recipes, self.fuser, self.nests = Recipes(), Fuser(), Nests()


def compile_graph(
    graph: Graph,
    inputs: Sequence[View],
    destinations: Sequence[View | None],
    lowerings: Lowerings,
    weights: Collection[Base] = (),
    memo: Memo | None = None,
) -> Routine:
    """Compile `graph` for operands at `inputs`.

    An output goes to its destination, a row-major buffer that may also be an input. One without
    a destination stays in the frame, in whatever layout its kernel finds natural. What follows from
    the inputs in `weights` alone is left to a preparation.
    """
    loops, memo = Loops(weights), memo or Memo()
    compile_nested = partial(compile_graph, lowerings=lowerings, memo=memo)
    outputs = build_loops(
        loops,
        simplify(graph, lambda x: lowerings(x) is not None),
        inputs,
        lowerings,
        compile_nested,
        memo.recipes,
    )
    bound: dict[Buffer, Buffer] = {}
    for i, destination in enumerate(destinations):
        if destination is not None:
            loops.provenance = graph.outputs[i].provenance
            outputs[i] = loops.converted(outputs[i], destination.dtype)
            if not _is_whole_temporary(outputs[i]) or outputs[i].base in bound:
                outputs[i] = loops.row_major_copy(outputs[i])
            bound[_buffer(outputs[i])] = _buffer(destination)
    for i, destination in enumerate(destinations):
        base = outputs[i].base
        if destination is None and isinstance(base, Buffer) and (base.storage or base in bound):
            outputs[i] = loops.copy(outputs[i])  # A frame must not depend on other memory.

    exported = dict.fromkeys(view.base for view in outputs if isinstance(view.base, Buffer))
    fixed_ops = take_fixed_ops(loops, set(exported)) if weights else []
    calls = _parts(loops, set(exported), memo)
    read = {buffer for call in calls for buffer, _ in call.arguments}
    prepared = list(dict.fromkeys(op.buffer for op in fixed_ops if op.buffer in read))
    preparation = None
    if prepared:
        skip, preparation = guarded(_calls(fixed_ops, set(prepared), memo), prepared)
        calls[:0] = skip, *preparation.calls
    late = _copies({x: bound[x] for x in _write_in_place(calls, bound, exported)})
    calls = [call for call in calls if not _copies_onto_itself(call)]
    calls += _calls(late, set(bound.values()), memo)
    frame = pack(buffer for buffer in exported if buffer not in bound)
    return Routine(tuple(calls), tuple(outputs), frame, plan_arena(calls), preparation)


def _buffer(view: View) -> Buffer:
    assert isinstance(view.base, Buffer)
    return view.base


def _is_whole_temporary(view: View) -> bool:
    base = view.base
    if not isinstance(base, Buffer) or base.storage:
        return False
    return view.is_row_major and view.type.size == base.type.size


def _parts(loops: Loops, outputs: set[Buffer], memo: Memo) -> list[Call | Nested]:
    """Fuse each run of ops that no loop, branch or host call interrupts."""
    backwards: list[Call | Nested] = []
    needed, end = set(outputs), len(loops.ops)
    for start, nested in reversed(loops.nested):
        parts: list[Call | Nested] = [
            nested,
            *_calls(loops.ops[start:end], needed, memo),
        ]
        needed.update(buffer for part in parts for buffer, _ in part.arguments)
        backwards += reversed(parts)
        end = start
    return [*_calls(loops.ops[:end], needed, memo), *reversed(backwards)]


def _calls(ops: list[LoopOp], outputs: set[Buffer], memo: Memo) -> list[Call]:
    groups = memo.fuser.fuse(_live_ops(ops, outputs))
    needed = set(outputs)
    for group in groups:
        needed |= group.reads.keys() - [op.result.base for op in group.ops.values()]
    return [memo.nests.call(group, needed) for group in groups]


def _live_ops(ops: list[LoopOp], outputs: set[Buffer]) -> list[LoopOp]:
    live: set[Base] = set(outputs)
    kept = []
    for op in reversed(ops):
        if op.buffer in live or op.may_fail:  # Bad data is reported even if nothing reads it.
            kept.append(op)
            live.update([operand.base for operand in op.operands])
    return kept[::-1]


def _write_in_place(
    calls: Sequence[Call | Nested], bound: dict[Buffer, Buffer], exported: Collection[Buffer]
) -> list[Buffer]:
    """Move buffers onto their destinations, and return those whose old value is read too late.

    A buffer that starts as a copy takes along the temporary that it copies, if that ends there.
    """
    last_use = {buffer: i for i, call in enumerate(calls) for buffer, _ in call.arguments}
    first_write = {b: i for i, call in reversed(list(enumerate(calls))) for b in call.writes}
    temporaries = {x for x in first_write if not x.storage and x not in exported}
    refused = []
    for new, old in bound.items():
        chain, write = [new], first_write.get(new, len(calls))
        source = _copied_by(calls[write]) if new in first_write else None
        while source and source in temporaries and last_use[source] == write:
            chain.append(source)
            write = first_write[source]
            source = _copied_by(calls[write])
        read = last_use.get(old, -1)
        if read < write or (
            read == write and (source is old or calls[write].may_overwrite(old, chain[-1]))
        ):
            for buffer in chain:
                buffer.storage, buffer.offset = old.storage, old.offset
        else:
            refused.append(new)
    return refused


def _copies(destinations: dict[Buffer, Buffer]) -> list[LoopOp]:
    @cache
    def copying(type: TensorType) -> list[LoopOp]:
        loops = Loops()
        loops.write(loops.allocate(type), loops.allocate(type))
        return loops.ops

    return [
        op.on([x, to], x.provenance) for x, to in destinations.items() for op in copying(x.type)
    ]


def _copied_by(call: Call | Nested) -> Buffer | None:
    """If the call only copies a whole buffer without rearranging it, return that buffer."""
    if isinstance(call, Nested) or len(call.ops) > 1 or call.ops[0].operation != identity:
        return None
    (op,) = call.ops
    (source,), size = op.operands, op.buffer.type.size
    if not isinstance(source.base, Buffer) or source._replace(base=op.buffer) != op.result:
        return None
    return source.base if op.size == size == source.base.type.size else None


def _copies_onto_itself(call: Call | Nested) -> bool:
    source = _copied_by(call)
    if source is None or source.storage is None:
        return False
    return (source.storage, source.offset) == (call.writes[0].storage, call.writes[0].offset)
