"""Each row of the table gives what Paddle 1.8.5 gave. tools/compare/fluid_ops.py records that."""

import json
import re
import warnings
from pathlib import Path

import numpy as np

from staticflow import fluid
from tests.fluid import harness, table
from tests.support.building import FilesTestCase

GOLDEN = Path(__file__).parents[1] / "golden"
RECORDED = json.loads((GOLDEN / "fluid.json").read_text())
ROWS = table.rows_for(fluid)


def outputs_of(name):
    results = [x for key, x in RECORDED[name].items() if key.startswith("result")]
    return {f"output {i}": x for i, x in enumerate(results)}


class TableTest(FilesTestCase):
    def assert_as_recorded(self, found, recorded):
        self.assertIsNone(harness.difference(harness.abridged(found), recorded))

    def test_every_row_is_recorded_or_explained(self):
        self.assertEqual(ROWS.keys() - table.DIFFERENCES.keys(), RECORDED.keys())

    def test_values_and_gradients(self):
        for name, recorded in RECORDED.items():
            with self.subTest(name):
                self.assert_as_recorded(harness.outcome(fluid, ROWS[name]), recorded)

    def test_machine_code_for_sequences(self):
        self.backend = "native"
        for name in RECORDED:
            if re.search("pool, max|conv$|lstm$|gru back|/crf$|expand$|decoder$|/gather$", name):
                with self.subTest(name), self.fresh():
                    self.assert_as_recorded(harness.outcome(fluid, ROWS[name]), RECORDED[name])

    def test_models_that_paddle_saved(self):
        names = {re.sub(r"\W+", "_", name): name for name in RECORDED}
        for folder in (GOLDEN / "fluid").iterdir():
            with self.subTest(name := names[folder.name]):
                found = harness.reloaded(fluid, ROWS[name], str(folder))
                self.assert_as_recorded(found, outputs_of(name))

    def test_saved_models_are_spelled_for_paddle_1_and_load_again(self):
        chosen = (
            "sequence|lstm|gru|rnn|crf|RNN|While|pad2d|resize|matmul|expand|topk|/mean$|cos_sim"
        )
        for number, name in enumerate(RECORDED):
            if re.search(chosen, name.partition("/")[2]):
                with self.subTest(name), warnings.catch_warnings():
                    warnings.simplefilter("error")
                    found = harness.outcome(fluid, ROWS[name], str(self.folder / str(number)))
                    self.assert_as_recorded(found, outputs_of(name))

    def test_gradients_that_paddle_gets_wrong_fit_finite_differences(self):
        for name in "layers/shuffle_channel's gradient", "sequences/the gradient of a window ahead":
            row, feed = ROWS[name], harness.feed_of(fluid, ROWS[name])
            x = np.array(feed["x0"])
            direction = np.random.default_rng(0).normal(size=x.shape).astype("float32")

            def loss(rows, row=row):
                given = row.inputs[0]
                given = given._replace(rows=rows) if isinstance(given, table.Sequences) else rows
                found = harness.outcome(fluid, row._replace(inputs=[given]))
                y = np.array(found["result 0 of run 0"][3]) + 0.3
                return np.sum(y / (1 + abs(y)))

            slope = (loss(x + direction / 1000) - loss(x - direction / 1000)) * 500
            gradient = harness.outcome(fluid, row)["gradient of x0"][3]
            self.assertAlmostEqual(np.dot(gradient, direction.ravel()), slope, delta=2e-3)
