"""popdist, Horovod and PopTorch on two real ranks, against PyTorch or one process on all rows."""

import importlib
import unittest

import numpy as np

from tests.engine.runtime.test_mpi import assert_close
from tests.support.ranks import needs_mpi, on_ranks, raised
from tests.support.torch_models import poptorch, torch

popdist, popdist_poptorch, hvd = (
    importlib.import_module(f"staticflow._companions.{name}")
    for name in ("popdist", "popdist.poptorch", "horovod.torch")
)

REPLICAS, ACCUMULATION, ROWS, STEPS = 4, 2, 3, 3
X = torch.randn(
    STEPS * ACCUMULATION * REPLICAS * ROWS, 100, generator=torch.Generator().manual_seed(0)
)


class Model(torch.nn.Module):
    """Its first weight is large enough for the ranks to share out the optimizer's state."""

    def __init__(self, seed, middle=torch.nn.Tanh):
        super().__init__()
        torch.manual_seed(seed)
        self.net = torch.nn.Sequential(torch.nn.Linear(100, 90), middle(), torch.nn.Linear(90, 1))

    def forward(self, x):
        y = self.net(x)
        return y, torch.nn.functional.mse_loss(y, x[:, :1])


def arrays(state):
    return {name: x.detach().clone().numpy() for name, x in state.items()}


def adam(model, kind=poptorch.optim.AdamW):
    return kind(model.parameters(), 0.01, eps=1e-3, weight_decay=0.1)


def trains_as_the_applications_do():
    """Rank 0 alone looks at the weights and validates, and the second step is from a file."""
    popdist.init(), hvd.init()
    model, outputs = Model(seed=hvd.rank()), []
    hvd.broadcast_parameters(model.state_dict(), root_rank=0)
    options = popdist_poptorch.Options(ipus_per_replica=1).outputMode(poptorch.OutputMode.All)
    options.Training.gradientAccumulation(ACCUMULATION)
    trainer = poptorch.trainingModel(model, options, optimizer := adam(model))
    for step, x in enumerate(poptorch.DataLoader(options, X, ROWS, num_workers=1)):
        outputs.append(trainer(x)[0].numpy())
        if step == 0:
            popdist.execute_on_instances({0}, poptorch.inferenceModel(model), x)
            popdist.execute_on_instances({0}, trainer.save, "trainer")
            popdist.synchronize()
            trainer = poptorch.load("trainer")
            model = trainer.model
    moments = optimizer.state_dict()["ipu_state"]
    shown = np.array(torch.tensor(model.net[0].weight))  # This reads the memory without a fetch.
    return outputs, arrays(trainer.state_dict()), shown, arrays(moments)


def in_pytorch():
    """Each rank has read its half of the rows."""
    model, outputs = Model(seed=0), []
    optimizer = adam(model, torch.optim.AdamW)
    for x in X.reshape(2, STEPS, -1, 100).transpose(0, 1):
        y, loss = model(x.reshape(-1, 100))
        outputs.append(y.detach().reshape(2, -1, 1).numpy())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    return np.stack(outputs, 1), arrays(model.state_dict())


def keeps_buffers_and_dropout():
    """The plain Options span the job too, and the ranks start from the weights of the first."""

    def middle():
        return torch.nn.Sequential(torch.nn.BatchNorm1d(90), torch.nn.Dropout())

    found = []
    for is_broadcast in True, False:
        options = poptorch.Options().broadcastBuffers(is_broadcast).randomSeed(0)
        rank, ranks = options.Distributed.processId, options.Distributed.numProcesses
        options.replicationFactor(REPLICAS // ranks)
        options.Training.accumulationAndReplicationReductionType(poptorch.ReductionType.Sum)
        model = Model(rank, middle)
        trainer = poptorch.trainingModel(
            model, options, poptorch.optim.SGD(model.parameters(), 1e-3)
        )
        for x in X.split(REPLICAS * 6)[:2]:
            trainer(x.chunk(ranks)[rank])
        found.append(arrays(model.state_dict()))
    return found


def horovods_collectives():
    rank, own = hvd.rank(), torch.tensor([1.0, 4]) * (hvd.rank() + 1)
    optimizer = torch.optim.SGD([weight := torch.nn.Parameter(own.clone())], 1.0 + rank, 0.5)
    rows = hvd.allgather(weight.expand(rank + 1, 2))
    (rows * torch.arange(3.0)[:, None]).sum().backward()
    optimizer.step()
    hvd.broadcast_optimizer_state(optimizer, root_rank=1)
    results = [
        hvd.allreduce(own),
        hvd.allreduce(own.long(), name="floor"),
        hvd.allreduce_(own.bfloat16(), op=hvd.Sum, postscale_factor=2),
        *hvd.grouped_allreduce([own, own.sum()], op=hvd.Max),
        hvd.broadcast(own, 1),
        rows,
        optimizer.state[weight]["momentum_buffer"],
    ]
    return {
        "tensors": [x.tolist() for x in results],
        "objects": [hvd.allgather_object(rank), hvd.broadcast_object({"rank": rank}, 1)],
        "rate": optimizer.param_groups[0]["lr"],
        "place": (hvd.local_rank(), hvd.local_size(), popdist.getReplicaIndexOffset()),
        "mistake": raised(hvd.allreduce, own, name="ab"[rank]),
    }


@needs_mpi
class RanksTest(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        jobs = trains_as_the_applications_do, keeps_buffers_and_dropout, horovods_collectives
        cls.found = on_ranks(2, *jobs, POPDIST_NUM_TOTAL_REPLICAS=str(REPLICAS))

    def test_each_rank_gets_its_own_outputs_and_the_weights_of_all_rows(self):
        (outputs, state), found = in_pytorch(), self.found[trains_as_the_applications_do]
        for rank, (own, weights, shown, _) in enumerate(found):
            assert_close([np.stack(own), weights], [outputs[rank], state])
            np.testing.assert_array_equal(shown, weights["net.0.weight"])
        np.testing.assert_equal(found[0][3], found[1][3])

    def test_buffers_and_dropout_are_those_of_one_process_with_all_replicas(self):
        expected = keeps_buffers_and_dropout()
        assert_close(self.found[keeps_buffers_and_dropout][0], expected)
        assert_close(self.found[keeps_buffers_and_dropout][1][0], expected[0])

    def test_horovod(self):
        rows = [[1, 4], [2, 8], [2, 8]]
        for rank, found in enumerate(self.found[horovods_collectives]):
            self.assertRegex(found.pop("mistake"), "rank 0 in hvd.allreduce 'a'.*rank 1 .* 'b'")
            expected = {
                "tensors": [[1.5, 6], [1, 6], [6, 24], [2, 8], 10, [2, 8], rows, [3, 3]],
                "objects": [[0, 1], {"rank": 1}],
                "rate": 2,
                "place": (rank, 2, 2 * rank),
            }
            self.assertEqual(found, expected)
