"""In PopTorch and PopART, a step gives the dense result at the cost of the rows that it touches."""

import copy

import numpy as np

from staticflow import profiler
from tests.popart.test_popart import device, read, started, step
from tests.support.onnx_models import popart
from tests.support.torch_models import Case, nn, options, poptorch, torch

ROWS, WIDTH = 20_000, 16
TABLE_BYTES = 4 * ROWS * WIDTH


def with_cost(run, *arguments):
    with profiler.profile() as report:
        run(*arguments)
    return sum(kernel.bytes for kernel in report.kernels)


class Tables(nn.Module):
    def __init__(self):
        super().__init__()
        self.plain, self.indexed = nn.Embedding(ROWS, WIDTH, 3), nn.Embedding(ROWS, WIDTH)
        self.bags = nn.ModuleList(
            nn.EmbeddingBag(ROWS, WIDTH, mode=mode, padding_idx=3) for mode in ("sum", "mean")
        )

    def forward(self, ids):
        pooled = self.plain(ids).sum(1) * self.plain(ids[:, 0]) + self.indexed.weight[ids[:, 1]]
        pooled = pooled + sum(bag(ids) for bag in self.bags)
        return nn.functional.mse_loss(pooled, torch.zeros_like(pooled))


class PopTorchTest(Case):
    backend = "native"

    def test_sgd_with_a_decay_that_comes_and_goes(self):
        for library, chosen in [(torch.optim, options()), (poptorch.optim, options(1, 2, 2))]:
            model = Tables()
            twin = copy.deepcopy(model)
            ours = library.SGD(model.parameters(), 0.1, weight_decay=0.0)
            theirs = torch.optim.SGD(twin.parameters(), 0.1)
            wrapped = poptorch.trainingModel(model, chosen, ours)
            for decay in 0.0, 0.5 * (library is poptorch.optim), 0.0:
                ours.param_groups[0]["weight_decay"] = decay
                theirs.param_groups[0]["weight_decay"] = decay
                wrapped.setOptimizer(ours)
                ids = torch.randint(12, (8, 3)) ** 4 + 2
                self.assertEqual(with_cost(wrapped, ids) > TABLE_BYTES, decay > 0)
                theirs.zero_grad()
                twin(ids).backward()
                theirs.step()
            for actual, expected in zip(model.parameters(), twin.parameters(), strict=True):
                self.assert_close(actual, expected)


class PopartTest(Case):
    backend = "native"

    def test_a_gather_under_sgd_and_adagrad(self):
        start = np.random.default_rng(0).normal(size=(ROWS, WIDTH)).astype("float32")
        ids = np.array([[5, -1, 5], [ROWS - 1, 0, 5]])
        values = {"defaultLearningRate": (0.1, False), "defaultWeightDecay": (0.0, False)}
        adagrad = popart.Adaptive(
            values | {"defaultEps": (0.01, True)}, popart.AdaptiveMode.AdaGrad
        )
        for optimizer in popart.SGD(values), adagrad:
            builder = popart.Builder()
            index = builder.addInputTensor("INT64", [2, 3], "ids")
            rows = builder.aiOnnx.gather([builder.addInitializedInputTensor(start, "w"), index])
            squares = builder.aiOnnx.mul([rows, rows])
            loss = builder.aiGraphcore.identityloss([squares], popart.ReductionType.Sum)
            model, flow = builder.getModelProto(), popart.DataFlow(1, [])
            session = started(popart.TrainingSession(model, flow, loss, optimizer, device()))
            table, total = start, 0
            for _ in range(2):
                self.assertLess(with_cost(step, session, {"ids": ids}), TABLE_BYTES / 10)
                grad = np.zeros_like(table)
                np.add.at(grad, ids, 2 * table[ids])
                total = total + grad**2
                table = table - 0.1 * grad / (np.sqrt(total) + 0.01 if optimizer is adagrad else 1)
            np.testing.assert_allclose(read(session, w=start)["w"], table, 1e-5, 1e-6)
