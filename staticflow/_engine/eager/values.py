"""What is recorded: values that never change, and the nodes that make them."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from staticflow._engine.eager.signatures import Signature
from staticflow._engine.graph import Array, TensorType
from staticflow._engine.program.store import Cell, Ledger
from staticflow._engine.program.transaction import user_line

if TYPE_CHECKING:
    from staticflow._engine.eager.tensor import Tensor

LEDGER = Ledger()
"""Guards all that is recorded, and counts the changes of the state that no Scope shares."""

_serials = itertools.count()


class Lease:
    """While one lives, a backward pass may still need a value that an update would overwrite."""


class Lazy:
    """A tensor's contents between two changes. It is ready if it has an array or a cell."""

    __slots__ = ("array", "cell", "holder", "hooks", "index", "is_derived", "lease", "node", "type")

    def __init__(
        self, type: TensorType, node: Node | None = None, index: int = 0, array: Array | None = None
    ) -> None:
        self.type, self.node, self.index, self.array = type, node, index, array
        self.cell: Cell | None = None
        """Holds it if it is state, which runs update in place."""
        self.is_derived = False
        """Whether its gradient passes on to the operands of its node."""
        self.holder: weakref.ref[Tensor] | None = None
        """The tensor that keeps its gradient."""
        self.hooks: dict[Any, Callable[..., Any]] | None = None
        self.lease: weakref.ref[Lease] | None = None

    @property
    def is_ready(self) -> bool:
        return self.array is not None or self.cell is not None

    @property
    def is_on_tape(self) -> bool:
        """Whether a backward pass can still go through its node."""
        return self.is_derived and self.node is not None and not self.node.is_released

    @property
    def is_leased(self) -> bool:
        return self.lease is not None and self.lease() is not None

    def held_by(self) -> Tensor | None:
        return self.holder() if self.holder else None

    def leased(self) -> Lease:
        lease = self.lease() if self.lease else None
        if lease is None:
            lease = Lease()
            self.lease = weakref.ref(lease)
        return lease

    def contents(self) -> Array:
        """Return the array of a value that is ready. That of state changes with the next update."""
        if self.array is not None:
            return self.array
        assert self.cell is not None
        return live_array(self.cell)


def live_array(cell: Cell) -> Array:
    """Return the array that runs may write, made now if the cell has none of that kind."""
    if cell.absent:
        cell.adopt(cell.absent.make())
    assert cell.array is not None
    if cell.dtype or not cell.array.flags.writeable:
        cell.set(cell.copied())
    return cell.array


class Node:
    """One use of an op. Its results refer to it, so it lives while any of them may be needed."""

    __slots__ = (
        *("error", "flows", "is_done", "is_released", "leases", "needs"),
        *("operands", "pull_back", "serial", "signature", "source"),
    )

    def __init__(self, signature: Signature, operands: Sequence[Lazy], flows: int = 0) -> None:
        self.signature, self.operands = signature, operands
        self.flows = flows
        """Has a bit for each operand that gradients pass to. With any, the node is on the tape."""
        self.serial, self.source = next(_serials), user_line()
        self.is_done = self.is_released = False
        self.leases: Sequence[Lease] = ()
        self.needs: Sequence[Node] = ()
        """The nodes that it differentiates. Its Program holds them even if they are done."""
        self.pull_back: Callable[..., Any] | None = None
        """For a PyLayer, Python's way from the results' gradients to the operands'."""
        self.error: Exception | None = None

    def flowing(self) -> list[Lazy]:
        return [x for i, x in enumerate(self.operands) if self.flows >> i & 1]
