"""Which gradients `append_backward` and `gradients` give, and under which names."""

import numpy as np

import staticflow as paddle
from staticflow import static
from tests.support.building import ProgramTestCase, parameter


def names(params_grads):
    return [(p.name, grad.name) for p, grad in params_grads]


class AppendBackwardTest(ProgramTestCase):
    def test_intermediate_gradients_can_be_fetched(self):
        w = parameter([1, 2], name="w")
        hidden = w * 3
        self.assertEqual(names(static.append_backward(hidden.square().sum())), [("w", "w@GRAD")])
        self.initialise()
        grads = self.fetch(f"{hidden.name}@GRAD", "w@GRAD")
        np.testing.assert_array_equal(grads, [[6, 12], [18, 36]])

    def test_frozen_blocked_and_unused_parameters_get_none(self):
        live, blocked, cut, _ = (parameter(2, name=name) for name in ("live", "no", "cut", "idle"))
        stopped = cut * 2
        stopped.stop_gradient = True
        loss = live * blocked * stopped * parameter(5, trainable=False) * live.detach()
        pairs = static.append_backward(loss, no_grad_set={"no"})
        self.assertEqual(names(pairs), [("live", "live@GRAD")])
        self.initialise()
        self.assertEqual(self.fetch("live@GRAD"), [2 * 4 * 5 * 2])

    def test_callbacks_and_checkpoints(self):
        w, contexts = parameter([3.0], name="w"), []
        square = w * w
        loss = square.sum()
        with self.assertRaisesRegex(NotImplementedError, "cannot add ops"):
            static.append_backward(loss, callbacks=[lambda block, context: w + 1])
        callbacks = [lambda block, context: contexts.append(context)]
        ((_, grad),) = static.append_backward(loss, callbacks=callbacks, checkpoints=[square])
        self.assertEqual([context["w@GRAD"] for context in contexts], ["w"])
        self.initialise()
        self.assertEqual(self.fetch(grad)[0].tolist(), [6])

    def test_a_second_call_makes_new_names(self):
        a, b = parameter(2, name="a"), parameter(3, name="b")
        ((_, first),) = static.append_backward(a * b, [a])
        ((_, second),) = static.append_backward(a * a, ["a"])
        self.initialise()
        self.assertEqual(self.fetch(first, second), [3, 4])


class GradientsTest(ProgramTestCase):
    def test_data_has_no_gradient_until_it_asks(self):
        x, w = static.data("x", [2]), parameter([1, 2])
        with self.assertWarnsRegex(UserWarning, r"no gradient reaches \['x'\]"):
            self.assertEqual(static.gradients(x * w, x), [])
        self.assertIsNone(static.gradients(x * w, [x, w])[0])
        x.stop_gradient = False
        (grad,) = static.gradients(x * w, x)
        self.initialise()
        np.testing.assert_array_equal(self.fetch(grad, x=np.zeros(2, "float32")), [[1, 2]])

    def test_a_result_is_constant_if_all_its_inputs_were(self):
        x, w = static.data("x", [2]), parameter([1, 2])
        self.assertEqual([y.stop_gradient for y in (x * 2, x * w, w > 0)], [True, False, True])

    def test_targets_add_up_with_their_weights(self):
        w = parameter([1, 2])
        (grad,) = static.gradients([w * 3, w * w], w, [None, paddle.full([2], 10)])
        self.initialise()
        np.testing.assert_array_equal(self.fetch(grad), [[23, 43]])

    def test_gradients_have_gradients(self):
        w = parameter(2)
        derivatives = [w * w * w * w]
        for _ in range(3):
            derivatives += static.gradients(derivatives[-1], w)
        self.initialise()
        self.assertEqual(self.fetch(*derivatives), [16, 32, 48, 48])

    def test_a_gradient_depends_on_its_weights(self):
        w, weight = parameter(3), parameter(5)
        (grad,) = static.gradients(w * w, w, weight)
        (by_weight,) = static.gradients(grad, weight)
        self.initialise()
        self.assertEqual(self.fetch(grad, by_weight), [30, 6])

    def test_mistakes(self):
        w = parameter([1, 2])
        with self.assertRaisesRegex(ValueError, r"float32\[2\].*float32\[3\]"):
            static.gradients(w * 2, w, paddle.ones([3]))
        with self.assertRaisesRegex(TypeError, "int64"):
            static.gradients(w.argmax(), w)
        with self.assertRaisesRegex(ValueError, "'missing'"):
            static.append_backward(w.sum(), no_grad_set=["missing"])
