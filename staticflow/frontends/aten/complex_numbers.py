"""Complex tensors as pairs of real ones, as far as spectrograms and rotary positions need them."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch

from staticflow.frontends.aten.calls import Call, each_tensor, name_of, traits_of
from staticflow.frontends.aten.tensors import Traced, untraced
from staticflow.frontends.aten.tracer import Proceed, Tracer

LONGEST_TRANSFORM = 4096
"""A Fourier transform is a product with its matrix, whose size is the square of this."""


class Pair(NamedTuple):
    real: Any
    imag: Any


def _pair(x: Any) -> Pair:
    if isinstance(x, Pair):
        return x
    return Pair(x, torch.zeros_like(x)) if torch.is_tensor(x) else Pair(x, 0)


def _product(multiply: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Pair]:
    def apply(x: Any, y: Any) -> Pair:
        if not isinstance(x, Pair):
            return Pair(multiply(x, y.real), multiply(x, y.imag))
        if not isinstance(y, Pair):
            return Pair(multiply(x.real, y), multiply(x.imag, y))
        (a, b), (c, d) = x, y
        return Pair(multiply(a, c) - multiply(b, d), multiply(a, d) + multiply(b, c))

    return apply


_times, _matmul = _product(lambda x, y: x * y), _product(torch.matmul)


def _plus(x: Any, y: Any, factor: Any = 1, *, alpha: Any = 1) -> Pair:
    x, y = _pair(x), _times(_times(_pair(y), factor), alpha)
    return Pair(x.real + y.real, x.imag + y.imag)


def _over(x: Any, y: Any) -> Pair:
    if not isinstance(y, Pair):
        return Pair(x.real / y, x.imag / y)
    return _over(_times(x, Pair(y.real, -y.imag)), y.real * y.real + y.imag * y.imag)


def _size(x: Pair) -> torch.Tensor:
    """As in PyTorch, the gradient at 0 is 0."""
    is_zero = (x.real == 0) & (x.imag == 0)
    return torch.where(is_zero, 0, torch.hypot(torch.where(is_zero, 1, x.real), x.imag))


def _angle(x: Pair) -> torch.Tensor:
    is_zero = (x.real == 0) & (x.imag == 0)
    return torch.where(is_zero, 0, torch.atan2(x.imag, torch.where(is_zero, 1, x.real)))


def _polar(size: torch.Tensor, angle: torch.Tensor) -> Pair:
    return Pair(size * angle.cos(), size * angle.sin())


def _basis(length: int, count: int, is_forward: bool, dtype: torch.dtype) -> Pair:
    if length > LONGEST_TRANSFORM:
        raise NotImplementedError(f"it has {length} points, and the most is {LONGEST_TRANSFORM}")
    with untraced():
        turns = torch.outer(torch.arange(length), torch.arange(count)) % length
        angles = torch.arange(length, dtype=torch.float64) * (2 * math.pi / length)
        # Exact zeros keep the first and the middle frequency of a real signal real.
        cos, sin = (x.round(decimals=15).to(dtype) for x in (angles.cos(), angles.sin()))
        return Pair(cos[turns], (-sin if is_forward else sin)[turns])


def _moved(x: Any, source: int, target: int) -> Any:
    if isinstance(x, Pair):
        return Pair(*(part.movedim(source, target) for part in x))
    return x.movedim(source, target)


def _transform(x: Any, axis: int, is_forward: bool, is_half: bool = False) -> Pair:
    signal = _moved(x, axis, -1)
    like = signal.real if isinstance(signal, Pair) else signal
    length = like.shape[-1]
    basis = _basis(length, length // 2 + 1 if is_half else length, is_forward, like.dtype)
    found: Pair = _moved(_matmul(signal, basis), -1, axis)
    return found


def _scale(sizes: Sequence[int], normalization: int) -> float:
    """PyTorch's codes stand for none, the root of the number of points, and that number."""
    return float(math.prod(sizes) ** (-normalization / 2))


def _of_reals(x: torch.Tensor, axes: list[int], normalization: int, is_half: bool) -> Pair:
    found = _of_complex(_transform(x, axes[-1], True, is_half), axes[:-1], 0, True)
    return _times(found, _scale([x.shape[axis] for axis in axes], normalization))


def _of_complex(x: Pair, axes: list[int], normalization: int, is_forward: bool) -> Pair:
    for axis in axes:
        x = _transform(x, axis, is_forward)
    return _times(x, _scale([x.real.shape[axis] for axis in axes], normalization))


def _to_reals(x: Pair, axes: list[int], normalization: int, length: int) -> torch.Tensor:
    sizes, count = [*(x.real.shape[axis] for axis in axes[:-1]), length], length // 2 + 1
    real, imag = (y[..., :count] for y in _moved(_of_complex(x, axes[:-1], 0, False), axes[-1], -1))
    cos, sin = _basis(length, count, False, real.dtype)
    mirrored = (2 - (torch.arange(count) * 2 % length == 0).to(real.dtype))[:, None]
    found = real @ (cos.T * mirrored) - imag @ (sin.T * mirrored)
    return found.movedim(-1, axes[-1]) * _scale(sizes, normalization)


def _short_time(call: Call) -> Any:
    """It gets its signal padded already, if the frames are centred."""
    given = call.named()
    x, size, window = given["self"], given["n_fft"], given["window"]
    if given.get("center") or given["align_to_window"] or x.is_complex():
        raise NotImplementedError("it takes real signals only, and no align_to_window")
    call.result_types()
    width = given["win_length"] or size
    window = x.new_ones(width) if window is None else window
    left = (size - width) // 2
    window = torch.nn.functional.pad(window, (left, size - width - left))
    frames = x.unfold(-1, size, given["hop_length"] or size // 4) * window
    found = _of_reals(frames, [-1], int(given["normalized"]), given["onesided"] is not False)
    found = _moved(found, -1, -2)
    return found if given["return_complex"] else torch.stack(list(found), -1)


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "complex": lambda real, imag: Pair(real.clone(), imag.clone()),
    "polar": _polar,
    "view_as_complex": lambda x: Pair(*x.unbind(-1)),
    "real": lambda x: x.real,
    "imag": lambda x: x.imag,
    "abs": _size,
    "angle": _angle,
    "conj_physical": lambda x: Pair(x.real.clone(), -x.imag),
    "add": _plus,
    "sub": lambda x, y, *factor, **alpha: _plus(x, _times(_pair(y), -1), *factor, **alpha),
    "rsub": lambda x, y, *factor, **alpha: _plus(y, _times(_pair(x), -1), *factor, **alpha),
    "mul": _times,
    "div": _over,
    "reciprocal": lambda x: _over(1, x),
    "exp": lambda x: _polar(x.real.exp(), x.imag),
    "square": lambda x: _times(x, x),
    "pow": lambda x, power: _times(x, x) if type(power) is int and power == 2 else NotImplemented,
    **dict.fromkeys(["matmul", "mm", "bmm"], _matmul),
    "_fft_r2c": _of_reals,
    "_fft_c2c": _of_complex,
    "_fft_c2r": _to_reals,
}
_MAKE_COMPLEX = {"complex", "polar", "view_as_complex", "_fft_r2c", "stft"}
_COPIES = {"view_as_real": lambda x: torch.stack(list(x), -1)}
_COPIES["_conj"] = _FUNCTIONS["conj_physical"]
"""Views in PyTorch, which would show a later write."""
_ON_EACH_PART = set(
    """
    alias cat clone constant_pad_nd copy cumsum detach expand flip gather index index_select mean
    neg permute repeat roll select slice squeeze stack sum t transpose unsqueeze view _unsafe_view
    where zeros_like
    """.split()  # noqa: SIM905
)


class ComplexNumbers:
    def __init__(self, tracer: Tracer, state: list[tuple[torch.Tensor, torch.Tensor]]) -> None:
        """`state` has the model's complex tensors, each with its view as real numbers."""
        self._tracer = tracer
        self._pairs: dict[int, Pair] = {}
        self._state = {id(tensor): real for tensor, real in state}
        for tensor, real in state:
            self._bind(tensor, real)

    def __call__(self, call: Call, proceed: Proceed) -> Any:
        name, tensors, traits = name_of(call.op), call.tensors(), traits_of(call.op)
        if name not in _MAKE_COMPLEX and not any(
            map(_is_complex, [*tensors, *call.args, *call.kwargs.values()])
        ):
            return proceed(call)
        if all(map(self._tracer.is_constant, tensors)) and not traits.is_random:
            return proceed(call) if traits.is_mutating else self._tracer.fold(call)
        with self._tracer:
            found = self._mutated(call) if traits.is_mutating else self._computed(name, call)
            if found is NotImplemented and not traits.is_mutating and traits.is_composite:
                return call.op.decompose(*call.args, **call.kwargs)
            if found is NotImplemented:
                raise NotImplementedError("it is not supported for complex numbers")
            return self._joined(found) if isinstance(found, Pair) else found

    def _computed(self, name: str, call: Call) -> Any:
        if name == "stft":
            return _short_time(call)
        if name in ("split", "split_with_sizes", "unbind"):
            return [self._joined(Pair(*x)) for x in zip(*self._on_each_part(call), strict=True)]
        if name in _ON_EACH_PART and not any(
            isinstance(x, torch.dtype) for x in call.named().values()
        ):
            return self._on_each_part(call)
        args = [self._split(x) for x in call.args]
        if name == "_to_copy":
            dtype = call.kwargs.get("dtype") or call.args[0].dtype
            parts = [part.to(dtype.to_real(), copy=True) for part in _pair(args[0])]
            return Pair(*parts) if dtype.is_complex else parts[0]
        if name in _COPIES:
            found = _COPIES[name](*args)
            for tensor in (*args[0], *(found if isinstance(found, Pair) else [found])):
                self._tracer.alias_of(tensor).memory.frozen_because = "a view of a complex tensor"
            return found
        if name not in _FUNCTIONS or call.kwargs.get("rounding_mode"):
            return NotImplemented
        return _FUNCTIONS[name](*args, **{k: self._split(x) for k, x in call.kwargs.items()})

    def _on_each_part(self, call: Call) -> Pair:
        def part(i: int, x: torch.Tensor) -> torch.Tensor:
            return _pair(self._split(x))[i] if x.is_complex() or x.is_floating_point() else x

        if name_of(call.op) == "constant_pad_nd" and call.positional()[2]:
            raise NotImplementedError("it pads complex numbers with another value than 0")
        parts = (each_tensor(partial(part, i), call.args) for i in (0, 1))
        return Pair(*(call.op(*args, **call.kwargs) for args in parts))

    def _mutated(self, call: Call) -> Any:
        target, compute = call.args[0], call.without_mutation()
        is_reshape = torch.Tag.inplace_view in call.op.tags
        if id(target) not in self._pairs or not compute or traits_of(call.op).outs or is_reshape:
            return NotImplemented
        values = [part.clone() for part in _pair(self._split(compute()))]
        for part, value in zip(self._pairs[id(target)], values, strict=True):
            part.copy_(value)
        return target

    def _split(self, x: Any) -> Any:
        """Return a Pair for a complex tensor or number, and anything else as it is."""
        if isinstance(x, complex):
            return Pair(x.real, x.imag)
        if not (torch.is_tensor(x) and x.is_complex()):
            return x
        if id(x) in self._state:
            return Pair(*self._state[id(x)].unbind(-1))
        return self._pairs.get(id(x)) or Pair(*torch.view_as_real(x.resolve_conj()).unbind(-1))

    def _joined(self, pair: Pair) -> torch.Tensor:
        dtype = torch.promote_types(pair.real.dtype, pair.imag.dtype)
        real, imag = (x.to(dtype) for x in torch.broadcast_tensors(*pair))
        on_device = [x for x in (real, imag) if not self._tracer.is_constant(x)]
        if not on_device:
            return torch.complex(real, imag)
        with untraced():
            joined = Traced.like(torch.empty(real.shape, dtype=dtype.to_complex(), device="meta"))
        self._pairs[id(joined)] = Pair(real, imag)
        return self._bind(joined, on_device[0])

    def _bind(self, tensor: torch.Tensor, part: torch.Tensor) -> torch.Tensor:
        self._tracer.unreadable[id(tensor)] = "a tensor is complex"
        return self._tracer.bind(tensor, self._tracer.alias_of(part))


def _is_complex(x: Any) -> bool:
    dtype = x.dtype if isinstance(x, torch.Tensor) else x
    return isinstance(x, complex) or (isinstance(dtype, torch.dtype) and dtype.is_complex)
