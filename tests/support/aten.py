"""Runs a captured PyTorch module on staticflow, and compares it with eager PyTorch."""

import copy
import unittest

import numpy as np

try:
    import torch
    from torch.utils import _pytree as pytree
except ModuleNotFoundError:
    raise unittest.SkipTest("torch is not installed") from None

import staticflow as paddle
from staticflow import static
from staticflow.frontends.aten import capture
from staticflow.frontends.aten import marks as marks
from staticflow.frontends.aten.tensors import as_array


class Function(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *args, **kwargs):
        return self.function(*args, **kwargs)


def tensors_in(structure):
    return [x for x in pytree.tree_leaves(structure) if isinstance(x, torch.Tensor)]


class Captured:
    """A model's Program, with a Scope that holds a copy of its state."""

    def __init__(self, model, *args, wants_loss=False, **kwargs):
        self.model = model if isinstance(model, torch.nn.Module) else Function(model)
        self.program, self.scope = static.Program(), static.Scope()
        with static.program_guard(self.program, static.Program()):
            self.capture = capture(
                self.model, args, kwargs, wants_loss=wants_loss, shard_of=lambda tag: (tag, tag)
            )
        self.feed = {
            x.name: as_array(given).copy()
            for x, given in zip(self.capture.inputs, tensors_in((args, kwargs)), strict=True)
        }
        for name, tensor in [*self.model.named_parameters(), *self.model.named_buffers()]:
            self.scope.var(name).get_tensor().set(as_array(tensor).copy(), None)

    def run(self, variables):
        return static.Executor().run(self.program, self.feed, list(variables), scope=self.scope)

    def state(self, name):
        return np.array(self.capture.state[name].get_value(self.scope))


class _WithInputs(torch.nn.Module):
    """Holds the inputs that need gradients as parameters."""

    def __init__(self, model, args):
        super().__init__()
        self.model = model
        leaves, structure = pytree.tree_flatten(args)
        self.nested = lambda leaves: pytree.tree_unflatten(leaves, structure)
        wanted = {i: x for i, x in enumerate(leaves) if getattr(x, "requires_grad", False)}
        self.inputs = torch.nn.ParameterDict(
            {str(i): x.detach().clone() for i, x in wanted.items()}
        )
        self.others = [None if i in wanted else x for i, x in enumerate(leaves)]

    def forward(self, *others):
        leaves = [
            self.inputs[str(i)].clone() if str(i) in self.inputs else x
            for i, x in enumerate(others)
        ]
        return self.model(*self.nested(leaves))


def assert_matches_eager(model, *args, rtol=1e-4, atol=1e-5):
    """Compare the results, the buffers afterwards, and the gradients of a random weighted sum."""
    model = _WithInputs(model, args)
    others, model.others = model.others, None
    eager = copy.deepcopy(model) if isinstance(model.model, torch.nn.Module) else model
    captured = Captured(model, *others)
    expected = tensors_in(eager(*pytree.tree_map_only(torch.Tensor, torch.clone, others)))
    leaves = pytree.tree_leaves(captured.capture.outputs)
    results = [x for x in leaves if isinstance(x, static.Variable)]
    wanted = {f"result {i}": pair for i, pair in enumerate(zip(results, expected, strict=True))}

    random = torch.Generator().manual_seed(0)
    terms = [
        (ours, theirs, torch.randn(theirs.shape, generator=random).to(theirs.dtype))
        for ours, theirs in wanted.values()
        if theirs.requires_grad and theirs.numel()
    ]
    trained = {name: x for name, x in eager.named_parameters() if x.requires_grad}
    if terms:
        total = sum((theirs * weights).sum() for _, theirs, weights in terms)
        gradients = torch.autograd.grad(total, list(trained.values()), materialize_grads=True)
        with static.program_guard(captured.program, static.Program()):
            total = sum(paddle.sum(x * paddle.to_tensor(as_array(w))) for x, _, w in terms)
            sources = [captured.capture.state[name] for name in trained]
            found = (
                [None] * len(sources) if total.stop_gradient else static.gradients(total, sources)
            )
            for source, ours, theirs in zip(sources, found, gradients, strict=True):
                ours = paddle.zeros_like(source) if ours is None else ours
                wanted[f"the gradient of {source.name}"] = ours, theirs

    values = dict(zip(wanted, captured.run(ours for ours, _ in wanted.values()), strict=True))
    pairs = {what: (values[what], theirs) for what, (_, theirs) in wanted.items()}
    pairs |= {name: (captured.state(name), theirs) for name, theirs in eager.named_buffers()}
    for what, (ours, theirs) in pairs.items():
        theirs = as_array(theirs)
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape), f"the type of {what}"
        np.testing.assert_allclose(ours.astype(float), theirs.astype(float), rtol, atol, True, what)
