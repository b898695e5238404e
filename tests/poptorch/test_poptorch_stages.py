"""PopTorch's blocks and pipelines, against eager PyTorch."""

import json
import warnings
from pathlib import Path

from staticflow._engine.runtime.ipu_program import compilation_of
from tests.support.torch_models import (
    Case,
    Function,
    Regression,
    batch,
    nn,
    options,
    poptorch,
    torch,
)


def places(wrapped):
    """The IPU and the stage that the dump gives for the first reader of each weight."""
    found = {}
    for op in json.loads(wrapped._debugGetPopartIR())["maingraph"]:
        for name in (x["name"] for x in op["inputs"] if x["name"].endswith(".weight")):
            found.setdefault(name, tuple(map(int, op["attributes"].values())))
    return list(found.values())


class StageTest(Case):
    def chain(self, *blocks):
        layers = [nn.Linear(2, 2) for _ in blocks]
        for layer, block in zip(layers, blocks, strict=True):
            if block:
                self.assertIs(poptorch.BeginBlock(layer, *block), layer)
        return nn.Sequential(*layers)

    def test_strategies_place_the_blocks(self):
        pipeline, stage = poptorch.PipelinedExecution, poptorch.Stage
        counting = pipeline(poptorch.AutoStage.AutoIncrement)
        for blocks, strategy, expected in [
            ([None, (None, 2), None], pipeline(), [(0, 0), (2, 1), (2, 1)]),
            ([("a", 0), ("b", 1), ("c", 0)], counting, [(0, 0), (1, 1), (0, 2)]),
            ([("a",), ("b",), ("c",)], counting, [(0, 0), (1, 1), (2, 2)]),
            ([("a", 1), ("b", 0)], pipeline("a", "b"), [(1, 0), (0, 1)]),
            ([("a", 0), ("b", 0), (None, 0)], pipeline(stage("a", "b").ipu(1), stage("0").ipu(3)),
             [(1, 0), (1, 0), (3, 1)]),
        ]:  # fmt: skip
            with self.subTest(expected):
                model, x = self.chain(*blocks), torch.randn(3, 2)
                wrapped = poptorch.inferenceModel(model, options(3).setExecutionStrategy(strategy))
                self.assert_close(wrapped(x), model(x))
                self.assertEqual(places(wrapped), expected)

    def test_a_region_and_a_function_start_blocks(self):
        model = self.chain(None, None, None)

        def forward(x):
            with poptorch.Block("a", ipu_id=0):
                x = model[0](x)
            x = poptorch.BlockFunction("b", 1)(model[1])(x)
            with poptorch.Block(ipu_id=2):
                return model[2](x)

        model.forward = forward
        wrapped = poptorch.inferenceModel(model, options(3).autoRoundNumIPUs(True))
        wrapped.compile(torch.randn(3, 2))
        self.assertEqual(places(wrapped), [(0, 0), (1, 1), (2, 2)])
        self.assertEqual(compilation_of(wrapped._compiled.program).strategy.num_ipus, 4)

    def test_a_pipeline_needs_enough_micro_batches_and_sharding_does_not(self):
        model, data = Regression(), batch(2)
        poptorch.BeginBlock(model.last, ipu_id=1)
        with self.assertRaisesRegex(poptorch.Error, "deviceIterations of at least 2"):
            poptorch.inferenceModel(model)(*data)
        with self.assertRaisesRegex(poptorch.Error, "gradientAccumulation of at least 3"):
            poptorch.trainingModel(model, options(accumulation=2))(*data)
        sharded = options().setExecutionStrategy(poptorch.ShardedExecution())
        self.assert_close(poptorch.inferenceModel(model, sharded)(*data), model(*data))
        poptorch.removeBlocks(model)
        self.assert_close(poptorch.inferenceModel(model)(*data), model(*data))

    def test_misplaced_blocks_are_refused(self):
        model, x = self.chain(("a", 0), ("b", 1), ("c", 0)), torch.randn(3, 2)
        with self.assertRaisesRegex(poptorch.Error, "backwards"):
            poptorch.inferenceModel(model, options(3))(x)
        listed = options(3).setExecutionStrategy(poptorch.PipelinedExecution("a", "b"))
        with self.assertRaisesRegex(poptorch.Error, "block 'c'"):
            poptorch.inferenceModel(model, listed)(x)


class NativeTest(Case):
    backend = "native"

    def test_the_example_of_the_docs_learns(self):
        page, names = (Path(__file__).parents[2] / "docs/poptorch.md").read_text("utf-8"), {}
        exec(page.split("```python")[1].split("```")[0], names)
        self.assertGreater(names["accuracy"], 0.9)

    def test_a_replicated_pipeline_trains_like_large_batches(self):
        model, twin = self.twins(Regression(Function(poptorch.recomputationCheckpoint)))
        poptorch.BeginBlock(model.last, ipu_id=1)
        ours = poptorch.optim.AdamW(model.parameters(), 0.05, loss_scaling=8.0, max_grad_norm=0.1)
        theirs = torch.optim.AdamW(twin.parameters(), 0.05)
        theirs.register_step_pre_hook(
            lambda *_: nn.utils.clip_grad_norm_(twin.parameters(), 0.1) and None
        )
        wrapped = poptorch.trainingModel(model, options(2, 3, 2), ours)
        evaluator = poptorch.inferenceModel(model, options(2))
        for _ in range(2):
            x, target = batch(24)
            with warnings.catch_warnings():
                warnings.simplefilter("error")
                wrapped(x, target)
            for rows in zip(x.chunk(2), target.chunk(2), strict=True):
                self.eager_step(twin, theirs, *rows)
            self.assert_close(evaluator(x), twin(x))
            for optimizer in ours, theirs:
                optimizer.param_groups[0]["lr"] = 0.01
            wrapped.setOptimizer(ours)
        self.assert_same_weights(model, twin)
