"""PopART's own ops, and its readings of the standard ones, against NumPy."""

import itertools

import numpy as np

from tests.popart.test_popart import Interpreted, device, infer, options, read, started, step
from tests.support.onnx_models import onnx, popart

Scatter = popart.ScatterReduction


class OpsCase(Interpreted):
    def setUp(self):
        super().setUp()
        self.start(11)

    def start(self, opset):
        self.builder, self.feed = popart.Builder(opsets={"ai.onnx": opset}), {}
        self.ops, self.own = self.builder.aiOnnx, self.builder.aiGraphcore

    def given(self, *arrays):
        ids = [self.builder.addInputTensor(popart.getTensorInfo(x)) for x in arrays]
        self.feed |= dict(zip(ids, arrays, strict=True))
        return ids

    def check(self, cases, rtol=1e-5):
        for id, actual in zip(cases, infer(self.builder, self.feed, list(cases)), strict=True):
            with self.subTest(id):
                wanted = np.asarray(cases[id])
                self.assert_close(actual, wanted, rtol, 1e-5)
                self.assertEqual(self.builder.getTensorDtypeString(id), actual.dtype.name)
                if wanted.dtype not in ("float64", "int64"):
                    self.assertEqual(actual.dtype, wanted.dtype)

    def session(self, anchors, batches=1, **values):
        model, flow = self.builder.getModelProto(), popart.DataFlow(batches, anchors)
        chosen = options(**values)
        return started(popart.InferenceSession(model, flow, device(), userOptions=chosen))

    def training(self, anchors, loss):
        model, flow = self.builder.getModelProto(), popart.DataFlow(1, anchors)
        return started(popart.TrainingSession(model, flow, loss, popart.ConstSGD(1), device()))


class DialectTest(OpsCase):
    def test_an_empty_list_of_axes_reduces_nothing(self):
        x = abs(self.random(2, 3)) + 0.5
        ids, signed = self.given(x), self.given(-x)
        same = "sum", "mean", "max", "min", "prod", "logsumexp"
        cases = {getattr(self.ops, f"reduce{name}")(signed, []): -x for name in same}
        cases |= {self.ops.reducel1(signed, []): x, self.ops.reducel2(signed, [], 0): x}
        cases |= {
            self.ops.reducesumsquare(ids, []): x * x,
            self.ops.reducelogsum(ids, []): np.log(x),
        }
        self.check(cases | {self.ops.reducesum(ids, keepdims=0): x.sum()})

    def test_an_output_shape_crops_the_odd_element_at_the_end(self):
        x, w = self.random(1, 1, 3), self.random(1, 1, 3)
        spaced = np.zeros(5, "float32")
        spaced[::2] = x.ravel()
        whole = np.convolve(spaced, w.ravel())[None, None]
        for opset in 10, 11:
            self.start(opset)
            ids, settings = self.given(x, w), {"output_shape": [6], "strides": [2]}
            upper = self.ops.convtranspose(ids, **settings, auto_pad="SAME_UPPER")
            self.check(
                {self.ops.convtranspose(ids, **settings): whole[..., :6], upper: whole[..., 1:]}
            )

    def test_float16_meets_float32_numbers(self):
        half, factor = self.random(4, dtype="float16"), np.float32([1 / 3])
        x, y = self.given(half, factor)
        low, high = (self.ops.constant(np.float32(n)) for n in (-0.5, 0.25))
        product = (half * factor).astype("float16")
        cases = {self.ops.mul([x, y]): product, self.ops.mul([y, x]): product}
        self.check(cases | {self.ops.clip([x, low, high]): half.clip(-0.5, 0.25)})

    def test_indices_are_int32_and_unsigned_values_wrap(self):
        x, words = self.random(5), np.uint32([0, 7, 2**32 - 1])
        ids, unsigned = self.given(x), self.given(words)
        top = self.ops.topk([*ids, self.ops.constant(np.int64([2]))])[1]
        doubled = self.ops.add(unsigned * 2)
        self.check(
            {
                self.ops.argmax(ids, keepdims=0): np.int32(x.argmax()),
                self.ops.argmin(ids, keepdims=0): np.int32(x.argmin()),
                top: np.int32(np.argsort(-x)[:2]),
                self.own.bitwisenot(unsigned): ~words,
                self.ops.cast([doubled], "DOUBLE"): (words * np.uint32(2)).astype(float),
                self.ops.cast(self.given(np.int32([-1])), "UINT16"): np.uint16([65535]),
                self.own.init([2], popart.DataType.UINT32, 1, "named"): np.uint32([0, 0]),
            },
            rtol=0,
        )

    def test_the_declared_type_of_an_index_is_that_of_onnx(self):
        self.builder.addOutputTensor(self.ops.argmax(self.given(self.random(3))))
        onnx.checker.check_model(onnx.load_from_string(self.builder.getModelProto()), True)

    def test_a_scan_keeps_its_axis_and_concatenates(self):
        x, body = self.random(2, 3, 4), self.builder.createSubgraphBuilder()
        total = body.aiOnnx.add([body.addUntypedInputTensor() for _ in range(2)])
        body.addOutputTensor(total)
        body.addOutputTensor(body.aiOnnx.concat([total, total], 1))
        ids = self.given(np.zeros((2, 1, 4), "float32"), x)
        last, every = self.ops.scan(ids, 2, body, 1, scan_input_axes=[1], scan_output_axes=[1])
        self.check({last: x.sum(1, keepdims=True), every: x.cumsum(1).repeat(2, 1)})

    def test_scatter_takes_a_corner_and_resize_rounds_as_pytorch(self):
        self.start(10)
        x, updates = self.random(2, 5), self.random(3, 4)
        scattered = x.copy()
        scattered[[0, 1], [4, 2]] = updates[:2, 0]
        ids = self.given(x, np.int32([[4], [2]]), updates)
        resized = self.ops.resize([ids[0], self.ops.constant(np.float32([1, 1.6]))])
        self.builder.addNodeAttribute("nearest_mode", "pytorch", {resized})
        self.check({self.ops.scatter(ids, 1): scattered, resized: x[:, np.arange(8) * 5 // 8]})

    def test_a_dropout_ratio_is_below_one(self):
        for make in (
            lambda ids: self.ops.dropout(ids, 1, 1.0)[0],
            lambda ids: self.own.shapeddropout(ids, [1], -0.5),
        ):
            self.start(10)
            with self.assertRaisesRegex(popart.popart_exception, r"ops.py:\d+.*in \[0, 1\)"):
                self.session([make(self.given(self.random(2)))])


class OwnOpsTest(OpsCase):
    def test_rounding_counting_and_ordering(self):
        halves, x = np.float32([0.5, 1.5, -2.5, 2.4]), self.random(3, 4, 2)
        ids, values = self.given(halves), self.given(x)
        edges, median = self.given(np.float32([0.5, 2])), self.own.reducemedian(values, [0, 2], 0)
        rows, ordered = x.transpose(1, 0, 2).reshape(4, 6), self.own.sort(values, 1, 1)
        self.check(
            {
                self.own.round(ids): [1, 2, -3, 2],
                self.own.nearbyint(ids): np.rint(halves),
                self.own.tensorremap(ids, popart.TensorRemapType.Fwd): halves,
                self.own.incrementmod(self.given(np.int32([1, 4])), 2, 5): np.int32([3, 1]),
                self.own.bucketize(ids + edges): np.int32([0, 1, 0, 2]),
                self.own.bucketize(ids + edges, True): np.int32([1, 1, 0, 2]),
                ordered[0]: -np.sort(-x, 1),
                ordered[1]: np.int32(np.argsort(-x, 1)),
                median[0]: np.sort(rows)[:, 2],
                median[1]: np.int32(np.argsort(rows)[:, 2]),
                self.own.reducemedian(values)[0]: np.sort(x, None)[11].reshape(1, 1, 1),
            }
        )

    def test_scatter_reductions(self):
        source, index, initial = self.random(4, 2), np.int32([2, 0, 2, 2]), self.random(4, 2)
        ids, cases = self.given(source, index, initial), {}
        reducers = {Scatter.Sum: np.sum, Scatter.Max: np.max, Scatter.Min: np.min}
        for kind, reduce in (reducers | {Scatter.Mul: np.prod}).items():
            groups = [source[index == i] for i in range(4)]
            untouched = np.full(2, float(kind is Scatter.Mul))
            bare = [reduce(rows, 0) if len(rows) else untouched for rows in groups]
            joined = [reduce([*rows, x], 0) for rows, x in zip(groups, initial, strict=True)]
            cases[self.own.scatterreduce(ids[:2], 4, 0, kind)] = bare
            cases[self.own.scatterreduce(ids, 4, 0, kind)] = joined
        self.check(cases)

    def test_groups_are_independent_problems(self):
        x, index = self.random(2, 3, 4), np.int32([[2, 0, 0], [1, 1, 2]])
        ids, sums = self.given(x, index), np.zeros_like(x)
        np.add.at(sums, (np.arange(2)[:, None], index), x)
        self.check(
            {
                self.own.groupedgather(ids, 1, 2): [x[0][index[0]], x[1][index[1]]],
                self.own.groupedgather(ids, 2, 2): [x[0][:, index[0]], x[1][:, index[1]]],
                self.own.groupedscatterreduce(ids, 3, 1, Scatter.Sum, 2): sums,
            }
        )

    def test_slices_and_images(self):
        source, target = self.random(5, 2), self.random(6, 2)
        ids = self.given(source, target, *np.uint32([[2, 1], [3, 0], [0, 4]]))
        copied = np.concatenate([source[3:], target[2:4], source[:1], target[5:]])
        image, shift = np.uint8(self.rng.integers(0, 256, (1, 2, 2, 3))), self.random(2, 3)
        normal = np.pad((image / 255 - shift[0]) * shift[1], [(0, 0)] * 3 + [(0, 1)])
        row = self.own.dynamicslice([ids[0], *self.given(np.uint32([3]), target[0])], [0], [1])
        cases = {
            self.own.sequenceslice(ids): copied,
            self.own.sequenceslice(ids, 1): copied * [[1], [1], [0], [0], [1], [0]],
            self.own.normalize_image(self.given(image, *shift), 1 / 255): np.float16(normal),
            row: source[3],
        }
        self.check(cases, rtol=1e-3)

    def test_lstm(self):
        x, w, b, state = (self.random(*s) for s in [(3, 2, 4), (4, 9, 5), (4, 5), (2, 2, 5)])
        (h, c), outputs = state, []
        for row in x:
            f, i, g, o = np.concatenate([row, h], 1) @ w + b[:, None]
            c = c / (1 + np.exp(-f)) + np.tanh(g) / (1 + np.exp(-i))
            outputs.append(h := np.tanh(c) / (1 + np.exp(-o)))
        ids = self.given(x, w, b, state)
        every, memory = self.own.lstm(ids)
        shorter = self.own.lstm(ids + self.given(np.int32([3, 1])), 0)[0]
        self.check({every: outputs, memory: c, shorter: [h[0], outputs[0][1]]})

    def test_ctc_sums_over_all_paths(self):
        probs, targets = self.rng.dirichlet(np.ones(3), (3, 2)), [[1, 2], [2]]
        losses = []
        for n, target in enumerate(targets):
            paths = itertools.product(range(3), repeat=3)
            fitting = [p for p in paths if [k for k, _ in itertools.groupby(p) if k] == target]
            losses.append(-np.log(sum(probs[range(3), n, p].prod() for p in fitting)))
        integers = np.uint32([[1, 2], [2, 0]]), np.uint32([3, 3]), np.uint32([2, 1])
        ids = self.given(np.float32(np.log(probs)), *integers)
        each = self.own.ctcloss(ids, popart.ReductionType.NoReduction)
        self.check({each: losses, self.own.ctcloss(ids): (losses[0] / 2 + losses[1]) / 2})

    def test_several_convolutions(self):
        x, w, bias = self.random(1, 2, 4), self.random(2, 1, 2), self.random(2)
        ids, spaced = self.given(x, w, bias), np.zeros((1, 2, 7), "float32")
        spaced[..., ::2] = x

        def convolved(y):
            return y[..., :-1] * w[:, :, 0] + y[..., 1:] * w[:, :, 1]

        first, second = self.own.multiconv(
            [ids, ids[:2]], inDilations=[[1], [2]], outPads=[[0, 0], [1, 0]], strides=[[2], [1]]
        )
        framed = np.pad(convolved(spaced), [(0, 0), (0, 0), (1, 0)])
        self.check({first: convolved(x)[..., ::2] + bias[:, None], second: framed})

    def test_the_statistics_of_strided_groups(self):
        x = self.random(2, 6, 3)
        ids = self.own.groupnormalization(self.given(x, *np.ones((2, 6), "float32")), 2)
        results = step(self.session(ids, groupNormStridedChannelGrouping=True), self.feed)
        groups = np.stack([x[:, 0::2], x[:, 1::2]], 1).reshape(4, -1)
        self.assert_close(results[ids[1]], groups.mean(1))
        self.assert_close(results[ids[2]], (groups.var(1) + 1e-5) ** -0.5)

    def test_batch_norm_keeps_the_unbiased_variance(self):
        x, ones = self.random(4, 2, 3), np.ones(2, "float32")
        vectors = [self.builder.addInitializedInputTensor(ones, id) for id in "sbmv"]
        y = self.own.batchnormalization([*self.given(x), *vectors], 5, momentum=0.75)[0]
        step(session := self.training([], self.own.l1loss([y], 1)), self.feed)
        after = read(session, m=ones, v=ones)
        self.assert_close(after["m"], 0.75 + x.mean((0, 2)) / 4)
        self.assert_close(after["v"], 0.75 + x.var((0, 2), ddof=1) / 4)

    def test_a_counter_outlasts_batches_and_runs(self):
        count = self.builder.addInitializedInputTensor(np.int32(0))
        new = self.own.copyvarupdate([count, self.own.incrementmod([count], 1, 3)])
        self.assertEqual(self.builder.getTensorShape(new), [])
        session = self.session([new], 2)
        self.assertEqual([step(session, {})[new].tolist() for _ in "ab"], [[1, 2], [0, 1]])

    def test_abort_ends_a_run_if_asked(self):
        (flag,) = self.given(np.int32(0))
        self.assertIsNone(self.own.abort([flag]))
        step(session := self.session([self.ops.neg([flag])]), self.feed)
        self.assertRaises(popart.poplar_runtime_error, step, session, {flag: np.int32(2)})

    def test_a_constant_has_a_gradient_and_a_loss_is_a_scalar(self):
        x, factor = self.random(3), self.ops.constant(self.random(3))
        product = self.ops.mul([*self.given(x), factor])
        loss = self.own.identityloss([product], popart.ReductionType.Sum)
        self.assert_close(
            *step(self.training(["Gradient___" + factor], loss), self.feed).values(), x
        )
        with self.assertRaisesRegex(popart.popart_exception, "must be a scalar"):
            self.training([], product)
