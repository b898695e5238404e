"""Views, writes and shared memory give what eager PyTorch gives, or are refused."""

import copy
import random

from tests.support.torch_models import Case, Function, Regression, batch, nn, poptorch, torch


def _axis(x, rng):
    return rng.randrange(x.ndim)


def _sliced(x, rng):
    axis = _axis(x, rng)
    start = rng.randrange(x.shape[axis])
    return x[(slice(None),) * axis + (slice(start, None, rng.choice([1, 1, 2])),)]


def _assign_data(x, y, rng):
    x.data = x * 2 + y.sum()


def _without_grad(x, y, rng):
    with torch.no_grad():
        _sliced(x, rng).sub_(1)


VIEWS = [
    _sliced,
    _sliced,
    lambda x, rng: x.transpose(_axis(x, rng), _axis(x, rng)),
    lambda x, rng: x.select(_axis(x, rng), 0) if x.ndim > 1 else x[None],
    lambda x, rng: x.diagonal() if x.ndim > 1 else x.unsqueeze(-1),
    lambda x, rng: x.expand(2, *x.shape) if x.ndim < 3 else x[-1],
    lambda x, rng: x.unfold(0, min(2, len(x)), 1) if x.ndim < 3 else x.chunk(2)[-1],
    lambda x, rng: x.reshape(-1),
    lambda x, rng: x.contiguous(),
    lambda x, rng: x.detach(),
    lambda x, rng: x.clone(),
    lambda x, rng: x * 2,
]
WRITES = [
    lambda x, y, rng: x.add_(y.sum()),
    lambda x, y, rng: x.neg_(),
    lambda x, y, rng: x.copy_(y.flatten()[-1].clone()),
    lambda x, y, rng: x.__setitem__(0, rng.randrange(9)),
    lambda x, y, rng: x.masked_fill_(x > 1, -2),
    lambda x, y, rng: x.data.mul_(2),
    lambda x, y, rng: x.transpose_(0, -1),
    _assign_data,
    _without_grad,
]
LAYOUTS = [
    lambda base: base[:12].view(3, 4),
    lambda base: base[:12].view(4, 3).t(),
    lambda base: base.view(3, 8)[:, ::2],
    lambda base: base.view(4, 6)[1:, 1:5],
]


class Chain(nn.Module):
    """Draws views of its arguments, its buffers and each other, and writes through some."""

    def __init__(self, seed):
        super().__init__()
        self.seed, self.weight = seed, nn.Parameter(torch.arange(12.0).view(3, 4) % 5)
        self.register_buffer("whole", torch.arange(8.0).view(2, 4))
        self.register_buffer("part", self.whole.t()[1:3] if seed % 2 else torch.ones(2))

    def forward(self, first, second):
        rng = random.Random(self.seed)
        pool = [first, second, self.whole, self.part, self.weight * 1, torch.ones(2, 3)]
        pool = [pool[4], *rng.sample(pool, 2)]
        for _ in range(8):
            x = rng.choice(pool[-3:] + pool)
            if rng.random() < 0.6:
                pool.append(rng.choice(VIEWS)(x, rng))
            else:
                rng.choice(WRITES)(x, rng.choice(pool), rng)
        copies = [x + 0 for x in pool]
        terms = [(x * torch.arange(1.0, x.numel() + 1).view(x.shape)).sum() for x in copies]
        return copies, poptorch.identity_loss(sum(terms) + self.weight.sum(), "none")


def arguments(seed, call):
    """Return two tensors with drawn strides, and then all the memory that they lie in."""
    rng = random.Random(seed * 2 + call)
    bases = [torch.arange(24.0) % 7, torch.arange(24.0) % 5]
    second = bases[rng.random() > 0.2]
    return [rng.choice(LAYOUTS)(bases[0]), rng.choice(LAYOUTS)(second), *bases]


class PropertyTest(Case):
    def outcome(self, seed):
        model, twin = Chain(seed), Chain(seed)
        wrapped = poptorch.trainingModel(model, optimizer=torch.optim.SGD(model.parameters(), 1))
        optimizer = torch.optim.SGD(twin.parameters(), 1)
        for call in range(2):
            ours, theirs = arguments(seed, call), arguments(seed, call)
            try:
                optimizer.zero_grad()
                expected = twin(*theirs[:2])
                expected[1].backward()
            except RuntimeError:
                return "invalid"
            if any(x.requires_grad for x in twin.buffers()):
                return "invalid"  # Its history would reach into the next step.
            expected = copy.deepcopy([x.detach() for x in expected[0]])
            optimizer.step()
            try:
                results, _ = wrapped(*ours[:2])
            except poptorch.Error as error:
                self.assertRegex(str(error), r"test_poptorch_sharing\.py:\d+|'(whole|part)'")
                return "refused"
            self.assert_close((results, ours), (expected, [x.detach() for x in theirs]))
            wrapped.copyWeightsToHost()
            self.assert_same_weights(model, twin)
        return "agreed"

    def test_drawn_chains_of_views_and_writes(self):
        outcomes = []
        for seed in range(80):
            with self.subTest(seed=seed):
                outcomes.append(self.outcome(seed))
        self.assertGreater(outcomes.count("agreed"), 3 * outcomes.count("refused"))
        self.assertGreater(outcomes.count("agreed"), 25)


class ArgumentTest(Case):
    def test_each_call_goes_by_its_own_strides(self):
        def function(x):
            return x.reshape(-1).mul_(3).sum() + x

        wrapped = poptorch.inferenceModel(Function(function))
        for layout in LAYOUTS + LAYOUTS:
            ours, theirs = torch.arange(24.0), torch.arange(24.0)
            self.assert_equal((wrapped(layout(ours)), ours), (function(layout(theirs)), theirs))

    def test_strides_that_cannot_count_need_no_other_program(self):
        traces = []
        wrapped = poptorch.inferenceModel(Function(lambda x: traces.append(1) or x.reshape(-1) * 2))
        for x in (layout(torch.arange(24.0)) for layout in LAYOUTS):
            self.assert_equal(wrapped(x), x.flatten() * 2)
        self.assertEqual(traces, [1])

    def test_only_a_write_forbids_shared_arguments(self):
        x = torch.arange(6.0)
        self.assert_equal(poptorch.inferenceModel(Function(torch.mul))(x, x), x * x)
        wrapped = poptorch.inferenceModel(Function(lambda a, b: a.add_(b) * 1))
        self.assert_equal(wrapped(x[::2], x[1::2]), torch.tensor([1.0, 5, 9]))
        with self.assertRaisesRegex(poptorch.Error, r"sharing.py:\d+\), .* shares memory"):
            wrapped(x[:3], x[2:5])
        self.assert_equal(x, torch.tensor([1.0, 1, 5, 3, 9, 5]))

    def test_a_change_of_shape_reaches_the_caller(self):
        def function(x):
            return x.unsqueeze_(0).transpose_(0, 2).add_(1) * 2

        ours, theirs = torch.arange(6.0).view(2, 3), torch.arange(6.0).view(2, 3)
        result = poptorch.inferenceModel(Function(function))(ours)
        self.assert_equal((result, ours), (function(theirs), theirs))
        with self.assertRaisesRegex(poptorch.Error, "layout of an argument"):
            poptorch.inferenceModel(Function(lambda x: x.resize_(2)))(ours)

    def test_equal_results_do_not_share_memory(self):
        model = Function(lambda x: (y := x + 1, y.clone()))
        first, second = poptorch.inferenceModel(model)(torch.zeros(2))
        self.assert_equal((first.zero_(), second), (torch.zeros(2), torch.ones(2)))

    def test_seeding_inside_forward_is_refused(self):
        for seed in torch.manual_seed, lambda _: torch.set_rng_state(torch.get_rng_state()):
            model = Function(lambda x, seed=seed: (seed(0), torch.rand_like(x))[1])
            with self.assertRaisesRegex(poptorch.Error, r"sharing.py:\d+ seeds"):
                poptorch.inferenceModel(model)(torch.ones(2))


class Square(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.last = nn.Linear(3, 3), nn.Linear(3, 3)

    def forward(self, x, target):
        y = self.last(self.first(x).tanh())[:, :2]
        return y, nn.functional.mse_loss(y, target)


def _transposed(model):
    model.last.weight.data = model.first.weight.data.t()


def _column(model):
    model.last.bias.data = model.first.weight.data[:, 1]


def _frozen(model):
    _transposed(model)
    model.first.weight.requires_grad_(False)


def _flat(model):
    model.register_buffer("flat", nn.utils.parameters_to_vector(model.parameters()).detach())
    nn.utils.vector_to_parameters(model.flat, model.parameters())


def _unregistered(model):
    rows = model.first.weight.detach()[1]
    model.last.register_forward_hook(lambda module, args, y: y * rows)


class TiedWeightsTest(Case):
    def check(self, tie):
        models = self.twins(Square())
        for model in models:
            tie(model)
        ours, theirs = (
            torch.optim.AdamW([*x.parameters()][::-1], 0.1, weight_decay=0.5) for x in models
        )
        wrapped = poptorch.trainingModel(models[0], optimizer=ours)
        for data in batch(), batch(), batch():
            self.assert_close(wrapped(*data)[1], self.eager_step(models[1], theirs, *data))
        wrapped.copyWeightsToHost()
        self.assert_same_weights(*models)

    def test_weights_that_share_memory_are_updated_in_turn(self):
        for tie in _transposed, _column, _frozen, _flat, _unregistered:
            with self.subTest(tie.__name__):
                self.check(tie)

    def test_a_partial_overlap_is_refused_only_if_it_changes(self):
        model, memory = Regression(), torch.randn(5)
        model.first.bias.data, model.last.bias.data = memory[:4], memory[3:]
        x, target = batch()
        self.assert_close(poptorch.inferenceModel(model)(x), model(x))
        with self.assertRaisesRegex(poptorch.Error, "shares part of its memory"):
            poptorch.trainingModel(model)(x, target)


class CompiledTiedWeightsTest(TiedWeightsTest):
    backend = "native"

    def test_weights_that_share_memory_are_updated_in_turn(self):
        self.check(_transposed)
