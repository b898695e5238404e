"""What arguments and results may be made of, and the mode in which a model is compiled."""

import collections
import dataclasses
import types
import warnings

from tests.support.torch_models import (
    Case,
    Function,
    Regression,
    batch,
    nn,
    options,
    poptorch,
    torch,
)


class Record(collections.OrderedDict):
    def __init__(self, value, unit):
        super().__init__(value=value)
        self.unit = unit


class Dotted(dict):
    def __init__(self, **items):
        super().__init__(items)
        self.__dict__ = self


class Steps(list):
    pass


class Ends(tuple):
    def __new__(cls, first, last):
        return super().__new__(cls, (first, last))


class Tokens(collections.UserDict):
    _offsets = None


@dataclasses.dataclass(slots=True)
class Slotted:
    value: object


KINDS = [
    (lambda x: Record(x, "m"), lambda held: held["value"] * len(held.unit)),
    (lambda x: Dotted(value=x), lambda held: held.value),
    (lambda x: Steps([Steps([x])]), lambda held: held[0][0]),
    (lambda x: Ends(None, x), lambda held: held[1]),
    (lambda x: Tokens(ids=x), lambda held: held["ids"]),
    (lambda x: Slotted({"inner": x}), lambda held: held.value["inner"]),
    (lambda x: types.SimpleNamespace(value=x), lambda held: held.value),
]


class Cache:
    def __init__(self):
        self.steps = torch.zeros((), dtype=torch.int64)
        self.total = torch.zeros(2)


class StructureTest(Case):
    def test_subclasses_and_objects_go_in_and_out(self):
        for make, take in KINDS:
            kind = type(make(None))

            def function(held, make=make, take=take, kind=kind):
                assert type(held) is kind
                return make(take(held) * 2)

            wrapped = poptorch.inferenceModel(Function(function), options(2))
            for x in torch.randn(4), torch.randn(4):
                with self.subTest(kind.__name__):
                    result = wrapped(make(x))
                    self.assertIs(type(result), kind)
                    self.assert_equal(take(result), x * 2)

    def test_an_attribute_is_part_of_what_was_compiled(self):
        wrapped, x = poptorch.inferenceModel(Function(KINDS[0][1])), torch.ones(2)
        wrapped(Record(x, "m"))
        self.assertRaisesRegex(poptorch.Error, r"\.unit' was 'm'", wrapped, Record(x, "km"))

    def test_a_batch_may_keep_private_objects(self):
        tokens = Tokens(ids=torch.ones(2))
        tokens._offsets = [iter(())]
        self.assert_equal(poptorch.inferenceModel(Function(KINDS[4][1]))(tokens), tokens["ids"])

    def test_keys_may_come_in_another_order(self):
        wrapped = poptorch.inferenceModel(Function(lambda given: given["a"] - given["b"]))
        a, b = torch.randn(2), torch.randn(2)
        self.assert_equal([wrapped({"a": a, "b": b}), wrapped({"b": b, "a": a})], [a - b] * 2)

    def test_an_object_gets_what_forward_assigns(self):
        def function(x, cache):
            cache.steps, cache.total = cache.steps + 1, cache.total + x
            return cache.total / cache.steps

        wrapped, ours, theirs = poptorch.inferenceModel(Function(function)), Cache(), Cache()
        for x in torch.randn(3, 2):
            self.assert_equal((wrapped(x, ours), vars(ours)), (function(x, theirs), vars(theirs)))

    def test_a_parser_takes_a_class_apart(self):
        class Parser(poptorch.ICustomArgParser):
            def yieldTensors(self, struct):
                yield struct.value

            def reconstruct(self, original_structure, tensor_iterator):
                return types.SimpleNamespace(value=next(tensor_iterator), sizes={1, 2})

        poptorch.registerCustomArgParser(types.SimpleNamespace, Parser())
        self.addCleanup(poptorch.registerCustomArgParser, types.SimpleNamespace, None)
        model = Function(lambda held: held.value * len(held.sizes))
        held = types.SimpleNamespace(value=torch.randn(4), sizes={1, 2})
        self.assert_equal(poptorch.inferenceModel(model, options(2))(held), model(held))


class WrappingTest(Case):
    def test_the_top_modules_mode_is_that_at_wrapping(self):
        model, x = nn.Dropout(1.0), torch.ones(2)
        validator, dropper = (
            poptorch.inferenceModel(model.eval()),
            poptorch.inferenceModel(model.train()),
        )
        self.assert_equal(validator(x), x)
        self.assertTrue(model.training)
        model.eval()
        self.assert_equal(dropper(x), x * 0)
        self.assert_equal(poptorch.inferenceModel(model.train()).eval()(x), x)

    def test_a_mix_of_modes_is_announced(self):
        model = nn.Sequential(nn.Dropout(1.0))
        wrapped = poptorch.inferenceModel(model)
        model.eval()
        with self.assertWarnsRegex(UserWarning, r"wrapped in train\(\) mode"):
            self.assert_equal(wrapped(torch.ones(2)), torch.ones(2))

    def test_inference_moves_no_running_statistics(self):
        (model, twin), x = self.twins(nn.BatchNorm1d(3)), torch.randn(4, 3)
        wrapped = poptorch.inferenceModel(model)
        result = wrapped(x)
        wrapped.copyWeightsToHost()
        self.assert_same_weights(model, twin)
        self.assert_close(result, twin(x))

    def test_a_method_that_runs_in_pytorch_says_so(self):
        model = nn.Tanh()
        model.generate = lambda x: model(x)
        with self.assertWarnsRegex(UserWarning, "eager PyTorch"):
            poptorch.inferenceModel(model).generate(torch.ones(1))

    def test_arithmetic_after_the_loss_is_announced_unless_it_is_a_metric(self):
        def train(after):
            model = Function(lambda *data: after(*model.inner(*data)))
            model.inner = Regression()
            poptorch.trainingModel(model)(*batch())

        for after in lambda y, loss: (loss, loss + y.sum()), lambda y, loss: loss / 4:
            line = after.__code__.co_firstlineno
            with self.assertWarnsRegex(UserWarning, rf"structures.py:{line} .*identity_loss"):
                train(after)
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            train(lambda y, loss: (loss.mean(), loss.exp(), loss.detach() + y))

    def test_a_layer_computes_in_its_inputs_dtype(self):
        layers = nn.Linear(4, 4), nn.Conv1d(3, 2, 2), nn.LayerNorm(4), nn.BatchNorm1d(3).eval()
        for layer in layers:
            for weights, inputs in (torch.float16, torch.float32), (torch.float32, torch.float16):
                with self.subTest(layer=layer, inputs=inputs):
                    x = torch.randn(2, 3, 4).to(inputs)
                    result = poptorch.inferenceModel(layer.half().to(weights))(x)
                    expected = layer.float()(x.float()).to(inputs)
                    self.assert_close(result, expected, atol=4 * torch.finfo(inputs).eps, rtol=1e-3)

    def test_the_ipu_device_and_bins(self):
        def function(x):
            return torch.bincount(x.to("ipu"), minlength=3) + torch.ones(3, device="ipu:0")

        result = poptorch.inferenceModel(Function(function))(torch.tensor([2, 0, 2]))
        self.assert_equal(result, torch.tensor([2.0, 1, 3]))

    def test_a_scripted_module(self):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            model = torch.jit.script(nn.Sequential(nn.Linear(3, 2), nn.Tanh()))
        x = torch.randn(4, 3)
        expected = [model(x) for _ in range(3)][-1]  # By now PyTorch has optimized it.
        self.assert_close(poptorch.inferenceModel(model)(x), expected)

    def test_complex_arguments_buffers_and_results(self):
        model = Function(lambda x, z: (x * z * model.turns[1:]).conj())
        model.register_buffer("turns", torch.randn(4, dtype=torch.complex64))
        wrapped, data = poptorch.inferenceModel(model), (torch.randn(2, 3), torch.randn(2, 3) * 1j)
        self.assert_close(wrapped(*data), model(*data))
        model.turns.mul_(2j)
        wrapped.copyWeightsToDevice()
        self.assert_close(wrapped(*data), model(*data))
