"""DataParallel and fluid's fleet on two real ranks, against one process on the whole batch."""

import contextlib
import copy
import unittest

import numpy as np

import staticflow as paddle
import staticflow.distributed as dist
from staticflow import fluid, io, nn, static
from staticflow._engine.program.mode import MODE
from staticflow.distributed import fleet
from staticflow.distributed.fleet.utils.hybrid_parallel_util import fused_allreduce_gradients
from staticflow.fluid.incubate.fleet import collective
from staticflow.fluid.incubate.fleet.base import role_maker
from tests.engine.runtime.test_mpi import assert_close
from tests.project.test_examples import first_example
from tests.support.dynamic import DynamicTestCase
from tests.support.ranks import needs_mpi, on_ranks, raised

ROWS = 8
X = np.random.default_rng(0).standard_normal((4 * ROWS, 5)).astype("float32")
LABELS = (X[:, :1] > 0).astype("int64") + (X[:, 1:2] > 0)


def share(rows):
    return np.split(rows, dist.get_world_size())[dist.get_rank()]


def state_of(model):
    return {name: x.numpy() for name, x in model.state_dict().items()}


def classifier():
    """Each rank starts from other weights."""
    paddle.seed(dist.get_rank())
    return nn.Sequential(nn.Linear(5, 64), nn.Tanh(), nn.Linear(64, 3))


def loss_of(model, rows, labels=LABELS):
    inputs, targets = paddle.to_tensor(X[rows]), paddle.to_tensor(labels[rows])
    return nn.functional.cross_entropy(model(inputs), targets)


def trains_from_a_loader():
    paddle.disable_static()
    dist.init_parallel_env()
    model, dataset = paddle.DataParallel(classifier()), list(zip(X, LABELS, strict=True))
    clip = nn.ClipGradByGlobalNorm(0.3)
    optimizer = paddle.optimizer.Adam(
        0.01, epsilon=1e-3, parameters=model.parameters(), grad_clip=clip
    )
    sampler = io.DistributedBatchSampler(dataset, ROWS // dist.get_world_size(), shuffle=True)
    for x, labels in io.DataLoader(dataset, batch_sampler=sampler, num_workers=1):
        nn.functional.cross_entropy(model(x), labels).backward()
        optimizer.step()
        optimizer.clear_grad()
    return state_of(model)


def accumulates_under_fleet():
    fleet.init(is_collective=True)
    model = fleet.distributed_model(classifier())
    optimizer = fleet.distributed_optimizer(paddle.optimizer.Momentum(0.1, 0.9, model.parameters()))
    for step, rows in enumerate(np.split(np.arange(len(X)), 4)):
        is_quiet = step % 2 == 0 and dist.get_world_size() > 1
        with model.no_sync() if is_quiet else contextlib.nullcontext():
            loss_of(model, share(rows)).backward()
        if step % 2:
            optimizer.step()
            optimizer.clear_grad()
    return state_of(model)


def keeps_its_gradients_under_no_sync():
    model = paddle.DataParallel(classifier())
    with model.no_sync():
        loss_of(model, share(np.arange(ROWS))).backward()
    return model.parameters()[0].grad.numpy()


class Branches(nn.Layer):
    def __init__(self):
        super().__init__()
        self.heads = nn.LayerList([nn.Linear(5, 1) for _ in range(3)])

    def forward(self, head):
        return self.heads[head](paddle.to_tensor(X[head])).square().sum()


def leaves_parameters_unused():
    paddle.seed(0)
    model, heads = paddle.DataParallel(Branches()), share(np.arange(2)).tolist()
    (sum(map(model, heads)) / len(heads)).backward()
    return [[] if x.grad is None else x.grad.numpy() for x in model.parameters()]


def shares_statistics_in_a_copy():
    paddle.seed(0)
    layers = nn.Sequential(nn.Conv1D(1, 3, 2), nn.BatchNorm1D(3), nn.Tanh(), nn.Conv1D(3, 1, 2))
    model = copy.deepcopy(paddle.DataParallel(nn.SyncBatchNorm.convert_sync_batchnorm(layers)))
    optimizer = paddle.optimizer.SGD(0.1, model.parameters())
    for rows in np.split(X[:, None] + 3, 2):
        model(paddle.to_tensor(share(rows))).square().mean().backward()
        optimizer.step()
        optimizer.clear_grad()
    return state_of(model)


def averages_by_hand():
    model = paddle.DataParallel(classifier())
    with model.no_sync():
        loss_of(model, share(np.arange(ROWS))).backward()
    fused_allreduce_gradients(model.parameters(), None)
    return [x.grad.numpy() for x in model.parameters()]


def fitted():
    """Return the predictions, and the loss by which a callback would steer the training."""
    network, watcher = classifier(), paddle.callbacks.EarlyStopping(verbose=0, patience=9)
    specs = static.InputSpec([None, 5]), static.InputSpec([None, 1], "int64")
    model, rows = paddle.Model(network, *specs), io.TensorDataset([X, LABELS])
    model.prepare(paddle.optimizer.Momentum(0.1, 0.9, network.parameters()), nn.CrossEntropyLoss())
    sizes = ROWS // dist.get_world_size(), len(X)
    model.fit(rows, rows, sizes, epochs=2, verbose=0, callbacks=watcher)
    return model.predict_batch([X]), watcher.best_value


def fits_a_model():
    return fitted()


def fits_a_static_model():
    programs = static.Program(), static.Program()
    with static.program_guard(*programs), static.scope_guard(static.Scope()):
        return fitted()


def mistakes():
    rank, rows = dist.get_rank(), np.arange(ROWS)
    found = [
        raised(paddle.DataParallel, nn.Linear(2, 2 + rank)),
        raised(nn.SyncBatchNorm(5), paddle.to_tensor(X)),
    ]
    model = paddle.DataParallel(classifier())
    found.append(raised(loss_of(model, rows, LABELS + 7 * rank).backward))
    model.clear_gradients(set_to_zero=False)
    loss_of(model, share(rows)).backward()
    return found, model.parameters()[0].grad.numpy()


def trains_under_fluids_fleet():
    main, startup, old = fluid.Program(), fluid.Program(), collective.fleet
    old.init(role_maker.PaddleCloudRoleMaker(is_collective=True))
    paddle.seed(old.worker_index())
    with fluid.program_guard(main, startup), fluid.unique_name.guard():
        hidden = fluid.layers.fc(fluid.data("x", [-1, 5]), 8, act="tanh")
        loss = fluid.layers.mean(fluid.layers.square(fluid.layers.fc(hidden, 2) - 1))
        strategy = collective.DistributedStrategy()
        strategy.nccl_comm_num, strategy.fuse_all_reduce_ops = 2, True
        strategy.forward_recompute, strategy.recompute_checkpoints = True, [hidden]
        old.distributed_optimizer(fluid.optimizer.Momentum(0.1, 0.9), strategy).minimize(loss)
    with static.scope_guard(scope := static.Scope()):
        executor = fluid.Executor(fluid.CPUPlace())
        executor.run(old.startup_program)
        on_places = fluid.CompiledProgram(old.main_program).with_data_parallel(
            loss.name, places=[fluid.CPUPlace()] * 2
        )
        for program, rows in zip([old.main_program, on_places] * 2, np.split(X, 4), strict=True):
            executor.run(program, {"x": share(rows)}, [loss])
        return [np.array(scope.find_var(x.name).get_tensor()) for x in main.all_parameters()]


def alone(function):
    with MODE.dynamic():
        return function()


@needs_mpi
class RanksTest(unittest.TestCase):
    ALIKE = (
        trains_from_a_loader,
        accumulates_under_fleet,
        leaves_parameters_unused,
        shares_statistics_in_a_copy,
        averages_by_hand,
        fits_a_model,
        fits_a_static_model,
        trains_under_fluids_fleet,
    )

    @classmethod
    def setUpClass(cls):
        cls.found = on_ranks(2, *cls.ALIKE, keeps_its_gradients_under_no_sync, mistakes)

    def test_two_ranks_equal_one_process_on_all_rows(self):
        for function in self.ALIKE:
            with self.subTest(function.__name__):
                first, second = self.found[function]
                np.testing.assert_equal(first, second)
                assert_close(first, alone(function))

    def test_no_sync_leaves_each_rank_its_own(self):
        first, second = self.found[keeps_its_gradients_under_no_sync]
        self.assertFalse(np.allclose(first, second))
        assert_close((first + second) / 2, alone(keeps_its_gradients_under_no_sync))

    def test_a_mistake_is_raised_on_all_ranks_and_the_next_step_works(self):
        for (shapes, statistics, label), grad in self.found[mistakes]:
            self.assertRegex(shapes, r"rank 0 .*'weight'.*\[2, 2\].*rank 1 .*\[2, 3\]")
            self.assertIn("wrapped in DataParallel", statistics)
            self.assertRegex(label, "IndexError: (rank 1 failed|.*rank 1)")
            assert_close(grad, alone(keeps_its_gradients_under_no_sync))


class OneProcessTest(DynamicTestCase):
    def test_the_example_of_the_docs_learns(self):
        exec(first_example("docs/data-parallel.md"), names := {})
        self.assert_close(names["model"].state_dict()["weight"], np.ones((4, 1)), 1e-3)

    def test_the_wrapper_has_the_state_and_the_results_of_its_layer(self):
        model, other = paddle.DataParallel(inner := nn.Linear(5, 2)), nn.Linear(5, 2)
        self.assertEqual(model.set_state_dict(other.state_dict()), ([], []))
        np.testing.assert_equal([state_of(model), state_of(inner)], [state_of(other)] * 2)
        self.assert_close(model(paddle.to_tensor(X)), X @ other.weight.numpy() + other.bias.numpy())
        self.assertRaisesRegex(TypeError, "must be a Layer", paddle.DataParallel, len)

    def test_fluids_strategy_refuses_what_it_cannot_do(self):
        strategy, optimizer = collective.DistributedStrategy(), fluid.optimizer.SGD(0.1)
        self.assertRaises(AttributeError, setattr, strategy, "use_ampp", True)
        strategy.use_local_sgd = True
        with self.assertRaisesRegex(NotImplementedError, "test_data_parallel.*local SGD"):
            collective.fleet.distributed_optimizer(optimizer, strategy)
        with self.assertRaisesRegex(ValueError, "mpiexec -n 2"):
            role_maker.UserDefinedCollectiveRoleMaker(0, ["first", "second"])
