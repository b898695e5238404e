"""What the op table cannot show: kinks, extremes, chance, sizes known late, and mistakes."""

import numpy as np

import staticflow as paddle
from staticflow import nn, static
from staticflow.nn import functional as F
from tests.api.test_layers import assert_close
from tests.support.building import ProgramTestCase
from tests.support.sequence_oracles import filled


def varying(name, shape, dtype="float32"):
    x = static.data(name, shape, dtype)
    x.stop_gradient = False
    return x


class EdgeTest(ProgramTestCase):
    backend = "native"

    def value_and_slope(self, function, points):
        with self.fresh():
            x = varying("x", np.shape(points))
            y = function(x)
            self.initialise()
            return self.fetch(y, *static.gradients(y, x), x=np.array(points, "float32"))

    def test_slopes_at_kinks_are_those_seen_in_paddle(self):
        cases = [
            (F.relu6, [0, 6], [0, 0]),
            (F.leaky_relu, [0], [1]),
            (lambda x: F.prelu(x, paddle.full([1], 0.25)), [0], [0.25]),
            (F.hardtanh, [-1, 1], [0, 0]),
            (F.hardswish, [-3, 3], [0, 1]),
            (F.softshrink, [-0.5, 0.5], [0, 0]),
            (F.thresholded_relu, [1], [0]),
            (F.softplus, [0], [0.5]),
            (lambda x: F.binary_cross_entropy_with_logits(x, paddle.ones([1])), [0], [-0.5]),
        ]
        for number, (function, points, slopes) in enumerate(cases):
            with self.subTest(number):
                assert_close(self.value_and_slope(function, points)[1], slopes)

    def test_huge_inputs_leave_values_and_slopes_finite(self):
        def total(x):
            functions = F.elu, F.selu, F.silu, F.mish, F.softplus, F.log_sigmoid
            loss = F.binary_cross_entropy_with_logits(x, paddle.ones_like(x), reduction="none")
            return paddle.add_n([function(x) for function in functions]) + loss

        self.assertTrue(np.isfinite(self.value_and_slope(total, [-1e4, -100, 100, 1e4])).all())

    def test_certain_probabilities_have_a_finite_cross_entropy(self):
        def loss(p):
            return F.binary_cross_entropy(p, paddle.assign([0.0, 1, 1, 0]), reduction="none")

        values, slopes = self.value_and_slope(loss, [0, 1, 0, 1])
        assert_close(values, [0, 0, 100, 100])
        assert_close(slopes, [0, 0, -1e12, 1e12])

    def test_norm_by_times_divides_the_gradient_only(self):
        def loss(norm_by_times):
            rest = [np.array(each) for each in ([[1, 1]], [3], [2])]
            return lambda x: F.ctc_loss(x, *map(paddle.assign, rest), 0, "sum", norm_by_times)

        plain, divided = (self.value_and_slope(loss(x), np.zeros((3, 1, 2))) for x in (False, True))
        assert_close(divided[0], plain[0])
        assert_close(divided[1] * 3, plain[1])

    def test_the_gradients_of_data_norms_summaries_are_the_batchs(self):
        x = np.array([[1, 2], [0, 5], [3, 3]], "float32")
        starts = {"batch_size": 4, "batch_sum": 2}
        y = static.nn.data_norm(static.data("x", [-1, 2]), epsilon=0, param_attr=starts)
        grads = [grad for _, grad in static.append_backward(y.sum())]
        self.initialise()
        assert_close(self.fetch(*grads, x=x), [[3, 3], x.sum(0), ((x - 0.5) ** 2).sum(0)])

    def test_a_label_out_of_range_fails_the_run(self):
        label = static.data("label", [1], "int64")
        for result in F.one_hot(label, 3), F.nll_loss(paddle.ones([1, 3]), label):
            for bad in -1, 3:
                with self.assertRaisesRegex(IndexError, rf"index {bad} .*\[0, 3\)"):
                    self.fetch(result, label=np.array([bad]))


class RecurrentTest(ProgramTestCase):
    backend = "native"

    def test_the_weights_gradients_match_finite_differences(self):
        random = np.random.default_rng(0)
        feed = {"x": random.normal(size=(3, 4, 2)), "lengths": np.array([4, 0, 2])}
        for kind in nn.LSTM, nn.GRU:
            with self.subTest(kind.__name__), self.fresh():
                x, lengths = (
                    static.data("x", [-1, -1, 2], "float64"),
                    static.data("lengths", [-1], "int64"),
                )
                layer = filled(lambda kind=kind: kind(2, 3, direction="bidirect"), x)
                outputs, states = layer(x, None, lengths)
                loss = outputs.square().sum() + states[-1].sum()
                pairs = static.append_backward(loss)
                self.initialise()
                self.assertEqual(len(pairs), 8)
                for parameter, grad in pairs:
                    start, losses = self.state(parameter.name), []
                    direction = random.normal(size=start.shape)
                    for step in 1e-6, -1e-6, 0:
                        tensor = static.global_scope().var(parameter.name).get_tensor()
                        tensor.set(start + step * direction)
                        losses.append(self.fetch(loss, grad, **feed))
                    slope = (losses[0][0] - losses[1][0]) / 2e-6
                    self.assertAlmostEqual((losses[2][1] * direction).sum(), slope, 6)

    def test_a_length_beyond_the_steps_fails_the_run(self):
        outputs, _ = nn.GRU(1, 1)(paddle.ones([1, 3, 1]), None, static.data("n", [1], "int32"))
        self.initialise()
        with self.assertRaisesRegex(IndexError, r"rnn .*index 4 .*\[0, 4\)"):
            self.fetch(outputs, n=np.array([4], "int32"))

    def test_an_own_cell_draws_and_updates_state_at_every_step(self):
        class Noisy(nn.RNNCellBase):
            state_shape = (32,)

            def forward(self, inputs, states):
                normalised = static.nn.batch_norm(inputs, momentum=0.5, moving_mean_name="mean")
                return F.dropout(normalised + 1), states + 1

        outputs, last = nn.RNN(Noisy())(static.data("x", [-1, -1, 32]))
        self.initialise()
        feed = {"x": np.full((2, 3, 32), 8, "float32")}
        drawn, steps = self.fetch(outputs, last, **feed)
        self.assertEqual((len(np.unique(drawn[0], axis=0)), set(steps.ravel())), (3, {3}))
        self.assertEqual(set(self.state("mean")), {7})
        (frozen,) = self.fetch(outputs, program=self.main.clone(for_test=True), **feed)
        self.assertEqual(len(np.unique(frozen)), 1)

    def test_dropout_acts_between_layers_in_training_only(self):
        outputs, states = nn.GRU(2, 8, 2, dropout=0.5)(static.data("x", [4, 3, 2]))
        self.initialise()
        feed, test = {"x": np.ones((4, 3, 2), "float32")}, self.main.clone(for_test=True)
        runs = [
            self.fetch(outputs, states, program=x, **feed) for x in [self.main] * 2 + [test] * 2
        ]
        self.assertEqual(len({outputs.tobytes() for outputs, _ in runs}), 3)
        self.assertEqual(len({states[0].tobytes() for _, states in runs}), 1)


class ChanceTest(ProgramTestCase):
    def drawn(self, function, x):
        variable = varying("x", x.shape)
        y = function(variable)
        return self.fetch(y, *static.gradients(y * y, variable), x=x.astype("float32"))

    def test_dropout2d_drops_whole_channels(self):
        y, _ = self.drawn(nn.Dropout2D(data_format="NHWC"), np.ones((20, 2, 3, 30)))
        self.assertEqual(set(y.sum((1, 2)).ravel()), {0, 12})
        self.assertEqual(len(np.unique(y, axis=0)), 20)

    def test_the_probability_of_dropout_may_be_fed(self):
        y = F.dropout(paddle.ones([4000]), static.data("p", [1]))
        for p, values in (0, {1}), (0.75, {0, 4}), (1, {0}):
            (dropped,) = self.fetch(y, p=np.array([p], "float32"))
            self.assertEqual(set(dropped), values)
            self.assertAlmostEqual((dropped == 0).mean(), p, delta=0.02)

    def test_alpha_dropout_keeps_the_mean_and_the_variance(self):
        y, _ = self.drawn(nn.AlphaDropout(0.3), np.random.default_rng(0).normal(size=40000))
        np.testing.assert_allclose([y.mean(), y.std()], [0, 1], atol=0.02)
        self.assertAlmostEqual(np.isclose(y, -1.0595, atol=1e-4).mean(), 0.3, delta=0.01)

    def test_rrelu_draws_its_slopes_and_reuses_them_backwards(self):
        y, grad = self.drawn(nn.RReLU(0.25, 0.5), -np.ones(4000))
        np.testing.assert_allclose([y.min(), y.mean(), y.max()], [-0.5, -0.375, -0.25], atol=0.005)
        assert_close(grad, -2 * y * y)

    def test_gumbel_softmax_samples_the_classes(self):
        shares = [0.2, 0.3, 0.5]
        y, grad = self.drawn(lambda x: F.gumbel_softmax(x, hard=True), np.log([shares] * 10000))
        self.assertEqual((set(y.ravel()), set(y.sum(1))), ({0, 1}, {1}))
        np.testing.assert_allclose(y.mean(0), shares, atol=0.015)
        self.assertTrue((grad[y == 1] > 0).all())


class LateSizeTest(ProgramTestCase):
    backend = "native"

    def test_spatial_sizes_may_be_unknown(self):
        def results(x):
            w = paddle.ones([4, 4, 2, 2])
            return [
                F.conv2d(x, w, stride=2, padding="SAME"),
                F.conv2d_transpose(x, w, stride=2, output_padding=1),
                F.avg_pool2d(x, 2, ceil_mode=True),
                *F.adaptive_max_pool2d(x, [2, None], return_mask=True),
                F.adaptive_avg_pool2d(x, 3),
                F.max_unpool2d(*F.max_pool2d(x, 2, return_mask=True), 2),
                *[F.interpolate(x, scale_factor=2, mode=mode) for mode in ("nearest", "bicubic")],
                F.interpolate(x, [1, 3], mode="bilinear", align_corners=True),
                *[F.pad(x, [1, 2, 0, -1], mode) for mode in ("reflect", "replicate", "circular")],
                F.fold(F.unfold(x, 2), [5, 6], 2),
                F.pixel_shuffle(x, 2),
                F.local_response_norm(x, 3),
                F.grid_sample(x, paddle.ones([2, 1, 1, 2]) / 3),
                static.nn.group_norm(x, 2),
            ]

        x = np.random.default_rng(0).normal(size=(2, 4, 5, 6)).astype("float32")
        late, early = results(static.data("a", [-1, 4, -1, -1])), results(static.data("b", x.shape))
        fetched = self.fetch(*late, *early, a=x, b=x)
        for variable, actual, desired in zip(late, fetched, fetched[len(late) :], strict=False):
            np.testing.assert_array_equal(actual, desired)
            self.assertTrue(
                all(a in (b, -1) for a, b in zip(variable.shape, actual.shape, strict=True))
            )

    def test_an_empty_batch_gives_empty_results(self):
        x, steps = static.data("x", [-1, 4, 6, 6]), static.data("steps", [-1, 3, 4])
        results = [
            nn.Conv2DTranspose(4, 2, 3, 2)(x),
            F.interpolate(x, scale_factor=1.5, mode="bilinear"),
            F.adaptive_avg_pool2d(x, 4),
            F.grid_sample(x, x[..., :2]),
            nn.LSTM(4, 3)(steps)[0],
            nn.MultiHeadAttention(4, 2)(steps),
        ]
        self.initialise()
        feed = {v.name: np.zeros((0, *v.shape[1:]), "float32") for v in (x, steps)}
        for variable, actual in zip(results, self.fetch(*results, **feed), strict=True):
            self.assertEqual(actual.shape, (0, *variable.shape[1:]))


class MistakeTest(ProgramTestCase):
    def test_errors_name_the_cause_and_the_line_and_leave_nothing_behind(self):
        x, w = static.data("x", [2, 4, 5, 6]), static.data("w", [4, 2, 3, 3])
        steps, rows = static.data("steps", [2, 3, 4]), static.data("rows", [2, 4])
        pair, lstm, attention = rows[:, 0], nn.LSTM(4, 3), nn.MultiHeadAttention(4, 2)
        mistakes = {
            "must have 3 axes, NCL": lambda: F.conv1d(x, w),
            "less than the strides": lambda: F.conv2d_transpose(x, w, output_padding=1),
            "give one of them": lambda: F.conv2d_transpose(x, w, None, 2, 0, 1, output_size=12),
            "6 channels, but the filter takes 4": lambda: F.conv2d_transpose(
                x, w, data_format="NHWC"
            ),
            "give filter_size": lambda: static.nn.conv2d_transpose(x, 2),
            "padding_mode must be one of": lambda: nn.Conv2D(1, 1, 1, padding_mode="mirror"),
            "channels first": lambda: F.max_pool2d(x, 2, return_mask=True, data_format="NHWC"),
            "too small to reflect 6": lambda: F.pad(x, [6, 0, 0, 0], "reflect"),
            "cannot be padded": lambda: F.pad(x, [1, 1]),
            "either size or scale_factor": lambda: F.interpolate(x),
            "must be positive": lambda: F.interpolate(x, scale_factor=0.1),
            "mode 'linear' is for": lambda: F.interpolate(x, [2, 2], mode="linear"),
            "divide into 3 groups": lambda: static.nn.group_norm(x, 3, param_attr=True),
            "4 channels need one slope": lambda: F.prelu(x, pair),
            "shape of the input": lambda: F.binary_cross_entropy(rows, steps),
            "reduction must be one of": lambda: F.l1_loss(x, x, "average"),
            r"\[1, batch, hidden_size\]": lambda: lstm(steps, (rows, rows)),
            "one for each sample": lambda: lstm(steps, sequence_length=rows),
            "batch, steps, features": lambda: attention(rows),
            "divide into 3 heads": lambda: nn.Transformer(4, 3),
            "needs 7 channels": lambda: paddle.vision.ops.yolo_box(x, rows, [1, 1], 2, 0.5, 8),
        }
        with self.assertRaisesRegex(ValueError, r"^Conv1D \(test_functional.py"):
            nn.Conv1D(3, 2, 1, groups=2)
        before = str(self.main), str(self.startup)
        for cause, mistake in mistakes.items():
            with self.subTest(cause):
                with self.assertRaisesRegex(ValueError, rf"test_functional.py:\d+.*{cause}"):
                    mistake()
                self.assertEqual((str(self.main), str(self.startup)), before)
