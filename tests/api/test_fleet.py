"""Under each of fleet's strategies, a Program trains as plain NumPy or a plain run does."""

import os
import warnings
from unittest import mock

import numpy as np

import staticflow as paddle
from staticflow import nn, static
from staticflow.distributed import fleet
from tests.engine.runtime.test_mpi import JobTestCase, assert_close
from tests.project.test_examples import first_example
from tests.support.building import FilesTestCase, ProgramTestCase, parameter
from tests.support.dynamic import DynamicTestCase

BATCHES = np.random.RandomState(0).normal(size=(4, 6, 3)).astype("float32")


def strategy_with(**fields):
    strategy = fleet.DistributedStrategy()
    for name, value in fields.items():
        setattr(strategy, name, value)
    return strategy


def adam():
    return paddle.optimizer.Adam(0.1, epsilon=0.1, grad_clip=nn.ClipGradByGlobalNorm(0.5))


class TrainingTest(FilesTestCase):
    backend = "native"

    def train(self, batches=BATCHES, make=adam, **fields):
        """Return the fetches of the last run, and the weights."""
        with self.fresh():
            with static.device_guard("gpu:0"):
                hidden = nn.Linear(3, 4)(static.data("x", [-1, 3])).tanh()
            with static.device_guard("gpu:1"):
                outputs = nn.Linear(4, 2)(hidden)
                loss = outputs.square().mean()
            self.test, self.optimizer = self.main.clone(for_test=True), make()
            if fields.get("recompute"):
                fields["recompute_configs"] = {"checkpoints": [hidden]}
            if fields:
                self.optimizer = fleet.distributed_optimizer(make(), strategy_with(**fields))
            self.optimizer.minimize(loss)
            self.initialise()
            fetched = [self.fetch(loss, outputs, x=x) for x in batches][-1]
            return fetched, [self.state(x.name) for x in self.main.all_parameters()]

    def test_merging_updates_in_every_second_run(self):
        merging = {"gradient_merge": True, "gradient_merge_configs": {"k_steps": 2}}
        assert_close(self.train(**merging)[1], self.train(BATCHES.reshape(2, 12, 3))[1])
        assert_close(self.train(BATCHES[:3], **merging)[1], self.train(BATCHES[:2], **merging)[1])

    def test_merging_resumes_from_a_checkpoint_and_stays_out_of_tests(self):
        x, weight = static.data("x", [3]), parameter([1, 1, 1])
        loss = (x * weight).sum()
        strategy = strategy_with(gradient_merge=True, gradient_merge_configs={"k_steps": 2})
        fleet.distributed_optimizer(paddle.optimizer.Momentum(1.0), strategy).minimize(loss)
        self.initialise()
        self.fetch(x=[1, 2, 3])
        static.save(self.main, self.prefix)
        static.save_inference_model(self.folder / "model", x, loss, self.executor)
        self.initialise()
        static.load(self.main, self.prefix)
        self.assertEqual(self.fetch(loss, program=self.main.clone(True), x=[9, 9, 9]), [27])
        self.fetch(x=[3, 2, 1])
        self.assertEqual(self.state(weight.name).tolist(), [-1, -1, -1])

    def test_merging_may_add(self):
        weight, configs = parameter([1, 1, 1]), {"k_steps": 3, "avg": False}
        strategy = strategy_with(gradient_merge=True, gradient_merge_configs=configs)
        optimizer = fleet.distributed_optimizer(paddle.optimizer.SGD(1.0), strategy)
        optimizer.minimize((static.data("x", [3]) * weight).sum())
        self.initialise()
        for row in BATCHES[0]:
            self.fetch(x=row)
        assert_close(self.state(weight.name), 1 - BATCHES[0].sum(0))

    def test_a_pipeline_with_recomputation_changes_no_result(self):
        expected = self.train()
        for steps, mode in (3, "1F1B"), (2, "F-then-B"), (1, "1F1B"):
            configs = {"accumulate_steps": steps, "micro_batch_size": 6 // steps}
            configs["schedule_mode"] = mode
            assert_close(
                self.train(pipeline=True, pipeline_configs=configs, recompute=True), expected
            )
            strategy = self.optimizer.ipu_strategy
            self.assertEqual((strategy.num_ipus, strategy.enable_pipelining), (2, steps > 1))
            (backward,) = [op for op in self.main.global_block().ops if op.type == "backward"]
            self.assertEqual(len(backward.attr("checkpoints")), 1)

    def test_a_pipeline_refuses_a_batch_that_does_not_divide(self):
        with self.assertRaisesRegex(ValueError, r"\[6, 3\].* 4 micro-batches"):
            self.train(pipeline=True, pipeline_configs={"accumulate_steps": 4})

    def test_a_loader_gives_a_pipeline_one_batch_for_each_micro_batch(self):
        weight, x = parameter([1, 1, 1]), static.data("x", [-1, 3])
        loader = paddle.io.DataLoader.from_generator([x], capacity=2, iterable=False)
        loader.set_batch_generator(lambda: ([batch] for batch in BATCHES))
        strategy = strategy_with(pipeline=True, pipeline_configs={"accumulate_steps": 4})
        fleet.distributed_optimizer(paddle.optimizer.SGD(1.0), strategy).minimize(
            (x * weight).sum()
        )
        self.initialise()
        loader.start()
        self.fetch()
        assert_close(self.state(weight.name), 1 - BATCHES.sum(1).mean(0))

    def test_the_example_of_the_manual_runs_without_a_warning(self):
        names = {}
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            exec(first_example("docs/fleet.md"), names)
        self.assertEqual((names["error"].shape, names["optimizer"].ipu_strategy.num_ipus), ((), 2))

    def test_amp_is_the_decorated_optimizer_also_with_the_others(self):
        amp = {"amp": True, "amp_configs": {"init_loss_scaling": 64}}
        expected = self.train(make=lambda: static.amp.decorate(adam(), None, 64.0))
        np.testing.assert_equal(self.train(**amp), expected)
        self.assertEqual(self.optimizer.get_loss_scaling().name, "loss_scaling_0")
        merging = {"gradient_merge": True, "gradient_merge_configs": {"k_steps": 2}}
        piping = {"pipeline": True, "pipeline_configs": {"accumulate_steps": 2}}
        found = self.train(**amp, **merging, **piping, recompute=True)[1]
        for pair in zip(found, self.train(BATCHES.reshape(2, 12, 3))[1], strict=True):
            np.testing.assert_allclose(*pair, atol=1e-3)

    def test_lamb_takes_the_place_of_adam(self):
        def lamb():
            return paddle.optimizer.Lamb(
                0.1,
                0.5,
                epsilon=0.1,
                grad_clip=nn.ClipGradByGlobalNorm(0.5),
                exclude_from_weight_decay_fn=lambda x: x.ndim == 1,
            )

        configs = {"lamb_weight_decay": 0.5, "exclude_from_weight_decay": [".b_0"]}
        np.testing.assert_equal(self.train(lamb=True, lamb_configs=configs), self.train(make=lamb))

    def test_a_recomputed_function_keeps_its_gradient(self):
        weight = parameter([1, 2])
        result = fleet.utils.recompute(lambda x: x.exp().sin(), weight)
        (grad,) = static.gradients(result, weight)
        self.initialise()
        self.assertTrue(result.op.attr("recompute"))
        assert_close(self.fetch(grad)[0], np.cos(np.exp([1, 2])) * np.exp([1, 2]))


class SettingsTest(ProgramTestCase):
    def test_a_dict_is_merged_in_and_mistakes_are_named(self):
        strategy = strategy_with(amp_configs={"incr_ratio": 3}, nccl_comm_num=2, dgc=False)
        strategy.amp_configs = {"decr_ratio": 0.5}
        self.assertEqual([strategy.amp_configs[x] for x in ("incr_ratio", "decr_ratio")], [3, 0.5])
        for error, message, fields in [
            (NotImplementedError, "dgc=True", {"dgc": True}),
            (NotImplementedError, "parameter servers", {"a_sync_configs": {"k_steps": 100}}),
            (NotImplementedError, "mp_degree", {"hybrid_configs": {"mp_degree": 2}}),
            (ValueError, "'recompute' meant", {"recompte": True}),
            (ValueError, "'k_steps' meant", {"gradient_merge_configs": {"k_step": 2}}),
            (TypeError, "must be a bool", {"amp": "yes"}),
        ]:
            self.assertRaisesRegex(error, f"test_fleet.*{message}", strategy_with, **fields)
        strategy.sharding_configs["pp_degree"] = 2
        self.assertRaises(NotImplementedError, fleet.distributed_optimizer, adam(), strategy)

    def test_one_process_is_the_first_worker(self):
        fleet.init(fleet.base.role_maker.PaddleCloudRoleMaker(is_collective=True))
        self.assertEqual((fleet.worker_index(), fleet.worker_num()), (0, 1))
        self.assertTrue(fleet.is_first_worker() and not fleet.is_server())
        self.assertEqual(fleet.util.get_file_shard(["a", "b"]), ["a", "b"])

    def test_a_job_that_is_not_there_is_refused(self):
        with mock.patch.dict(os.environ, PADDLE_TRAINERS_NUM="2"):
            self.assertRaisesRegex(ValueError, "mpiexec -n 2", fleet.init, is_collective=True)
        with self.assertRaisesRegex(NotImplementedError, "parameter servers"):
            fleet.UserDefinedRoleMaker(role=fleet.Role.SERVER)


class RanksTest(JobTestCase):
    def test_two_ranks_train_as_one_process_on_all_rows(self):
        expected = self.alone("trains_under_fleet")
        for results in self.results(2, "trains_under_fleet"):
            assert_close(results["trains_under_fleet"], expected)


class DynamicTest(DynamicTestCase):
    def test_one_process_steps_unless_the_strategy_needs_a_program(self):
        line = fleet.distributed_model(nn.Linear(3, 1))
        plain, start = paddle.optimizer.SGD(1.0, line.parameters()), line.weight.numpy()
        (loss := fleet.utils.recompute(line, paddle.to_tensor(BATCHES[0])).sum()).backward()
        with self.assertRaisesRegex(NotImplementedError, "static mode"):
            fleet.distributed_optimizer(plain, strategy_with(gradient_merge=True)).minimize(loss)
        fleet.distributed_optimizer(plain, strategy_with()).minimize(loss)
        self.assert_close(line.weight, start - BATCHES[0].sum(0)[:, None])
