"""The metrics that a Program accumulates."""

import numpy as np

import staticflow as paddle
from staticflow import static
from tests.support.building import ProgramTestCase

LEVELS = 16


def batches(count, rows=12):
    random = np.random.RandomState(0)
    for _ in range(count):
        scores = random.randint(LEVELS + 1, size=(rows, 1)).astype("float32") / LEVELS
        labels = (random.uniform(size=(rows, 1)) < scores).astype("int64")
        yield {"scores": np.hstack([1 - scores, scores]), "labels": labels}


def by_pairs(feeds):
    scores, labels = (np.concatenate([x[key][:, -1] for x in feeds]) for key in feeds[0])
    return (np.sign(scores[labels == 1, None] - scores[labels == 0]).mean() + 1) / 2


class AucTest(ProgramTestCase):
    backend = "native"

    def build(self, **settings):
        inputs = static.data("scores", [-1, 2]), static.data("labels", [-1, 1], "int64")
        results = static.auc(*inputs, num_thresholds=LEVELS, **settings)
        self.initialise()
        return results

    def test_it_covers_all_runs_and_the_last_ones(self):
        feeds = list(batches(5))
        for steps in 0, 1, 3:
            with self.subTest(steps=steps), self.fresh():
                overall, recent, _ = self.build(slide_steps=steps)
                for seen in range(1, len(feeds) + 1):
                    np.testing.assert_allclose(
                        self.fetch(overall, recent, **feeds[seen - 1]),
                        [by_pairs(feeds[:seen]), by_pairs(feeds[:seen][-steps:])],
                    )

    def test_a_script_can_clear_the_state_by_paddles_names(self):
        overall, _, state = self.build()
        self.assertEqual([x.name for x in state], [f"_generated_var_{i}" for i in range(4)])
        first, second = batches(2)
        self.fetch(**first)
        for variable in state:
            tensor = static.global_scope().find_var(variable.name).get_tensor()
            tensor.set(np.zeros(tensor.shape(), "int64"), paddle.CPUPlace())
        np.testing.assert_allclose(self.fetch(overall, **second), [by_pairs([second])])

    def test_it_counts_every_micro_batch(self):
        overall, strategy, feeds = self.build()[0], static.IpuStrategy(), list(batches(2))
        strategy.set_options({"is_training": False, "batches_per_step": 3, "micro_batch_size": 4})
        program = static.IpuCompiledProgram(ipu_strategy=strategy).compile([*feeds[0]], [overall])
        areas = [self.fetch(overall, program=program, **feed)[0] for feed in feeds]
        np.testing.assert_allclose(areas[-1][-1], by_pairs(feeds))

    def test_one_class_gives_zero_and_a_score_above_one_an_error(self):
        overall = self.build()[0]
        self.assertEqual(self.fetch(overall, scores=[[0, 1]], labels=[[1]]), [0])
        self.assertRaises(IndexError, self.fetch, overall, scores=[[0, 2]], labels=[[1]])


class BundleTest(ProgramTestCase):
    def test_it_sums_over_runs(self):
        sums = static.ctr_metric_bundle(static.data("p", [-1, 1]), static.data("y", [-1, 1]))
        self.initialise()
        p, y = np.float32([[0.25], [0.5], [1]]), np.float32([[0], [1], [1]])
        self.fetch(p=p[:1], y=y[:1])
        terms = (p - y) ** 2, abs(p - y), p, 1 / (1 + np.exp(-p)), y, np.ones(3)
        found = self.fetch(*sums, p=p[1:], y=y[1:])
        np.testing.assert_allclose(found, [[x.sum()] for x in terms], 1e-6)
