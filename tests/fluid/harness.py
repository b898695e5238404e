"""Runs a row of `table.py` on any `fluid`. Paddle 1.8.5 imports this too, on Python 3.7."""

import zlib
from collections import namedtuple

import numpy as np

Sequences = namedtuple("Sequences", "lengths rows")
"""An input with LoD. Like any input, `rows` is an array, or the shape of a random one."""
Row = namedtuple("Row", "build inputs runs has_gradient")


def row(build, *inputs, runs=1, has_gradient=True):
    """`build` maps a variable for each input to results. With several `runs`, it may train."""
    return Row(build, inputs, runs, has_gradient and runs == 1)


def _random(name, shape):
    return np.random.RandomState(zlib.crc32(name.encode())).normal(0, 0.7, shape).astype("float32")


def feed_of(fluid, row):
    feed = {}
    for position, given in enumerate(row.inputs):
        name, rows = f"x{position}", given.rows if isinstance(given, Sequences) else given
        feed[name] = rows if isinstance(rows, np.ndarray) else _random(name, rows)
        if isinstance(given, Sequences):
            feed[name] = fluid.create_lod_tensor(feed[name], [given.lengths], fluid.CPUPlace())
    return feed


def _declared(fluid, name, given, value):
    array, has_lod = np.array(value), isinstance(given, Sequences)
    shape = (-1, *array.shape[1:]) if has_lod else array.shape
    variable = fluid.data(name, list(shape), array.dtype.name, lod_level=int(has_lod))
    variable.stop_gradient = isinstance(given.rows if has_lod else given, np.ndarray)
    return variable


def _listed(results):
    if isinstance(results, (list, tuple)):
        return [x for each in results for x in _listed(each)]
    return [results]


def _described(tensor):
    array = np.array(tensor)
    return [array.dtype.name, list(array.shape), tensor.lod(), array.ravel().tolist()]


def _gradients(fluid, results, sources):
    """Return those of a loss in which each element of each result weighs differently."""
    layers = fluid.layers
    floats = [x for x in results if x.dtype == fluid.core.VarDesc.VarType.FP32]
    terms = [layers.reduce_sum(layers.softsign(x + 0.3)) for x in floats if not x.stop_gradient]
    if not (terms and sources):
        return {}
    fluid.backward.append_backward(layers.sums(terms))
    block = fluid.default_main_program().global_block()
    return {x.name: x.name + "@GRAD" for x in sources if block.has_var(x.name + "@GRAD")}


def outcome(fluid, row, folder=None):
    """Return the state's shapes, the results and the gradients. Save a model in `folder`."""
    main, startup, scope, feed = (
        fluid.Program(),
        fluid.Program(),
        fluid.Scope(),
        feed_of(fluid, row),
    )
    executor = fluid.Executor(fluid.CPUPlace())
    with fluid.program_guard(main, startup), fluid.unique_name.guard(), fluid.scope_guard(scope):
        inputs = [_declared(fluid, x, given, feed[x]) for x, given in zip(feed, row.inputs)]  # noqa: B905
        results = _listed(row.build(*inputs))
        model = folder and main.clone(for_test=True)
        weights = [x for x in main.all_parameters() if x.trainable]
        sources = [x for x in inputs if not x.stop_gradient] + weights
        gradients = _gradients(fluid, results, sources) if row.has_gradient else {}
        executor.run(startup)
        for x in main.list_vars():
            name = x.name.replace("@SLOW", "")  # Lookahead's copy of a weight.
            if name in {x.name for x in weights} or (x.persistable and "spectral" in name):
                scope.find_var(x.name).get_tensor().set(_random(name, x.shape), fluid.CPUPlace())
        found = {"state": {x.name: list(x.shape) for x in main.list_vars() if x.persistable}}
        if folder:
            targets = [model.global_block().var(x.name) for x in results]
            fluid.io.save_inference_model(folder, list(feed), targets, executor, model)
            return reloaded(fluid, row, folder)
        for run in range(row.runs):
            fetches = [*results, *gradients.values()]
            fetched = list(map(_described, executor.run(main, feed, fetches, return_numpy=False)))
            for position, x in enumerate(fetched[: len(results)]):
                found[f"result {position} of run {run}"] = x
            for name, (dtype, shape, _, values) in zip(gradients, fetched[len(results) :]):  # noqa: B905
                if any(values):  # Paddle leaves out a gradient that staticflow gives as zeros.
                    found[f"gradient of {name}"] = [dtype, shape, [], values]
    return found


def reloaded(fluid, row, folder):
    """Return the results of the model in `folder`."""
    executor = fluid.Executor(fluid.CPUPlace())
    with fluid.scope_guard(fluid.Scope()):
        program, _, targets = fluid.io.load_inference_model(folder, executor)
        fetched = executor.run(program, feed_of(fluid, row), targets, return_numpy=False)
        return {f"output {i}": _described(x) for i, x in enumerate(fetched)}


def abridged(found):
    """Keep a few of each result's values, and the mean of all."""

    def few(values):
        chosen = [*values[:: len(values) // 5 + 1], np.mean(values or [0])]
        return [float(f"{x:.6g}") for x in chosen]

    return {key: x if key == "state" else [*x[:3], few(x[3])] for key, x in found.items()}


def difference(ours, theirs):
    """Describe the first difference between two outcomes, if there is one."""
    if ours.keys() != theirs.keys():
        return f"only one side has {sorted(ours.keys() ^ theirs.keys())}"
    for key, (a, b) in ((key, (ours[key], theirs[key])) for key in ours):
        if key == "state" or a[:3] != b[:3]:
            if a != b:
                a, b = (a, b) if key == "state" else (a[:3], b[:3])
                return f"{key}: here {a}, in Paddle {b}"
        elif not np.allclose(a[3], b[3], 2e-4, 2e-5, True):
            i = int(np.isclose(a[3], b[3], 2e-4, 2e-5, True).argmin())
            return f"{key}, element {i}: here {a[3][i]:.6g}, in Paddle {b[3][i]:.6g}"
    return None
