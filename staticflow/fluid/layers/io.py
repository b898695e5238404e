"""Inputs, and the readers that feed them."""

from __future__ import annotations

from collections.abc import Sequence

from numpy.typing import DTypeLike

from staticflow import static
from staticflow._engine.program import Variable, builder, names
from staticflow._engine.program.feeding import feeding_of
from staticflow._engine.program.variable import VariableKind
from staticflow.fluid._conventions import layer
from staticflow.io.generators import GeneratorLoader

__all__ = ["create_py_reader_by_data", "data", "double_buffer", "py_reader", "read_file"]


@layer
def data(
    name: str,
    shape: Sequence[int | None],
    append_batch_size: bool = True,
    dtype: DTypeLike = "float32",
    lod_level: int = 0,
    type: object = None,
    stop_gradient: bool = True,
) -> Variable:
    """Declare an input, with a first size of -1 unless it has one. Feeds may have other sizes."""
    if type not in (None, VariableKind.LOD_TENSOR):
        raise NotImplementedError(f"an input is a LOD_TENSOR, and cannot be a {type}")
    sizes = [-1 if size is None or size < 0 else size for size in shape]
    adds_batch = append_batch_size and -1 not in sizes
    variable = static.data(name, [-1] * adds_batch + sizes, dtype, lod_level)
    variable.stop_gradient = stop_gradient
    feeding_of(variable.block.program).unchecked.add(name)
    return variable


@builder
def py_reader(
    capacity: int,
    shapes: Sequence[Sequence[int]],
    dtypes: Sequence[DTypeLike],
    lod_levels: Sequence[int] | None = None,
    name: str | None = None,
    use_double_buffer: bool = True,
) -> GeneratorLoader:
    """Return a loader that feeds each run by itself. `read_file` gives its new inputs."""
    inputs = [
        data(names.generate(name or "py_reader"), shape, False, dtype, level)
        for shape, dtype, level in zip(shapes, dtypes, lod_levels or [0] * len(shapes), strict=True)
    ]
    return create_py_reader_by_data(capacity, inputs)


@builder
def create_py_reader_by_data(
    capacity: int,
    feed_list: Sequence[Variable],
    name: str | None = None,
    use_double_buffer: bool = True,
) -> GeneratorLoader:
    """Return a loader that feeds these inputs in each run."""
    return GeneratorLoader(feed_list, capacity, iterable=False)


def read_file(reader: GeneratorLoader) -> Variable | list[Variable]:
    """Return the inputs that a reader feeds, or the only one."""
    return reader.feed_list[0] if len(reader.feed_list) == 1 else list(reader.feed_list)


def double_buffer(
    reader: GeneratorLoader, place: object = None, name: str | None = None
) -> GeneratorLoader:
    """Return the reader, which reads ahead already."""
    return reader
