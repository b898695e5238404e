"""An inference model as a Layer, which can be trained further, and converted again."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from staticflow._engine.eager.tensor import EagerParameter, Tensor, keep_in_cell, tensor_of
from staticflow._engine.graph import UNKNOWN, Array, TensorType, types_agree
from staticflow._engine.program import Program, Variable, builder, names
from staticflow._engine.program.mode import MODE
from staticflow._engine.program.variable import type_of
from staticflow.jit._replay import append_copy, record_again
from staticflow.nn.layer import Layer
from staticflow.static.input_spec import InputSpec
from staticflow.tensor import to_tensor

if TYPE_CHECKING:
    from staticflow._engine.formats.models import Model


class TranslatedLayer(Layer):
    """What `jit.load` returns. Its tensors are `param_0`, `buffer_0` and so on."""

    def __init__(
        self,
        methods: Mapping[str, Model],
        arrays: Mapping[str, Array],
        notes: Mapping[str, Mapping[str, object]],
    ) -> None:
        """Without `notes`, the parameters are the floats that no op writes."""
        super().__init__()
        self._methods, self._attributes = _Shared(methods), {}
        blocks = [block for model in methods.values() for block in model.program.blocks]
        written = {name for block in blocks for op in block.ops for name in op.output_arg_names}
        counter = names.UniqueNameGenerator()
        for name, array in sorted(arrays.items()):
            type = TensorType(array.shape, array.dtype)
            note = notes.get(
                name, {"trainable": True} if type.is_float and name not in written else {}
            )
            if note.get("trainable") is None:
                self._attributes[name], tensor = counter("buffer"), tensor_of(array)
                tensor.name = names.generate(name)
                self.register_buffer(self._attributes[name], tensor)
            else:
                is_trained = not (note.get("stop_gradient") or name in written)
                tensor = EagerParameter(names.generate(name), type, trainable=is_trained)
                self._attributes[name] = counter("param")
            keep_in_cell(tensor, array)
            if isinstance(tensor, EagerParameter):
                setattr(self, self._attributes[name], tensor)
        for name in methods.keys() - {"forward"}:
            if hasattr(self, name):
                raise ValueError(f"a saved method cannot be called '{name}', as a Layer has that")
            setattr(self, name, functools.partial(TranslatedLayer._run, self, name))
        self.eval()

    def forward(self, *inputs: Any) -> Any:
        """Return the model's only result, or a list of them."""
        return self._run("forward", *inputs)

    @builder
    def _run(self, method: str, *inputs: Any) -> Any:
        model = self._model(method)
        if len(inputs) != len(model.feeds):
            raise ValueError(f"the model takes the inputs {model.feeds}, but got {len(inputs)}")
        values = {name: getattr(self, attribute) for name, attribute in self._attributes.items()}
        for name, given in zip(model.feeds, inputs, strict=True):
            x = values[name] = to_tensor(given) if isinstance(given, np.ndarray) else given
            if not isinstance(x, Variable):
                raise TypeError(f"the input '{name}' must be a tensor, not {type(x).__name__}")
            declared = type_of(model.program.global_block().var(name))
            if not types_agree(_with_any_rows(declared), type_of(x)):
                raise ValueError(f"the input '{name}' is {declared}, but got {type_of(x)}")
        is_static = MODE.is_static or not all(isinstance(x, Tensor) for x in values.values())
        run = append_copy if is_static else record_again
        results = run(model.program, values, model.fetches, self.training)
        return results[0] if len(results) == 1 else results

    def program(self, method_name: str = "forward") -> Program:
        """Return a copy of the Program that was loaded."""
        return self._model(method_name).program.clone()

    def _model(self, method_name: str) -> Model:
        if method_name not in self._methods:
            raise ValueError(f"there is no method '{method_name}', only {sorted(self._methods)}")
        return self._methods[method_name]

    def _input_spec(self, method_name: str = "forward") -> list[InputSpec]:
        model = self._model(method_name)
        return [InputSpec.from_tensor(model.program.global_block().var(x)) for x in model.feeds]

    def _output_spec(self, method_name: str = "forward") -> list[InputSpec]:
        model = self._model(method_name)
        return [InputSpec.from_tensor(model.program.global_block().var(x)) for x in model.fetches]


def _with_any_rows(type: TensorType) -> TensorType:
    """As in Paddle, a model that was saved for one batch size takes others where its ops allow."""
    return type.with_shape([UNKNOWN, *type.shape[1:]]) if type.shape else type


class _Shared(dict[str, "Model"]):
    """The Programs never change, so copies of a layer need none of their own."""

    def __deepcopy__(self, memo: object) -> _Shared:
        return self
