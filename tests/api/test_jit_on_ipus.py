"""Converted Layers under an IpuStrategy, against a plain dynamic loop."""

import numpy as np

import staticflow as paddle
from staticflow import jit, nn, static
from tests.support.dynamic import DynamicTestCase


class Net(nn.Layer):
    def __init__(self, marks_loss=True):
        super().__init__()
        self.first, self.second = nn.Linear(3, 4), nn.Linear(4, 2)
        static.set_ipu_shard(self.first, index=0, stage=0)
        self.marks_loss, random = marks_loss, np.random.default_rng(0)
        for x in self.parameters():
            x.set_value(random.standard_normal(x.shape).astype("float32"))

    @jit.to_static
    def forward(self, x, target=None):
        h = self.first(x)
        with static.ipu_shard_guard(index=1, stage=1):
            y = self.second(h.tanh()) if x.max() > -100 else h[:, :2]
            if target is None:
                return y
            loss = (y - target) ** 2
            return y, paddle.incubate.identity_loss(loss, 1) if self.marks_loss else loss.mean()


class IpuTest(DynamicTestCase):
    def setUp(self):
        super().setUp()
        self.addCleanup(static.IpuStrategy().release_patch)
        self.addCleanup(paddle.set_device, "cpu")
        self.batch = [paddle.to_tensor(self.normal(16, width)) for width in (3, 2)]

    def trainee(self, **options):
        model, schedule = Net(**options), paddle.optimizer.lr.StepDecay(0.05, 1, 0.7)
        clip = nn.ClipGradByGlobalNorm(1.0)
        return model, paddle.optimizer.Adam(schedule, parameters=model.parameters(), grad_clip=clip)

    def train(self, model, optimizer, steps, is_plain):
        losses = []
        for _ in range(steps):
            _, loss = model(*self.batch)
            if is_plain:
                loss.backward()
                optimizer.step()
                optimizer.clear_grad()
            optimizer._learning_rate.step()
            losses.append(float(loss.mean()))
        return losses

    def test_training_equals_the_plain_loop(self):
        plain, its_optimizer = self.trainee()
        expected = self.train(plain, its_optimizer, 6, True)
        pipelined = {"enable_manual_shard": True, "enable_pipelining": True, "num_ipus": 2}
        pipelined |= {"enable_gradient_accumulation": True, "accumulation_factor": 4}
        replicated = {"enable_replicated_graphs": True, "replicated_graph_count": 2}
        for options in ({}, pipelined, pipelined | replicated | {"num_ipus": 4}):
            with self.subTest(options):
                model, optimizer = self.trainee(marks_loss=bool(options))
                losses = self.train(model, optimizer, 1, True)
                strategy = static.IpuStrategy()
                strategy.set_options(options)
                strategy.set_optimizer(optimizer)
                with self.compiling_at_most(2):
                    losses += self.train(model, optimizer, 3, False)
                strategy.release_patch()
                losses += self.train(model, optimizer, 2, True)
                self.assert_close(losses, expected)
                self.assert_close(model.first.weight, plain.first.weight)

    def test_a_checkpoint_resumes(self):
        results = []
        for resumes in (False, True):
            with paddle.utils.unique_name.guard():
                model, optimizer = self.trainee()
            static.IpuStrategy().set_optimizer(optimizer)
            self.train(model, optimizer, 2, False)
            if resumes:
                states = model.state_dict(), optimizer.state_dict()
                with paddle.utils.unique_name.guard():
                    model, optimizer = self.trainee()
                model.set_state_dict(states[0])
                optimizer.set_state_dict(states[1])
                static.IpuStrategy().set_optimizer(optimizer)
            results.append(self.train(model, optimizer, 3, False))
        self.assertEqual(*results)

    def test_the_options_for_the_rate_and_for_evaluation(self):
        model, strategy = Net(), static.IpuStrategy()
        strategy.set_optimizer(paddle.optimizer.SGD(0.1, parameters=model.parameters()))
        for options, learns in [
            ({"lr": 0.0}, False),
            ({"lr": 0.1}, True),
            ({"runtime_options.enable_eval": True}, False),
        ]:
            strategy.set_options(options)
            first, second = (float(model(*self.batch)[1]) for _ in range(2))
            self.assertEqual(second < first, learns)

    def test_inference_needs_only_the_device(self):
        model, x = Net(), self.batch[0]
        expected = model(x).numpy()
        paddle.set_device("ipu")
        strategy = static.IpuStrategy()
        strategy.set_graph_config(2, is_training=False, enable_manual_shard=True)
        strategy.set_pipelining_config(True, batches_per_step=4)
        self.assert_close(model(x), expected.reshape(4, 4, 2))

    def test_half_precision(self):
        expected = self.train(*self.trainee(), 3, True)
        (model, optimizer), strategy = self.trainee(), static.IpuStrategy()
        strategy.set_precision_config(enable_fp16=True)
        strategy.set_optimizer(optimizer)
        self.assert_close(self.train(model, optimizer, 3, False), expected, 1e-2)
        self.assertEqual(model.first.weight.dtype, "float16")

    def test_mistakes_are_named(self):
        (model, optimizer), strategy = self.trainee(), static.IpuStrategy()
        strategy.register_patch()
        self.assertRaisesRegex(RuntimeError, "set_optimizer", model, *self.batch)
        strategy.set_optimizer(optimizer)
        self.assertRaisesRegex(ValueError, "none of the optimizer's", Net(), *self.batch)
        both = jit.to_static(lambda x: (model.first(x), model.first(x).sum()))
        self.assertRaisesRegex(ValueError, "identity_loss", both, self.batch[0])
        strategy.set_pipelining_config(batches_per_step=3)
        self.assertRaisesRegex(ValueError, "3 micro-batches", model, *self.batch)
