"""Decoding, one step after another, on padded tensors."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from staticflow import tensor as T
from staticflow._engine.program import Variable, builder
from staticflow._engine.program.structures import leaves, map_leaves
from staticflow.fluid._conventions import layer
from staticflow.fluid.layers.control_flow import While, appending_to, array_write, create_array
from staticflow.fluid.layers.recurrent import RNNCell
from staticflow.fluid.layers.tensor import (
    assign,
    fill_constant_batch_size_like,
    tensor_array_to_tensor,
)
from staticflow.nn import functional as F
from staticflow.nn.layers.stepping import step_through, swap_batch_and_time
from staticflow.tensor.arguments import as_int, reject_unsupported

__all__ = ["BeamSearchDecoder", "Decoder", "dynamic_decode", "gather_tree"]

_IMPOSSIBLE = -1e9


class _Choice(NamedTuple):
    scores: Variable
    predicted_ids: Variable
    parent_ids: Variable


class _Beams(NamedTuple):
    cell_states: Any
    log_probs: Variable
    finished: Variable
    lengths: Variable


@layer
def gather_tree(ids: Variable, parents: Variable) -> Variable:
    """Follow each beam of [steps, batch, beams] back through its parents, and return its ids."""

    def step(row: tuple[Variable, Variable], beams: Variable) -> tuple[Variable, ...]:
        return tuple(T.index_sample(x, beams) for x in row)

    last = T.cumsum(T.ones_like(parents[0]), 1) - 1
    whole: Variable = step_through(step, (ids, parents), last, None, True, True)[0]
    return whole


class Decoder:
    """The base of what `dynamic_decode` drives. A subclass has `initialize` and `step`."""

    def finalize(self, outputs: Any, final_states: Any, sequence_lengths: Any) -> tuple[Any, Any]:
        """Return the outputs of all steps, and the last states."""
        return outputs, final_states


class BeamSearchDecoder(Decoder):
    """Keeps the `beam_size` likeliest sequences of a cell's outputs for each sample."""

    @builder
    def __init__(
        self,
        cell: RNNCell,
        start_token: int,
        end_token: int,
        beam_size: int,
        embedding_fn: Callable[[Variable], Any] | None = None,
        output_fn: Callable[[Variable], Variable] | None = None,
    ) -> None:
        self.cell, self.beam_size = cell, as_int("beam_size", beam_size, at_least=1)
        self.start_token, self.end_token = start_token, end_token
        self.embedding_fn, self.output_fn = embedding_fn, output_fn

    @staticmethod
    @layer
    def tile_beam_merge_with_batch(x: Variable, beam_size: int) -> Variable:
        """Repeat each sample for each beam."""
        copies = T.tile(T.unsqueeze(x, 1), [1, beam_size, *[1] * (x.ndim - 1)])
        return T.flatten(copies, 0, 1)

    def _by_beam(self, x: Variable) -> Variable:
        return T.reshape(x, [-1, self.beam_size, *x.shape[1:]])

    def _embedded(self, ids: Variable) -> Any:
        return self.embedding_fn(ids) if self.embedding_fn else ids

    @layer
    def initialize(self, initial_cell_states: Any) -> tuple[Any, Any, Variable]:
        """Return the first inputs, the first states, and which beams have ended."""
        width, first = self.beam_size, leaves(initial_cell_states)[0]
        states = map_leaves(
            lambda x: self._by_beam(self.tile_beam_merge_with_batch(x, width)), initial_cell_states
        )
        zeros = fill_constant_batch_size_like(first, [-1, width], "int64", 0)
        only_first = T.assign(np.where(np.arange(width), _IMPOSSIBLE, 0))
        beams = _Beams(states, T.cast(zeros, "float32") + only_first, T.cast(zeros, "bool"), zeros)
        return self._embedded(zeros + self.start_token), beams, beams.finished

    @layer
    def step(self, time: Variable, inputs: Any, states: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Return a step's choices, the next states and inputs, and which beams have ended."""
        given = map_leaves(lambda x: T.flatten(x, 0, 1), (inputs, states.cell_states))
        logits, cell_states = map_leaves(self._by_beam, self.cell(*given, **kwargs))
        logits = self.output_fn(logits) if self.output_fn else logits
        words = logits.shape[-1]
        only_end = T.assign(np.where(np.arange(words) == self.end_token, 0, _IMPOSSIBLE))
        gains = T.where(T.unsqueeze(states.finished, 2), only_end, F.log_softmax(logits))
        totals = T.flatten(gains + T.unsqueeze(states.log_probs, 2), 1)
        scores, best = T.topk(totals, self.beam_size)
        parents, ids = best // words, best % words
        rows = T.flatten((T.cumsum(T.ones_like(parents), 0) - 1) * self.beam_size + parents)
        cell_states, ended, lengths = map_leaves(
            lambda x: self._by_beam(T.gather(T.flatten(x, 0, 1), rows)),
            (cell_states, T.cast(states.finished, "int64"), states.lengths),
        )
        finished = T.logical_or(ended > 0, ids == self.end_token)
        beams = _Beams(cell_states, scores, finished, lengths + 1 - ended)
        return _Choice(scores, ids, parents), beams, self._embedded(ids), finished

    def finalize(self, outputs: Any, final_states: Any, sequence_lengths: Any) -> tuple[Any, Any]:
        """Return the ids of the beams that are left, and the last states."""
        return gather_tree(outputs.predicted_ids, outputs.parent_ids), final_states


@layer
def dynamic_decode(
    decoder: Any,
    inits: Any = None,
    max_step_num: int | None = None,
    output_time_major: bool = False,
    impute_finished: bool = False,
    is_test: bool = False,
    return_length: bool = False,
    **kwargs: Any,
) -> tuple[Any, ...]:
    """Step until all sequences have ended, or past `max_step_num`. Return outputs and states."""
    reject_unsupported(impute_finished=impute_finished)
    inputs, states, finished = map_leaves(assign, decoder.initialize(inits))
    time, lengths = T.zeros([1], "int64"), T.cast(T.zeros_like(finished), "int64")
    going = T.reshape(T.logical_not(T.all(finished)), [1])
    loop = While(going)
    with loop.block():
        outputs, new_states, new_inputs, ended = decoder.step(time, inputs, states, **kwargs)
        with appending_to(going.block):
            arrays = map_leaves(lambda x: create_array(x.dtype), outputs)
        map_leaves(lambda x, array: array_write(x, time, array), outputs, arrays)
        assign(lengths + T.cast(T.logical_not(finished), "int64"), lengths)
        # A beam changes its place, and so keeps track of its own end.
        ended = ended if isinstance(decoder, BeamSearchDecoder) else T.logical_or(ended, finished)
        map_leaves(assign, (new_inputs, new_states, ended), (inputs, states, finished))
        goes_on, time = T.logical_not(T.all(finished)), T.increment(time)
        assign(goes_on if max_step_num is None else goes_on & (time <= max_step_num), going)
    outputs = map_leaves(lambda x: tensor_array_to_tensor(x, 0, use_stack=True)[0], arrays)
    outputs, states = decoder.finalize(outputs, states, lengths)
    outputs = outputs if output_time_major else map_leaves(swap_batch_and_time, outputs)
    return (outputs, states, lengths) if return_length else (outputs, states)
