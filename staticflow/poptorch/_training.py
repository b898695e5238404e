"""The link between an optimizer object and its values and state on the device."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from staticflow._engine.graph import Array
from staticflow._engine.program import Scope, Variable
from staticflow._engine.program.host_values import HostValues
from staticflow._engine.program.scope import lock_of, store_of
from staticflow.frontends.aten import torch_internals
from staticflow.frontends.aten.state import Tie
from staticflow.frontends.aten.tensors import as_array, as_tensor
from staticflow.frontends.popart_updates import LOSS_SCALING
from staticflow.poptorch import _host_state as host_state
from staticflow.poptorch import _log as log
from staticflow.poptorch import optim
from staticflow.poptorch._enums import MeanReductionStrategy, ReductionType
from staticflow.poptorch._errors import Error, instance
from staticflow.poptorch._hook_watch import refuse_step_hooks
from staticflow.poptorch._options import Options
from staticflow.poptorch._recipes import Recipe, SavedState, recipe_of
from staticflow.poptorch._updates import Layout, append_recipe

_MEAN_STRATEGY = "meanAccumulationAndReplicationReductionStrategy"


class Trainer:
    def __init__(self, model: torch.nn.Module, optimizer: Any, options: Options) -> None:
        self._model, self._options = model, options
        self._scope: Scope | None = None
        self._weights: Collection[str] = ()
        self._snapshot: SavedState | None = None
        self.optimizer: Any = None
        self._groups: dict[str, int] = {}
        self._said: set[str] = set()
        self._is_overridden = False
        """Whether a loaded state has left scalars on the device that the recipe does not give."""
        self.layout: Layout | None = None
        self.has_host_state = True
        """Whether the optimizer's own `state` is yet to be uploaded."""
        self._host_updates = 0
        """How many updates the device has made since it and that `state` were alike."""
        self._has_moved = False
        self._handles: list[Any] = []

        instance("the optimizer", optimizer, torch.optim.Optimizer)
        self._expected = set(vars(optimizer)) | {"variable_attrs"}
        self._expected_in_groups = {name for group in optimizer.param_groups for name in group}
        self.follow(optimizer)
        if not type(optimizer).__module__.startswith(("torch.optim.", optim.__name__)):
            log.python.warning(
                "Poptorch does not run Python optimizer code directly: the updates of %s are "
                "those of its base class, whatever its step() does",
                type(optimizer).__name__,
            )

    def follow(self, optimizer: Any) -> None:
        """Take an optimizer's settings, and upload those that differ."""
        refuse_step_hooks(optimizer)
        asked, groups = recipe_of(optimizer), self._groups_of(optimizer)
        self._report_strays(optimizer)
        if asked.needs_running_mean:
            self._keep_running_mean()
        is_put_aside = self.has_saved_state and self.optimizer._saved is self._snapshot
        if is_put_aside and self.optimizer is not optimizer:
            self.optimizer._saved = None  # The device still has it, and will move on from it.
        if self.layout is None:
            self.recipe = asked
        else:
            if groups != self._groups or len(asked.groups) != len(self.recipe.groups):
                raise Error("the optimizer's parameters and groups must stay as they were compiled")
            self.recipe = self.recipe.following(asked)
            if asked != self._asked or self._is_overridden:
                self._upload_scalars()
        if optimizer is not self.optimizer:
            self._watch(optimizer)
        self.optimizer, self._groups = optimizer, groups
        self._asked: Recipe = asked
        if isinstance(optimizer, optim.Optimizer):
            optimizer._trainer = self
            if saved := optimizer._saved:
                saved.is_outdated = asked != saved.recipe

    def _watch(self, optimizer: Any) -> None:
        """Have its `state_dict()` and `load_state_dict()` reach the device."""
        if self.optimizer is not None and host_state.is_news(optimizer, self.optimizer):
            self.has_host_state = True
        self._stop_watching()
        this = weakref.ref(self)

        def fetch(_: object) -> None:
            if trainer := this():
                trainer._fetch_host_state()

        def note_load(_: object) -> None:
            if trainer := this():
                trainer.has_host_state = True

        self._handles = [
            optimizer.register_state_dict_pre_hook(fetch),
            optimizer.register_load_state_dict_post_hook(note_load),
        ]

    def _stop_watching(self) -> None:
        while self._handles:
            self._handles.pop().remove()

    def append_updates(
        self, loss: Variable, ties: Sequence[Tie]
    ) -> tuple[Layout, dict[str, Array]]:
        groups = self._groups
        if ties:  # The order of their updates counts.
            weights = [id(x) for group in self.optimizer.param_groups for x in group["params"]]
            turns = {key: turn for turn, key in enumerate(weights)}
            named = self._parameters()
            groups = {x: groups[x] for x in sorted(groups, key=lambda x: turns[id(named[x])])}
        return append_recipe(loss, groups, self.recipe, self._terms(), ties)

    def upload_host_state(self) -> None:
        """Go on from the moments that eager steps, or a checkpoint of such, have left."""
        assert self._scope and self.layout
        store, kind, named = store_of(self._scope), self.recipe.form.kind, self._parameters()
        starts_anew, tensors = not isinstance(self.optimizer, optim.Optimizer), {}
        for name, group in () if self.has_saved_state else self.layout.groups.items():
            state = self.optimizer.state.get(named[name], {})
            stored = host_state.as_stored(kind, state, named[name], self.recipe.groups[group])
            for key, slot in host_state.device_names(kind, name).items():
                if (held := store.array(slot)) is None:
                    continue
                if key in stored:
                    tensors[slot] = stored[key].reshape(()) if key == "step" else stored[key]
                elif starts_anew and self._has_moved:
                    tensors[slot] = torch.zeros(held.shape)
        store.set_all(self._fitted(tensors))
        self.has_host_state, self._host_updates, self._snapshot = False, 0, None

    def _fetch_host_state(self) -> None:
        """Write the device's state into that of a torch optimizer, which has no other place."""
        is_torchs = not isinstance(self.optimizer, optim.Optimizer)
        if self.has_host_state or not (is_torchs and self._host_updates and self._scope):
            return
        assert self.layout
        kind, named = self.recipe.form.kind, self._parameters()
        with lock_of(self._scope), torch.inference_mode(False):
            for name in self.layout.groups:
                state = dict(self.optimizer.state.get(named[name], {}))
                if kind != "SGD2":
                    state["step"] = torch.tensor(float(state.get("step", 0)) + self._host_updates)
                for key, slot in host_state.device_names(kind, name).items():
                    if (held := store_of(self._scope).array(slot)) is not None:
                        dtype = torch.float32 if key == "step" else named[name].dtype
                        state[key] = as_tensor(np.array(held)).to(dtype)
                if state:
                    self.optimizer.state[named[name]] = state
        self._host_updates = 0

    def _parameters(self) -> dict[str, torch.Tensor]:
        return dict(self._model.named_parameters())

    def check_fit(self, layout: Layout, compiled: Recipe) -> Recipe:
        """Return the optimizer's values in the recipe of an executable that was loaded."""
        fits = all(self._groups.get(name) == group for name, group in layout.groups.items())
        if not fits or len(compiled.groups) != len(self.recipe.groups):
            raise Error("the executable was compiled for an optimizer with other parameters")
        return compiled.following(self._asked)

    def bind(self, scope: Scope, weights: Collection[str], layout: Layout, recipe: Recipe) -> None:
        """Take charge of all in `scope` but the weights."""
        self._scope, self._weights, self.layout, self.recipe = scope, weights, layout, recipe
        store_of(scope).set_all(
            dict.fromkeys(layout.variable_scalars(recipe), np.zeros((), np.float32))
        )
        self._upload_scalars()
        self._watch(self.optimizer)

    def note_step(self) -> None:
        self._snapshot, self._has_moved = None, True
        self._host_updates += self._options.device_iterations
        torch_internals.note_step(self.optimizer)

    @property
    def has_saved_state(self) -> bool:
        return isinstance(self.optimizer, optim.Optimizer) and self.optimizer._saved is not None

    def snapshot(self, is_final: bool = False) -> SavedState | None:
        """Return a copy of the device's state, if there is one, or the state itself if final."""
        if self._scope is None or self.layout is None or self._options._is_offline:
            return None
        if self._snapshot:
            log.python.debug("Using cached optimiser state dict")
            return self._snapshot
        log.device.info("Writing optimiser state tensors from IPU to host.")
        names = [name for name in self._scope.local_var_names() if name not in self._weights]
        with lock_of(self._scope):
            take = np.asarray if is_final else np.array
            tensors = {name: as_tensor(take(store_of(self._scope).array(name))) for name in names}
        scalars = {name: tensors.pop(name) for name in self.layout.variable_scalars(self.recipe)}
        self._snapshot = SavedState(tensors, scalars, self._scaling(), self._asked)
        return self._snapshot

    def put_state_aside(self, is_final: bool = False) -> None:
        if isinstance(self.optimizer, optim.Optimizer) and not self.has_saved_state:
            self.optimizer._saved = self.snapshot(is_final)

    def release(self) -> None:
        """Leave the optimizer with its state, and without a device."""
        self.put_state_aside(is_final=True)
        self._fetch_host_state()
        self._stop_watching()
        if getattr(self.optimizer, "_trainer", None) is self:
            self.optimizer._trainer = None
        self._scope = self._snapshot = None
        self.has_host_state, self._has_moved = True, False

    def upload_saved_state(self) -> None:
        """What the saved state lacks keeps its value on the device."""
        assert self._scope and self.layout
        saved: SavedState = self.optimizer._saved
        wanted = self.layout.variable_scalars(self.recipe)
        scalars = saved.scalars if self._accepts_scalars(saved, wanted) else {}
        arrays = self._fitted(saved.tensors | scalars)
        log.device.info("Writing optimiser state tensors from host to IPU memory")
        store_of(self._scope).set_all(arrays)
        self._is_overridden = any(
            store_of(self._scope).array(x) != np.float32(wanted[x]) for x in wanted
        )
        self.optimizer._saved = self._snapshot = None

    def _accepts_scalars(self, saved: SavedState, variables: Collection[str]) -> bool:
        """Compound scalars are right only with the settings and the scaling they were made for."""
        if saved.scaling is None or saved.is_outdated:
            return not saved.is_outdated
        (terms, scale), (own_terms, own_scale) = saved.scaling, self._scaling()
        brings_scale = LOSS_SCALING in saved.scalars and LOSS_SCALING in variables
        return terms == own_terms and (brings_scale or scale == own_scale)

    def _scaling(self) -> tuple[int, float]:
        assert self._scope and self.layout
        held = store_of(self._scope).array(LOSS_SCALING)
        scale = self.recipe.overall["lossScaling"].value if held is None else held
        return self.layout.terms, float(np.float32(scale))

    def _fitted(self, given: Mapping[str, torch.Tensor]) -> dict[str, Array]:
        assert self._scope
        arrays, strays = {}, []
        for name, tensor in given.items():
            held = None if name in self._weights else store_of(self._scope).array(name)
            if held is None:
                strays.append(name)
            elif held.shape != tuple(tensor.shape):
                raise Error(
                    f"the loaded optimizer state has '{name}' of shape {list(tensor.shape)}, "
                    f"but the model needs {list(held.shape)}"
                )
            else:
                arrays[name] = as_array(tensor).astype(held.dtype, copy=False)
        if strays:
            log.python.warning("Ignoring loaded state that this optimizer lacks: %s", strays)
        return arrays

    def _upload_scalars(self) -> None:
        assert self._scope and self.layout
        for line in self.recipe.log_lines() if log.is_debugging() else ():
            log.device.debug(line)
        scalars, values = self.layout.variable_scalars(self.recipe), HostValues()
        values.sources = {name: functools.partial(float, x) for name, x in scalars.items()}
        values.write(self._scope)
        self._snapshot, self._is_overridden = None, False

    def _groups_of(self, optimizer: Any) -> dict[str, int]:
        names = {id(x): name for name, x in self._model.named_parameters()}
        members = {id(x): i for i, g in enumerate(optimizer.param_groups) for x in g["params"]}
        groups = {name: members[key] for key, name in names.items() if key in members}
        if not groups:
            raise Error(
                "none of the optimizer's parameters belongs to the model; "
                "make it from model.parameters()"
            )
        if len(groups) < len(members):
            self._warn_once(f"Ignoring {len(members) - len(groups)} parameter(s) of other models")
        return groups

    def _report_strays(self, optimizer: Any) -> None:
        own = self._expected | set(getattr(optimizer, "_ATTRIBUTES", ()))
        strays = {"optimizer": [name for name in vars(optimizer) if name not in own]}
        known = self._expected_in_groups | set(optimizer.defaults)
        for i, group in enumerate(optimizer.param_groups):
            strays[f"group {i}"] = [name for name in group if name not in known]
        for owner, names in strays.items():
            if public := [name for name in names if not name.startswith("_")]:
                self._warn_once(
                    f"Ignoring unexpected {owner} attribute{'s' * (len(public) > 1)}: {public}"
                )

    def _warn_once(self, message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            relaxed = self._options.relax_optimizer_checks
            (log.python.debug if relaxed else log.python.warning)(message)

    def _keep_running_mean(self) -> None:
        """A sum of many gradients would overflow float16."""
        values = self._options.Training._values
        if self.layout and values[_MEAN_STRATEGY] is not MeanReductionStrategy.Running:
            raise ValueError(
                "a float16 accum_type needs MeanReductionStrategy.Running, "
                "but the model is already compiled with Post"
            )
        values[_MEAN_STRATEGY] = MeanReductionStrategy.Running

    def _terms(self) -> int:
        training = self._options.Training
        averages = training.accumulation_and_replication_reduction_type is ReductionType.Mean
        if not averages or getattr(training, _MEAN_STRATEGY) is MeanReductionStrategy.Running:
            return 1
        return int(training.gradient_accumulation * self._options._replicas(training=True))
