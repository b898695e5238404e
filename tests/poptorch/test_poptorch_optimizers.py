"""PopTorch's optimizers against torch's and against their formulas, with their state and logs."""

import copy
import io
import json
import warnings
from collections import Counter

from tests.support.torch_models import Case, Regression, batch, logs, nn, options, poptorch, torch

optim = poptorch.optim


def two_groups(model, **own):
    return [{"params": model.first.parameters()}, {"params": model.last.parameters(), **own}]


class UpdateTest(Case):
    def check(self, ours, theirs, chosen=None, **tolerances):
        """Train on the device and eagerly, with the optimizers that these make of a model."""
        model, twin = self.twins()
        wrapped, eager = poptorch.trainingModel(model, chosen, ours(model)), theirs(twin)
        for _ in range(3):
            data = batch()
            wrapped(*data)
            self.eager_step(twin, eager, *data)
        self.assert_same_weights(model, twin, **tolerances)
        return wrapped

    def test_both_libraries_train_like_torch(self):
        for name, arguments in [
            ("SGD", {}),
            ("SGD", {"weight_decay": 0.1, "maximize": True}),
            ("SGD", {"momentum": 0.8, "weight_decay": 0.1, "nesterov": True}),
            ("Adam", {"weight_decay": 0.1, "betas": (0.8, 0.9), "eps": 0.01}),
            ("AdamW", {"weight_decay": 0.1}),
            ("RMSprop", {"alpha": 0.9, "weight_decay": 0.1}),
            ("RMSprop", {"centered": True, "momentum": 0.5, "eps": 0.01}),
        ]:

            def maker(library, name=name, arguments=arguments, **extra):
                kind = getattr(library, name)
                return lambda m: kind(two_groups(m, lr=0.02), lr=0.05, **arguments, **extra)

            with self.subTest(name, **arguments):
                self.check(maker(torch.optim), maker(torch.optim))
                self.check(maker(optim, loss_scaling=96.0), maker(torch.optim), options(1, 2, 2))
                self.check(maker(torch.optim), maker(optim))

    def test_adam_may_decouple_its_decay(self):
        self.check(
            lambda m: torch.optim.Adam(m.parameters(), weight_decay=5, decoupled_weight_decay=True),
            lambda m: torch.optim.AdamW(m.parameters(), weight_decay=5),
        )

    def test_a_combined_accumulator_keeps_the_trajectory(self):
        shared = {"lr": 0.1, "momentum": 0.8, "weight_decay": 0.1}
        own = {"use_combined_accum": True, "velocity_scaling": 16.0, "loss_scaling": 4.0}
        self.check(
            lambda m: optim.SGD(m.parameters(), **shared, **own),
            lambda m: torch.optim.SGD(m.parameters(), **shared),
        )

    def test_a_summed_reduction_takes_larger_steps(self):
        summed = options(accumulation=2, replicas=2)
        summed.Training.accumulationAndReplicationReductionType(poptorch.ReductionType.Sum)
        self.check(
            lambda m: optim.SGD(m.parameters(), 0.01),
            lambda m: optim.SGD(m.parameters(), 0.04),
            summed,
        )

    def test_the_extra_variants_agree_with_their_eager_steps(self):
        for kind, arguments in [
            (optim.AdamW, {"bias_correction": False}),
            (optim.LAMB, {}),
            (optim.LAMB, {"bias_correction": False, "max_weight_norm": 0.5, "weight_decay": 0.0}),
            (optim.RMSprop, {"use_tf_variant": True, "weight_decay": 0.1}),
            (optim.RMSprop, {"use_tf_variant": True, "momentum": 0.5, "centered": True}),
            (optim.SGD, {"max_grad_norm": 0.1, "loss_scaling": 32.0}),
        ]:

            def make(model, kind=kind, arguments=arguments):
                return kind(model.parameters(), lr=0.05, **arguments)

            with self.subTest(kind.__name__, **arguments):
                self.check(make, make)

    def test_first_steps_by_formula(self):
        class Slope(nn.Module):
            def __init__(self):
                super().__init__()
                self.w = nn.Parameter(torch.tensor([3.0, 4.0]))

            def forward(self):
                return poptorch.identity_loss(self.w * grad, "sum")

        grad, signs = torch.tensor([6.0, -8.0]), torch.tensor([1.0, -1.0])
        for kind, arguments, step in [
            (optim.SGD, {"momentum": 0.9, "dampening": 0.25}, grad * 0.75),
            (optim.SGD, {"max_grad_norm": 2.0}, grad / 5),
            (optim.LAMB, {"weight_decay": 0.0}, signs * 5 / 2**0.5),
            (optim.LAMB, {"weight_decay": 0.0, "max_weight_norm": 2.0}, signs * 2 / 2**0.5),
            (optim.AdamW, {"weight_decay": 0, "betas": (0.5, 0.96), "bias_correction": False},
             signs * 0.5 / 0.2),
            (optim.RMSprop, {"alpha": 0.5, "eps": 1.0, "use_tf_variant": True},
             grad / (1.5 + grad**2 / 2).sqrt()),
        ]:  # fmt: skip
            with self.subTest(kind.__name__, **arguments):
                model = Slope()
                poptorch.trainingModel(model, None, kind(model.parameters(), 0.1, **arguments))()
                self.assert_close(model.w.data, Slope().w.data - 0.1 * step)

    def test_only_the_optimizers_unfrozen_parameters_move(self):
        def make(model):
            model.last.bias.requires_grad = False
            return torch.optim.AdamW(model.last.parameters(), lr=0.1)

        self.check(make, make)

    def test_float16_accumulators(self):
        halves = {"accum_type": torch.half, "first_order_momentum_accum_type": torch.half}
        with logs() as logged:
            wrapped = self.check(
                lambda m: optim.Adam(m.parameters(), eps=0.01, **halves),
                lambda m: torch.optim.Adam(m.parameters(), eps=0.01),
                options(accumulation=2),
            )
            types = "accumType=float16, firstOrderMomentumAccumType=float16, secondOrder.*=float32"
            self.assertRegex(logged(), types)
        state = wrapped._trainer.optimizer.state_dict()["ipu_state"]
        self.assertEqual([state[f"Accl{n}___last.bias"].element_size() for n in "12"], [2, 4])
        strategy = wrapped.options.Training.meanAccumulationAndReplicationReductionStrategy
        self.assertIs(strategy, poptorch.MeanReductionStrategy.Running)

    def test_loss_scaling_saves_small_float16_gradients(self):
        class Faint(nn.Linear):
            def forward(self, x):
                return poptorch.identity_loss(super().forward(x) * 2**-14 * 2**-14, "sum")

        for scale, automatic, expected in (1.0, False, 0), (1024.0, False, 2), (1024.0, True, 2):
            model, chosen = Faint(1, 1, bias=False).half(), options()
            nn.init.zeros_(model.weight)
            chosen.Training.setAutomaticLossScaling(automatic)
            optimizer = optim.SGD(model.parameters(), 2.0**28, loss_scaling=scale)
            wrapped = poptorch.trainingModel(model, chosen, optimizer)
            for _ in range(2):
                wrapped(torch.ones(1, 1).half())
            self.assertEqual(model.weight.item(), -expected)
            state = optimizer.state_dict()["ipu_state"]
            self.assertEqual([x for k, x in state.items() if "factor" in k], [4] * automatic)

    def test_the_dump_lists_an_update_for_each_weight(self):
        for kind, expected in (optim.SGD, "SGD0VarUpdate"), (optim.LAMB, "AdamVarUpdate"):
            model = Regression()
            wrapped = poptorch.trainingModel(model, None, kind(model.parameters()))
            wrapped.compile(*batch())
            ops = json.loads(wrapped._debugGetPopartIR())["maingraph"]
            updates = Counter(x["type"] for x in ops if x["type"].endswith("VarUpdate"))
            self.assertEqual(updates, {expected: 4})


class ChangeTest(Case):
    def test_a_scheduler_reaches_the_device_through_set_optimizer(self):
        model, twin = self.twins()
        ours, theirs = (
            library.AdamW(two_groups(m), lr=0.1, betas=(0.9, 0.99))
            for library, m in [(optim, model), (torch.optim, twin)]
        )
        schedulers = [torch.optim.lr_scheduler.LinearLR(x, total_iters=3) for x in (ours, theirs)]
        wrapped = poptorch.trainingModel(model, optimizer=ours)
        for _ in range(4):
            data = batch()
            wrapped(*data)
            self.eager_step(twin, theirs, *data)
            with warnings.catch_warnings(), logs("WARN") as logged:
                warnings.simplefilter("error")
                for scheduler in schedulers:
                    scheduler.step()
                wrapped.setOptimizer(copy.copy(ours))
                self.assertEqual(logged(), "")
        self.assert_same_weights(model, twin)

    def test_only_a_difference_is_uploaded_and_logged(self):
        model = Regression()
        optimizer = optim.SGD(two_groups(model, lr=0.5), lr=0.25, loss_scaling=2.0)
        wrapped = poptorch.trainingModel(model, optimizer=optimizer)
        with logs() as logged:
            wrapped(*batch())
            graph, _, second = logged().splitlines()
            self.assertRegex(
                graph, "graph optimizer with SGD2, defaultLearningRate=0.25, .*lossScaling=2,"
            )
            self.assertRegex(
                second, r"group 1 .* learningRate=0.5, .*momentum=0 \(const\), .*Scaling=2,"
            )
            wrapped.setOptimizer(optimizer)
            self.assertEqual(logged(), "")
            optimizer.loss_scaling = 8.0
            wrapped.setOptimizer(optimizer)
            self.assertRegex(text := logged(), "lossScaling=8,")
            self.assertNotIn("copyWeightsToHost", text)

    def test_what_is_constant(self):
        model = Regression()
        optimizer = optim.Adam(model.parameters(), eps=1e-8)
        flags = optimizer.variable_attrs
        self.assertEqual([flags.isConstant(x) for x in ("lr", "eps")], [True, False])
        flags.markAsVariable("lr")
        flags.markAsConstant("eps")
        self.assertRaises(ValueError, flags.markAsVariable, "rate")
        wrapped = poptorch.trainingModel(model, optimizer=optimizer)
        wrapped.compile(*batch())
        self.assertEqual(
            {x.split("_")[0] for x in optimizer.state_dict()["ipu_param"]}, {"learningRate"}
        )
        for other, message in [
            (optim.Adam(model.parameters(), eps=0.5), "eps was compiled as the constant 1e-08"),
            (optim.AdamW(model.parameters()), "compiled as ADAM"),
            (optim.Adam(two_groups(model)), "groups"),
            (optim.Adam(Regression().parameters()), "belongs to the model"),
            (torch.optim.Rprop(model.parameters()), "Unsupported optimizer"),
        ]:
            self.assertRaisesRegex(poptorch.Error, message, wrapped.setOptimizer, other)
        with self.assertRaisesRegex(ValueError, "is already compiled"):
            wrapped.setOptimizer(optim.Adam(model.parameters(), accum_type=torch.half))

    def test_warnings(self):
        class Custom(torch.optim.SGD):
            pass

        for relaxed in False, True:
            model, chosen = Regression(), options().relaxOptimizerAttributesChecks(relaxed)
            optimizer = Custom(two_groups(model, note="known"))
            with logs("WARN") as logged:
                wrapped = poptorch.trainingModel(model, chosen, optimizer)
                self.assertIn("does not run Python optimizer code directly", logged())
                optimizer.lr = optimizer.param_groups[1]["rate"] = 1
                for _ in range(2):
                    wrapped.setOptimizer(optimizer)
                found = [line.split("Ignoring unexpected ")[1] for line in logged().splitlines()]
            expected = ["optimizer attribute: ['lr']", "group 1 attribute: ['rate']"]
            self.assertEqual(found, [] if relaxed else expected)


class StateTest(Case):
    def start(self, kind=optim.Adam, chosen=None, **arguments):
        model = Regression()
        optimizer = kind(model.parameters(), **{"lr": 0.1} | arguments)
        return poptorch.trainingModel(model, chosen, optimizer), optimizer

    def test_it_holds_the_moments_that_torch_has(self):
        (wrapped, optimizer), data = self.start(), batch()
        twin = copy.deepcopy(wrapped.model)
        self.assertIsNone(optimizer.state_dict()["ipu_state"])
        wrapped(*data)
        state = optimizer.state_dict()["ipu_state"]
        wrapped(*data)
        self.eager_step(twin, eager := torch.optim.Adam(twin.parameters()), *data)
        ours = [state[f"{x}___last.weight"] for x in ("Step", "Accl1", "Accl2")]
        self.assert_close(ours, list(eager.state[twin.last.weight].values()))
        with self.assertRaisesRegex(RuntimeError, "Only IPU optimizer states"):
            optimizer.load_state_dict(eager.state_dict())

    def test_there_is_none_offline(self):
        wrapped, optimizer = self.start(chosen=options().useOfflineIpuTarget())
        wrapped.compile(*batch())
        self.assertEqual(
            [optimizer.state_dict()[x] for x in ("ipu_state", "ipu_param")], [None] * 2
        )

    def test_the_compound_scalars_are_those_that_the_update_reads(self):
        chosen, data = options(accumulation=2), batch()
        wrapped, optimizer = self.start(optim.SGD, chosen, weight_decay=0.5, loss_scaling=4.0)
        wrapped.compile(*data)
        state, bias = optimizer.state_dict(), wrapped.last.bias.detach().clone()
        names = [
            f"{x}0___specific___last.bias" for x in ("scaledLearningRate", "weightDecayScaleFactor")
        ]
        scalars = state["ipu_param"]
        self.assert_close(
            [scalars[x].item() for x in [*names, "lossScaling_FLOAT"]],
            [0.0125, 0.95, 4.0],
            rtol=1e-7,
            atol=0,
        )
        state["ipu_param"] = dict(zip(names, torch.tensor([0.0, -2.0]), strict=True))
        optimizer.load_state_dict(state)
        self.assert_equal(optimizer.state_dict()["ipu_param"], state["ipu_param"])
        wrapped(*data)
        self.assert_close(wrapped.last.bias.data, bias * -2)
        self.assert_equal(optimizer.state_dict()["ipu_param"], scalars | state["ipu_param"])
        wrapped.setOptimizer(optimizer)
        self.assert_equal(optimizer.state_dict()["ipu_param"], scalars)

    def test_a_checkpoint_resumes_exactly_and_a_later_rate_wins(self):
        (wrapped, optimizer), data, file = self.start(optim.LAMB), batch(), io.BytesIO()
        wrapped(*data)
        torch.save([wrapped.state_dict(), optimizer.state_dict()], file)
        weights, state = torch.load(io.BytesIO(file.getvalue()))
        resumed, heir = self.start(optim.LAMB, lr=7.0)
        resumed.load_state_dict(weights)
        heir.load_state_dict(state)
        for executor, chosen in (wrapped, optimizer), (resumed, heir):
            chosen.param_groups[0]["lr"] /= 2
            executor.setOptimizer(chosen)
            executor(*data)
        self.assert_equal(resumed.state_dict(), wrapped.state_dict())

    def test_a_checkpoint_suits_another_loss_scale(self):
        for before, after in (None, 64.0), (64.0, None), (8.0, 64.0):
            (wrapped, optimizer), data = self.start(optim.SGD, loss_scaling=before), batch()
            wrapped.compile(*data)
            resumed, heir = self.start(optim.SGD, loss_scaling=after)
            resumed.load_state_dict(wrapped.state_dict())
            heir.load_state_dict(optimizer.state_dict())
            wrapped(*data)
            resumed(*data)
            self.assert_same_weights(resumed, wrapped)

    def test_a_state_of_other_shapes_is_refused(self):
        (wrapped, optimizer), data = self.start(), batch()
        wrapped(*data)
        state = optimizer.state_dict()
        state["ipu_state"]["Accl1___last.bias"] = torch.zeros(5)
        optimizer.load_state_dict(state)
        self.assertRaisesRegex(poptorch.Error, r"Accl1___last.bias.*\[5\]", wrapped, *data)

    def test_transfers_are_logged(self):
        (wrapped, optimizer), data = self.start(), batch()
        wrapped(*data)
        with logs() as logged:
            wrapped(*data)
            self.assertEqual(logged(), "")
            state = optimizer.state_dict()
            self.assertIn("state tensors from IPU to host.", logged())
            optimizer.state_dict()
            self.assertRegex(logged(), r"\A.*Using cached optimiser state dict\n\Z")
            optimizer.load_state_dict(state)
            wrapped(*data)
            self.assertRegex(logged(), r"copyWeightsToHost\(\)\n.*from host to IPU memory")
            wrapped.detachFromDevice()
            self.assertIn("from IPU to host.", logged())
            wrapped.attachToDevice()
            self.assertIn("from host to IPU memory", logged())
        self.assertRaises(ValueError, poptorch.setLogLevel, "LOUD")
