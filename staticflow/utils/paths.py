"""The modules of Paddle's source tree, from which programs import public names."""

from __future__ import annotations

import functools
import importlib
import sys
from collections.abc import Mapping
from types import ModuleType

from staticflow.utils.namespaces import complete

_PATHS = {
    "metric": "metrics",
    "nn": """activation common conv distance loss norm pooling rnn transformer layer
        layer.activation layer.common layer.container layer.conv layer.distance layer.layers
        layer.loss layer.norm layer.pooling layer.rnn layer.transformer layer.vision""",
    "nn.functional": "activation common conv distance extension input loss norm pooling vision",
    "nn.initializer": "assign constant dirac initializer kaiming normal orthogonal uniform xavier",
    "optimizer": "adadelta adagrad adam adamax adamw lamb momentum optimizer rmsprop sgd",
    "static": "input io",
    "static.amp": "decorator fp16_lists fp16_utils",
    "static.nn": "common loss metric sequence_lod",
    "tensor": "attribute creation linalg logic manipulation math ops random search stat",
}
"""Below each public module, the paths that offer its names too."""

_BASES = {
    "nn.layer.conv._ConvNd": "nn.layers.convolution._Conv",
    "nn.layer.norm._BatchNormBase": "nn.layers.normalization._BatchNorm",
    "nn.layer.norm._InstanceNormBase": "nn.layers.normalization._InstanceNorm",
    "nn.layer.rnn.RNNBase": "nn.layers.recurrent._Stack",
    "nn.initializer.initializer.Initializer": "nn.initializer.Initializer",
    "static.nn.metric.accuracy": "static.accuracy",
    "static.nn.metric.auc": "static.auc",
}
"""Names that are not public above their module, mostly classes for `isinstance`."""

_LENT = {
    "static": ("fluid.io", "is_persistable load_vars save_vars"),
    "static.nn": (
        "fluid.layers",
        """sequence_concat sequence_conv sequence_enumerate sequence_expand sequence_expand_as
        sequence_first_step sequence_last_step sequence_pad sequence_pool sequence_reshape
        sequence_reverse sequence_scatter sequence_slice sequence_softmax sequence_unpad""",
    ),
}
"""What Paddle 2.6 has kept of fluid, which is loaded on first use."""


def add_paddles_paths(package: str) -> None:
    """Make each path importable. One that is a real module keeps its own names."""
    modules = {x.removeprefix(f"{package}."): y for x, y in sys.modules.items()}
    for public, paths in _PATHS.items():
        for path in (f"{public}.{x}" for x in paths.split()):
            if path not in modules:
                name = f"{package}.{path}"
                modules[path] = sys.modules[name] = ModuleType(name, modules[public].__doc__)
                parent, _, child = path.rpartition(".")
                vars(modules[parent]).setdefault(child, modules[path])
            _offer(modules[path], modules[public])
    for path, source in _BASES.items():
        setattr(*_owner(modules, path), getattr(*_owner(modules, source)))
    for public, (source, names) in reversed(_LENT.items()):  # The inner module comes first.
        late = {x: functools.partial(_load, f"{package}.{source}", x) for x in names.split()}
        vars(modules[public])["__all__"] += list(late)
        complete(f"{package}.{public}", **late)


def _load(module: str, name: str) -> object:
    return getattr(importlib.import_module(module), name)


def _owner(modules: Mapping[str, ModuleType], path: str) -> tuple[ModuleType, str]:
    module, _, name = path.rpartition(".")
    return modules[module], name


def _offer(module: ModuleType, public: ModuleType) -> None:
    def find(name: str) -> object:
        if name not in public.__all__:
            raise AttributeError(f"module '{module.__name__}' has no attribute '{name}'")
        return getattr(public, name)

    vars(module).setdefault("__getattr__", find)
