"""The helper with which hand-written layers make their variables and append their ops."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from numpy.typing import DTypeLike

from staticflow._engine.graph import DType
from staticflow._engine.program import (
    Operator,
    Parameter,
    Variable,
    builder,
    default_main_program,
    default_startup_program,
    names,
)
from staticflow._engine.program.block import unused_name
from staticflow._engine.program.structures import leaves
from staticflow.nn.initializer import Initializer
from staticflow.nn.parameters import AttrLike, make_parameter
from staticflow.tensor.building import emit
from staticflow.tensor.elementwise import activate

__all__ = ["LayerHelper"]


class LayerHelper:
    """Takes the arguments of a layer's function, of which it reads `name`, `act` and the attrs."""

    def __init__(self, layer_type: str, **kwargs: Any) -> None:
        self.layer_type, self.kwargs = layer_type, kwargs
        self.name = kwargs.get("name") or names.generate(layer_type)
        self.param_attr, self.bias_attr = kwargs.get("param_attr"), kwargs.get("bias_attr")
        self.main_program, self.startup_program = default_main_program(), default_startup_program()

    def append_op(self, *args: Any, **kwargs: Any) -> Operator:
        """Do `append_op` of the current block."""
        return self.main_program.current_block().append_op(*args, **kwargs)

    def input_dtype(self, input_param_name: str = "input") -> DType:
        """Return the dtype of the Variables in that argument."""
        dtype: DType = leaves(self.kwargs[input_param_name])[0].dtype
        return dtype

    def create_variable(self, *args: Any, **kwargs: Any) -> Variable:
        """Do `create_var` of the current block."""
        return self.main_program.current_block().create_var(*args, **kwargs)

    def create_variable_for_type_inference(
        self, dtype: DTypeLike | None, stop_gradient: bool = False, shape: Sequence[int] = ()
    ) -> Variable:
        """Return a variable that takes its type from the op that writes it."""
        name = unused_name(self.main_program.current_block(), f"{self.name}.tmp")
        return self.create_variable(name, shape, dtype, stop_gradient=stop_gradient)

    @builder
    def create_parameter(
        self,
        attr: AttrLike,
        shape: Sequence[int],
        dtype: DTypeLike | None = None,
        is_bias: bool = False,
        default_initializer: Initializer | None = None,
    ) -> Parameter | None:
        """Make a parameter under this layer's name. With `attr=False`, return None."""
        if attr is False:
            return None
        return make_parameter(self.name, shape, dtype, attr, default_initializer, is_bias)

    @builder
    def append_bias_op(
        self, input_var: Variable, dim_start: int = 1, dim_end: int | None = None
    ) -> Variable:
        """Add a new bias that spans these axes, unless `bias_attr` is False."""
        shape = input_var.shape[dim_start:dim_end]
        bias = self.create_parameter(self.bias_attr, shape, input_var.dtype, is_bias=True)
        if bias is None:
            return input_var
        return emit("elementwise_add", {"X": input_var, "Y": bias}, {"axis": dim_start}, self.name)

    @builder
    def append_activation(self, input_var: Variable) -> Variable:
        """Apply the function that `act` names, if any."""
        return activate(input_var, self.kwargs.get("act"), self.name)
