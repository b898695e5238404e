"""IpuTestCase passes when the places agree, and fails when they do not."""

import numpy as np

import staticflow as paddle
from staticflow.testing import IpuTestCase

SUM = {"accumulation_and_replication_reduction_type": 0}
INFERENCE = {"is_training": False, "enable_gradient_accumulation": False, "accumulation_factor": 1}


def pipelined_replicas(changes=()):
    strategy = paddle.static.IpuStrategy()
    strategy.set_graph_config(num_ipus=4, micro_batch_size=2, enable_manual_shard=True)
    strategy.set_pipelining_config(True, 2, True, 3)
    strategy.set_options({"enable_replicated_graphs": True, "replicated_graph_count": 2})
    strategy.set_options(dict(changes))
    return strategy


def regression(reduce=paddle.mean):
    def build(batch_size):
        x = paddle.static.data("x", [batch_size, 5])
        with paddle.static.ipu_shard_guard(index=0, stage=0):
            hidden = paddle.tanh(paddle.nn.Linear(5, 7)(x))
        with paddle.static.ipu_shard_guard(index=1, stage=1):
            error = paddle.nn.Linear(7, 3)(hidden) - 1
            loss = reduce(error * error)
        paddle.optimizer.SGD(0.002).minimize(loss)
        return loss, hidden

    return build


def feeds(runs, rows):
    random = np.random.default_rng(0)
    return [{"x": random.standard_normal((rows, 5), np.float32)} for _ in range(runs)]


class AgreementTest(IpuTestCase):
    def test_default_strategy(self):
        self.assert_places_agree(regression(), feeds(3, rows=1))

    def test_pipelined_replicated_training(self):
        self.assert_places_agree(regression(), feeds(2, rows=24), pipelined_replicas())

    def test_a_summed_loss_with_summed_gradients(self):
        self.assert_places_agree(regression(paddle.sum), feeds(2, rows=24), pipelined_replicas(SUM))

    def test_inference_leaves_the_weights_alone(self):
        self.assert_places_agree(regression(), feeds(2, rows=8), pipelined_replicas(INFERENCE))

    def test_the_callers_scope_and_programs_are_untouched(self):
        main, scope = paddle.static.Program(), paddle.static.Scope()
        with paddle.static.program_guard(main), paddle.static.scope_guard(scope):
            self.assert_places_agree(regression(), feeds(1, rows=1))
        self.assertEqual((len(main.global_block().ops), scope.local_var_names()), (0, []))


class DisagreementTest(IpuTestCase):
    """Summing the gradients of a mean loss makes a larger update than one big batch does."""

    def test_a_wrong_update_shows_in_the_next_fetch(self):
        with self.assertRaisesRegex(AssertionError, "Fetch '.*' of run 0 differs"):
            self.assert_places_agree(regression(), feeds(1, rows=24), pipelined_replicas(SUM))

    def test_a_wrong_last_update_shows_in_the_weights(self):
        strategy = pipelined_replicas(SUM | {"batches_per_step": 1})
        with self.assertRaisesRegex(AssertionError, "Parameter 'linear_.*' differs"):
            self.assert_places_agree(regression(), feeds(1, rows=12), strategy)
        self.assert_places_agree(regression(), feeds(1, rows=12), strategy, atol=0.1)

    def test_nan_on_both_places_is_no_agreement(self):
        with self.assertRaisesRegex(AssertionError, "differs"):
            self.assert_places_agree(regression(), [{"x": np.full((1, 5), np.nan, np.float32)}])


class MisuseTest(IpuTestCase):
    def test_a_feed_of_the_wrong_length(self):
        with self.assertRaisesRegex(ValueError, r"'x' has shape \[23, 5\].*24 rows"):
            self.assert_places_agree(regression(), feeds(1, rows=23), pipelined_replicas())

    def test_nothing_to_compare(self):
        with self.assertRaisesRegex(ValueError, "one dict for each run"):
            self.assert_places_agree(regression(), [])
        with self.assertRaisesRegex(TypeError, "must return the Variable"):
            self.assert_places_agree(lambda batch_size: None, feeds(1, rows=1))
