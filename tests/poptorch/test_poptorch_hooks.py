"""Gradient hooks train as they do in eager PyTorch, or are refused."""

import warnings

from tests.support.torch_models import Case, Regression, batch, nn, options, poptorch, torch


def on_a_weight(model):
    model.last.weight.register_hook(lambda g: g.clamp(-0.05, 0.05))
    model.last.weight.register_hook(lambda g: g * 3 + model.last.weight)


def in_place(model):
    def hook(g):
        g[:2] = 0

    model.first.weight.register_hook(hook)


def after_accumulation(model):
    def hook(weight):
        weight.grad.clamp_(min=0)

    model.last.bias.register_post_accumulate_grad_hook(hook)


def on_both_ends(model):
    model.middle.register_full_backward_pre_hook(lambda _, outs: (outs[0].sign(),))
    model.middle.register_full_backward_hook(lambda _, ins, outs: (ins[0] - 2 * outs[0],))
    model.last.register_full_backward_hook(lambda _, ins, outs: (ins[0] * outs[0].sum(),))


def on_an_activation(model):
    def hook(module, args, y):
        if y.requires_grad:
            y.register_hook(lambda g: g * (y > 0))
            y.register_hook(lambda g: g * 0).remove()

    model.first.register_forward_hook(hook)


class HookTest(Case):
    def check(self, prepare, steps=1, staged=False):
        model, twin = self.twins()
        prepare(model), prepare(twin)
        if staged:
            poptorch.BeginBlock(model.last, ipu_id=1)
        chosen = options(accumulation=steps)
        chosen.Training.accumulationAndReplicationReductionType(poptorch.ReductionType.Sum)
        wrapped = poptorch.trainingModel(model, chosen, torch.optim.SGD(model.parameters(), 0.1))
        optimizer = torch.optim.SGD(twin.parameters(), 0.1)
        for data in batch(2 * steps), batch(2 * steps):
            wrapped(*data)
            optimizer.zero_grad()
            for x, target in zip(*(each.chunk(steps) for each in data), strict=True):
                twin(x, target)[1].backward()
            optimizer.step()
        self.assert_same_weights(model, twin)

    def test_hooks_change_gradients(self):
        for prepare in on_a_weight, in_place, after_accumulation, on_both_ends, on_an_activation:
            with self.subTest(prepare.__name__):
                self.check(prepare)

    def test_they_see_each_micro_batch_of_a_pipeline(self):
        self.check(lambda model: (on_a_weight(model), on_both_ends(model)), steps=3, staged=True)

    def test_one_that_only_watches_is_announced(self):
        model = Regression()
        model.first.register_full_backward_hook(lambda *_: None)
        with self.assertWarnsRegex(UserWarning, "will see no values"):
            poptorch.trainingModel(model)(*batch())

    def test_inference_needs_none(self):
        model, (x, _) = Regression(), batch()
        on_both_ends(model), on_an_activation(model)
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            self.assert_close(poptorch.inferenceModel(model)(x), model(x))

    def test_what_cannot_be_followed_is_refused(self):
        def reads_later(model, kept={}):  # noqa: B006
            model.last.register_forward_hook(lambda _, args, y: kept.update(y=y))
            model.first.weight.register_hook(lambda g: g * kept["y"].sum())

        def too_late(model):
            model.last.register_forward_hook(lambda _, args, y: args[0].register_hook(abs) and y)

        def counts(model):
            model.register_buffer("seen", torch.zeros(4))
            model.first.bias.register_hook(lambda g: model.seen.add_(g))

        for message, prepare in {
            "computes after it": reads_later,
            "used already": too_late,
            "backward pass changes": counts,
            "register_full_backward_hook": lambda model: model.last.register_backward_hook(print),
        }.items():
            prepare(model := Regression())
            with self.subTest(message), self.assertRaisesRegex(poptorch.Error, message):
                poptorch.trainingModel(model)(*batch())

    def test_a_change_after_compiling_is_refused(self):
        model = Regression()
        wrapped = poptorch.trainingModel(model)
        wrapped(*batch())
        handle = model.first.bias.register_hook(abs)
        self.assertRaisesRegex(poptorch.Error, "added or removed", wrapped, *batch())
        handle.remove()
        nn.ReLU().register_forward_hook(print)
        wrapped(*batch())

    def test_a_step_hook_is_refused(self):
        model = Regression()
        optimizer = torch.optim.SGD(model.parameters())
        wrapped = poptorch.trainingModel(model, optimizer=optimizer)
        optimizer.register_step_post_hook(lambda *_: None)
        with self.assertRaisesRegex(poptorch.Error, r"step hook \(.*hooks.py:\d+\)"):
            wrapped(*batch())
