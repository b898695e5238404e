"""What a Layer keeps besides its ops: state dicts, buffers, hooks, containers and names."""

import numpy as np

import staticflow as paddle
from staticflow import nn, static
from staticflow.nn import initializer
from tests.support.building import ProgramTestCase


class Counting(nn.Layer):
    def __init__(self):
        super().__init__()
        self.dense = self.again = nn.Linear(2, 1)
        self.register_buffer("calls", static.create_global_var([1], 7, "float32", True))
        self.register_buffer("scratch", paddle.ones([2]), persistable=False)


class StateDictTest(ProgramTestCase):
    def test_it_lists_every_path_and_the_saved_buffers(self):
        model = nn.Sequential(Counting())
        paths = ["0.calls", "0.dense.weight", "0.dense.bias", "0.again.weight", "0.again.bias"]
        self.assertEqual(list(model.state_dict()), paths)
        self.assertEqual([path for path, _ in model.named_buffers()], ["0.calls", "0.scratch"])
        self.assertEqual(len(model.parameters()), 2)
        with self.assertRaisesRegex(KeyError, "dense"):
            model[0].register_buffer("dense", None)

    def test_one_layer_takes_the_values_of_another(self):
        source, target = Counting(), Counting()
        self.initialise()
        self.assertEqual(target.set_state_dict(source.state_dict() | {"more": 1}), ([], ["more"]))
        self.assertEqual(*[self.state(x.dense.weight.name).tolist() for x in (source, target)])

    def test_values_may_go_by_name_and_missing_ones_warn(self):
        layer = nn.Linear(2, 1)
        with self.assertWarnsRegex(UserWarning, "linear_0.w_0"):
            report = layer.set_state_dict({"linear_0.b_0": [3]}, use_structured_name=False)
        self.assertEqual(report, (["linear_0.w_0"], []))
        self.assertEqual(self.state("linear_0.b_0").dtype, "float32")

    def test_a_value_that_does_not_fit_loads_nothing(self):
        layer = nn.Linear(2, 1, initializer.Constant(5))
        self.initialise()
        for bias in np.ones(2, "float32"), np.ones(1, "float64"):
            with self.assertRaisesRegex(ValueError, r"test_layer_state.py.*'bias' is float32\[1\]"):
                layer.set_state_dict({"weight": np.ones((2, 1), "float32"), "bias": bias})
        self.assertEqual(self.state(layer.weight.name).tolist(), [[5], [5]])


class HookTest(ProgramTestCase):
    def test_hooks_replace_inputs_and_outputs_until_removed(self):
        layer, x = nn.ReLU(), static.data("x", [2])
        before = layer.register_forward_pre_hook(lambda layer, inputs: -inputs[0])
        layer.register_forward_post_hook(lambda layer, inputs, outputs: None)
        layer.register_forward_post_hook(lambda layer, inputs, outputs: outputs + 10)
        both = layer(x)
        before.remove()
        results = self.fetch(both, layer(x), x=np.array([1, -2], "float32"))
        np.testing.assert_array_equal(results, [[10, 12], [11, 10]])


class ContainerTest(ProgramTestCase):
    def test_any_string_is_a_key(self):
        layers = nn.LayerDict({"keys": nn.Linear(1, 1), "train": nn.Dropout()})
        layers.update([("last", nn.ReLU())])
        layers.eval()
        self.assertEqual(list(layers.state_dict()), ["keys.weight", "keys.bias"])
        self.assertFalse(layers.pop("train").training)
        self.assertEqual(list(layers.keys()), ["keys", "last"])
        with self.assertRaisesRegex(TypeError, "'x' must be a Layer"):
            layers["x"] = 3

    def test_deleting_renumbers_a_list_only(self):
        layers = [nn.PReLU() for _ in range(3)]
        listed, chained = nn.LayerList(layers), nn.Sequential(*layers)
        del listed[0], chained[0]
        self.assertEqual(list(listed.state_dict()), ["0._weight", "1._weight"])
        self.assertEqual(list(chained.state_dict()), ["1._weight", "2._weight"])

    def test_a_list_of_parameters(self):
        a, b, c = (paddle.create_parameter([1], "float32") for _ in range(3))
        parameters = nn.ParameterList([a]).append(b)
        parameters[0] = c
        self.assertEqual([x.name for x in parameters.parameters()], [c.name, b.name])
        self.assertIs(parameters[-1], b)


class ParameterTest(ProgramTestCase):
    def parameters(self):
        return " ".join(f"{x.name}{list(x.shape)}" for x in self.main.all_parameters())

    def test_names_and_shapes_are_those_seen_in_paddle(self):
        cases = {
            "conv1d_0.w_0[6, 2, 3] conv2d_1.w_0[1, 1, 1, 1]": lambda x: (
                nn.Conv1D(4, 6, 3, groups=2, bias_attr=False)(x.flatten(2)),
                nn.Conv2D(1, 1, 1, bias_attr=False),
            ),
            "conv2d_transpose_0.w_0[4, 6, 6, 7] conv2d_transpose_0.b_0[6]": lambda x: (
                static.nn.conv2d_transpose(x, 6, [12, 13], stride=2, padding=1)
            ),
            "prelu_0.w_0[1, 4, 1, 1] prelu_1.w_0[1, 4, 5, 5]": lambda x: [
                static.nn.prelu(x, mode) for mode in ("channel", "element")
            ],
            "group_norm_1.w_0[4] instance_norm_1.w_0[4] instance_norm_1.b_0[4]": lambda x: (
                [static.nn.group_norm(x, 2, param_attr=attr) for attr in (None, True)],
                [static.nn.instance_norm(x, 1e-5, True, attr) for attr in (None, True)],
            ),
            "gru_cell_0.w_0[12, 3] gru_cell_0.w_1[12, 4] gru_cell_0.b_0[12] gru_cell_0.b_1[12] "
            "gru_0.w_0[108]": lambda x: nn.GRU(3, 4),
            "a_0[4, 4] a_1[4, 4] layer_norm_0.w_0[4] layer_norm_0.b_0[4] layer_norm_1.w_0[4] "
            "layer_norm_1.b_0[4]": lambda x: nn.TransformerEncoderLayer(
                4, 2, 4, weight_attr=paddle.ParamAttr("a"), bias_attr=False
            ),
        }
        for expected, build in cases.items():
            with self.subTest(expected), self.fresh():
                build(static.data("x", [2, 4, 5, 5]))
                self.assertEqual(self.parameters(), expected)

    def test_a_cell_fixes_the_parameters_that_are_turned_off(self):
        cell = nn.SimpleRNNCell(2, 4, weight_hh_attr=False, bias_ih_attr=False)
        pairs = static.append_backward(cell(static.data("x", [1, 2]))[0].sum())
        self.initialise()
        self.assertEqual([x.name for x, _ in pairs], [cell.weight_ih.name, cell.bias_hh.name])
        self.assertEqual(set(self.state(cell.weight_hh.name).ravel()), {1})
        self.assertEqual(set(self.state(cell.bias_ih.name)), {0})
        self.assertTrue(0.3 < abs(self.state(cell.weight_ih.name)).max() <= 0.5)

    def drawn(self, chosen, *shape):
        parameter = paddle.create_parameter(shape, "float64", attr=chosen)
        self.initialise()
        return self.state(parameter.name)

    def test_orthogonal_rows_or_columns(self):
        wide = self.drawn(initializer.Orthogonal(2), 3, 2, 4).reshape(3, 8)
        tall = self.drawn(initializer.Orthogonal(), 5, 2)
        np.testing.assert_allclose(wide @ wide.T, 4 * np.eye(3), atol=1e-12)
        np.testing.assert_allclose(tall.T @ tall, np.eye(2), atol=1e-12)

    def test_a_filter_that_copies(self):
        ones = np.argwhere(self.drawn(initializer.Dirac(2), 4, 3, 3))
        self.assertEqual(ones.tolist(), [[0, 0, 1], [1, 1, 1], [2, 0, 1], [3, 1, 1]])

    def test_a_global_initializer_replaces_defaults_only(self):
        self.addCleanup(initializer.set_global_initializer, None)
        initializer.set_global_initializer(initializer.Constant(2), initializer.Constant(3))
        layers = nn.Sequential(nn.LayerNorm(1), nn.Linear(1, 1, initializer.Constant(4)))
        self.initialise()
        self.assertEqual([self.state(x.name).item() for x in layers.parameters()], [2, 3, 4, 3])
