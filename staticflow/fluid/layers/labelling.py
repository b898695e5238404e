"""Losses, decoders and measures for sequences of labels."""

from __future__ import annotations

import functools
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np

from staticflow import static
from staticflow import tensor as T
from staticflow._engine.graph import Array
from staticflow._engine.program import Variable, default_main_program, names
from staticflow.fluid._conventions import layer
from staticflow.fluid.layers.sequence_lod import emit_on_sequences, sequence_pad, sequence_unpad
from staticflow.nn.parameters import AttrLike, as_attr, make_parameter
from staticflow.tensor.arguments import as_choice, as_int, as_variable
from staticflow.tensor.building import emit, emit_all

__all__ = [
    "chunk_eval",
    "crf_decoding",
    "ctc_greedy_decoder",
    "edit_distance",
    "linear_chain_crf",
    "warpctc",
]

_SCHEMES = {"IOB": "BI", "IOE": "IE", "IOBES": "BIES", "plain": "I"}
"""What a label stands for, by its remainder: a chunk's beginning, inside, end or single step."""


def _padded_ids(ids: Variable, lengths: Variable | None) -> tuple[Variable, Variable]:
    if lengths is None:
        ids, lengths = sequence_pad(ids, T.zeros([1], as_variable(ids).dtype))
    return T.reshape(ids, [0, 0]), T.reshape(lengths, [-1])


@layer
def linear_chain_crf(
    input: Variable, label: Variable, param_attr: AttrLike = None, length: Variable | None = None
) -> Variable:
    """Return each sequence's negative log-likelihood, under new scores for moves between tags."""
    name, tags = names.generate("linear_chain_crf"), as_variable(input).shape[-1]
    moves = make_parameter(name, [tags + 2, tags], input.dtype, param_attr)
    inputs = {"Emission": input, "Transition": moves, "Label": label, "Length": length}
    return emit_on_sequences("linear_chain_crf", inputs, name=name)[0]


@layer
def crf_decoding(
    input: Variable,
    param_attr: AttrLike,
    label: Variable | None = None,
    length: Variable | None = None,
) -> Variable:
    """Return the likeliest tags under the named scores, or with `label` 1 where they are right."""
    moves = default_main_program().global_block().var(str(as_attr(param_attr).name))
    inputs = {"Emission": input, "Transition": moves, "Label": label, "Length": length}
    return emit_on_sequences("crf_decoding", inputs)[0]


@layer
def warpctc(
    input: Variable,
    label: Variable,
    blank: int = 0,
    norm_by_times: bool = False,
    input_length: Variable | None = None,
    label_length: Variable | None = None,
) -> Variable:
    """Return the CTC loss of sequences of logits, or of [steps, batch, classes] with lengths."""
    if input_length is None:
        input, input_length = sequence_pad(input, T.zeros([1], as_variable(input).dtype))
        input = T.transpose(input, [1, 0, 2])
    label, label_length = _padded_ids(label, label_length)
    lengths = {"LogitsLength": input_length, "LabelLength": label_length}
    attrs = {"blank": as_int("blank", blank), "norm_by_times": bool(norm_by_times)}
    return emit("warpctc", {"Logits": input, "Label": label, **lengths}, attrs)


@layer
def ctc_greedy_decoder(
    input: Variable,
    blank: int,
    input_length: Variable | None = None,
    padding_value: int = 0,
    name: str | None = None,
) -> Any:
    """Return each step's best class, less repeats and blanks. Padded input gives lengths too."""
    ids, lengths = _padded_ids(T.topk(input, 1)[1], input_length)
    attrs = {"blank": as_int("blank", blank), "padding_value": as_int("padding", padding_value)}
    inputs = {"Input": ids, "InputLength": T.reshape(lengths, [-1, 1])}
    ids, lengths = emit_all("ctc_align", inputs, attrs, name)
    return sequence_unpad(ids, T.reshape(lengths, [-1])) if input_length is None else (ids, lengths)


def _unpadded(ids: Array, lengths: Array) -> list[list[int]]:
    return [row[:length].tolist() for row, length in zip(ids, lengths, strict=True)]


def _edits(guess: Sequence[int], truth: Sequence[int]) -> int:
    steps = row = np.arange(len(truth) + 1)
    for done, token in enumerate(guess, 1):
        replaced = row[:-1] + (np.asarray(truth) != token)
        row = np.concatenate([[done], np.minimum(replaced, row[1:] + 1)])
        row = np.minimum.accumulate(row - steps) + steps  # Insertions.
    return int(row[-1])


def _distances(normalized: bool, ignored: Collection[int], *arrays: Array) -> Array:
    guesses, truths = (
        [[token for token in row if token not in ignored] for row in _unpadded(*pair)]
        for pair in (arrays[:2], arrays[2:])
    )
    if normalized and not all(truths):
        raise ValueError("an empty label cannot normalize an edit distance")
    pairs = zip(guesses, truths, strict=True)
    return np.array([[_edits(a, b) / (len(b) if normalized else 1)] for a, b in pairs], "float32")


@layer
def edit_distance(
    input: Variable,
    label: Variable,
    normalized: bool = True,
    ignored_tokens: Sequence[int] | None = None,
    input_length: Variable | None = None,
    label_length: Variable | None = None,
) -> tuple[Variable, Variable]:
    """Return each sequence's Levenshtein distance from its label, and the number of sequences."""
    operands = [*_padded_ids(input, input_length), *_padded_ids(label, label_length)]
    distances = default_main_program().current_block().create_var(None, [-1, 1], "float32")
    measure = functools.partial(_distances, normalized, set(ignored_tokens or ()))
    static.py_func(measure, operands, distances)
    return distances, T.numel(operands[1])


def _chunks(labels: Sequence[int], roles: str, kinds: int) -> Iterator[tuple[int, int, int]]:
    """Yield each chunk's start, end and kind. A label past all kinds is outside any chunk."""
    start, open_kind, last_role = 0, kinds, ""
    for step, label in enumerate([*labels, kinds * len(roles)]):
        kind, role = label // len(roles), roles[label % len(roles)]
        if kind != open_kind or role in "BS" or last_role in ("E", "S"):
            if open_kind != kinds:
                yield start, step, open_kind
            start, open_kind = step, kind
        last_role = role


def _chunk_counts(
    roles: str, kinds: int, excluded: Collection[int], guess: Array, truth: Array, lengths: Array
) -> list[Array]:
    found, wanted = (
        {
            (number, *chunk)
            for number, row in enumerate(_unpadded(ids, lengths))
            for chunk in _chunks(row, roles, kinds)
            if chunk[2] not in excluded
        }
        for ids in (guess, truth)
    )
    right = len(found & wanted)
    shares = [right / (n or 1) for n in (len(found), len(wanted), (len(found) + len(wanted)) / 2)]
    counts = len(found), len(wanted), right
    return [*np.array(shares, "float32")[:, None], *np.array(counts, "int64")[:, None]]


@layer
def chunk_eval(
    input: Variable,
    label: Variable,
    chunk_scheme: str,
    num_chunk_types: int,
    excluded_chunk_types: Sequence[int] | None = None,
    seq_length: Variable | None = None,
) -> tuple[Variable, ...]:
    """Return the precision, recall and F1 of chunks, and how many are found, true and right."""
    roles = _SCHEMES[as_choice("chunk_scheme", chunk_scheme, _SCHEMES)]
    block, kinds = default_main_program().current_block(), as_int("the types", num_chunk_types, 1)
    results = [block.create_var(None, [1], dtype) for dtype in ["float32"] * 3 + ["int64"] * 3]
    count = functools.partial(_chunk_counts, roles, kinds, set(excluded_chunk_types or ()))
    operands = [_padded_ids(input, seq_length)[0], *_padded_ids(label, seq_length)]
    static.py_func(count, operands, results)
    return tuple(results)
