"""Sizes that depend on data, and checks of data, against eager PyTorch."""

import warnings

from tests.support.torch_models import Case, Function, nn, options, poptorch, torch

F = nn.functional


def labelled_rows(y, keep, labels):
    rows = keep.nonzero()
    if rows.size(0) > 0:
        logits = y.gather(0, rows.expand(rows.size(0), y.size(1)))
        return F.cross_entropy(logits.view(-1, 4), labels.gather(0, rows.view(-1)))
    return y.sum() * 0


def along_edges(y, keep, labels):
    edges = torch.stack([labels, torch.arange(6)])[:, keep]
    source, target = torch.cat([edges, torch.arange(6).repeat(2, 1)], 1)
    degree = y.new_zeros(6).scatter_add_(0, target, torch.ones(target.shape))
    messages = y.index_select(0, source) * degree.rsqrt()[source].view(-1, 1)
    places = target[:, None].expand_as(messages)
    peaks = y.new_zeros(6, 4).scatter_reduce(0, places, messages, "amax", include_self=False)
    return torch.zeros_like(y).index_add(0, target, (messages - peaks[target]).exp())


def written_back(y, keep, labels):
    y = y.clone()
    y[keep] = y[keep].softmax(-1) * labels[keep].unsqueeze(1)
    y[~keep, 1] += 2
    return y


def with_unknown_targets(y, keep, labels):
    target = torch.where(keep, labels, torch.nan)
    return F.mse_loss(y[:, 0][~target.isnan()], target[~target.isnan()])


SELECTING = {
    "reductions": lambda y, keep, _: [y[keep].mean(0), y[keep].amax(), y[y > 0].std()],
    "count": lambda y, keep, _: y[keep].sum() / y[keep].numel() + y[keep].shape[0],
    "products": lambda y, keep, _: y[keep].T @ F.linear(y[keep], y[:3]).tanh(),
    "over the rows": lambda y, keep, _: y[keep].softmax(0).cumsum(0).square().sum(0),
    "classes": lambda y, keep, labels: F.cross_entropy(y[keep], labels[keep], y[0].detach().abs()),
    "divergence": lambda y, keep, _: F.kl_div(y[keep], y[keep].softmax(1), reduction="batchmean"),
    "twice": lambda y, keep, labels: y[keep][labels[keep] < 3].sum(),
    "rows again": lambda y, keep, _: y.masked_select(keep[:, None]).view(-1, 4).norm(dim=1).sum(),
    "positions": lambda y, keep, labels: y[keep][torch.arange(y[keep].size(0)), labels[keep]].sum(),
    "sequences": lambda y, keep, _: F.ctc_loss(
        y.repeat(3, 1)[:, None].log_softmax(-1),
        (torch.arange(6) % 3 + 1)[keep],
        torch.tensor([18]),
        keep.sum()[None],
    ),
    "labelled rows": labelled_rows,
    "edges": along_edges,
    "written back": written_back,
    "unknown targets": with_unknown_targets,
}


class Selecting(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function, self.linear = function, nn.Linear(3, 4)

    def forward(self, x, keep, labels):
        found = self.function(self.linear(x), keep, labels)
        total = sum(each.sin().sum() for each in (found if isinstance(found, list) else [found]))
        return found, poptorch.identity_loss(total, "none")


def sample(*kept):
    return torch.randn(6, 3), torch.isin(torch.arange(6), torch.tensor(kept)), torch.randint(4, [6])


class SelectionTest(Case):
    def check(self, function, *masks):
        model, twin = self.twins(Selecting(function))
        wrapped = poptorch.trainingModel(model, optimizer=torch.optim.SGD(model.parameters(), 0.1))
        optimizer = torch.optim.SGD(twin.parameters(), 0.1)
        for data in (sample(*kept) for kept in masks):
            self.assert_close(wrapped(*data)[0], twin(*data)[0])
            self.eager_step(twin, optimizer, *data)
        self.assert_same_weights(model, twin)

    def test_one_program_serves_every_count(self):
        for name, function in SELECTING.items():
            with self.subTest(name):
                self.check(function, [1, 2, 5], [4], range(6))

    def test_nothing_may_be_chosen(self):
        self.check(lambda y, keep, _: (y / keep[:, None].clamp(min=1))[keep].exp().sum(), [2], [])
        self.check(written_back, [])

    def test_a_returned_selection_has_its_true_size(self):
        model = Function(lambda x: (x[x > 0] * 2, (x > 0).nonzero(as_tuple=True)[-1].float()))
        wrapped = poptorch.inferenceModel(model, options(2))
        for x in torch.randn(4, 3), -torch.ones(4, 3):
            self.assert_equal(wrapped(x), model(x))

    def test_what_would_see_the_padding_is_refused(self):
        for function in [
            lambda x: x[x > 0].flip(0),
            lambda x: x[x > 0][-1],
            lambda x: x[x > 0].sort()[0],
            lambda x: x[x > 0][:, None] * x[x > 0],
            lambda x: x / len(x[x > 0]),
            lambda x: sum(range(x[x > 0].size(0))) * x,
        ]:
            line = function.__code__.co_firstlineno
            with self.subTest(line), self.assertRaisesRegex(poptorch.Error, rf"\.py:{line}\b"):
                poptorch.inferenceModel(Function(function))(torch.randn(5))

    def test_what_capture_assumed_is_checked_in_each_run(self):
        wrapped = poptorch.inferenceModel(Function(lambda x, y: (x[x > 0] * y[y > 0]).sum()))
        x = torch.tensor([1.0, 2, 3, -1])
        self.assert_equal(wrapped(x, x.flip(0)), torch.tensor(10.0))
        self.assertRaises(poptorch.Error, wrapped, x, x - 1)
        with self.assertRaisesRegex(poptorch.Error, "selections.py:12"):
            poptorch.inferenceModel(Selecting(labelled_rows))(*sample())


class CompiledSelectionTest(Case):
    backend = "native"

    def test_a_graph_trains(self):
        SelectionTest.check(self, along_edges, [0, 3], [1, 2, 4, 5])


def raises_if_large(x):
    if x.min() < -9 or x.max() >= 4:
        raise ValueError(f"{x.max()} is too large")


def raises_unless_small(x):
    if not (x < 4).all():
        message = "too large"
        raise ValueError(message)


def compares_a_number(x):
    if x.max().item() >= 4:
        raise ValueError


def asserts(x):
    assert (x < 4).all(), "too large"


CHECKS = [raises_if_large, raises_unless_small, compares_a_number, asserts]
CHECKS += [lambda x: torch._check_tensor_all(x < 4), lambda x: torch._assert_async(x.max() < 4)]
CHECKS += [lambda x: (torch._assert(x.ndim == 1, "shape"), torch._assert(x.max() < 4, "size"))]


class Checked(nn.Module):
    def __init__(self, check):
        super().__init__()
        self.check, self.weight = check, nn.Parameter(torch.ones(2))

    def forward(self, x):
        self.check(x)
        return poptorch.identity_loss(x * self.weight, "sum")


class BranchTest(Case):
    def test_a_check_fails_the_runs_in_which_it_would_raise(self):
        for check in CHECKS:
            with self.subTest(check.__name__):
                wrapped = poptorch.trainingModel(model := Checked(check))
                with self.assertRaisesRegex(poptorch.Error, r"test_poptorch_selections\.py:\d+"):
                    wrapped(torch.tensor([1.0, 4]))
                self.assert_equal(model.weight.data, torch.ones(2))
                self.assert_equal(wrapped(torch.tensor([1.0, 3])), torch.tensor(4.0))

    def test_layer_drop_is_settled_once_and_announced(self):
        def dropping(chance):
            return poptorch.inferenceModel(Function(lambda x: x if torch.rand([]) < chance else -x))

        x = torch.ones(2)
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            self.assert_equal((dropping(0)(x), dropping(1)(x)), (-x, x))
        with self.assertWarnsRegex(UserWarning, "drawn once"):
            first = (wrapped := dropping(0.5))(x)
        self.assert_equal([wrapped(x) for _ in range(8)], [first] * 8)

    def test_a_random_number_with_data_in_it_settles_nothing(self):
        model = Function(lambda x: x if torch.rand([]).add_(x.sum()) < 0 else -x)
        self.assertRaisesRegex(
            poptorch.Error, "depend on data", poptorch.inferenceModel(model), torch.ones(2)
        )

    def test_each_body_of_a_cond_has_its_own_inputs(self):
        model = Function(lambda x, y: poptorch.cond(x.sum() > 0, torch.sub, [x, y], abs, [y]))
        wrapped, x, y = poptorch.inferenceModel(model), torch.rand(3), torch.randn(3)
        for run in model, wrapped:
            self.assert_close([run(x, y), run(-x, y)], [[x - y], [y.abs()]])

    def test_a_branch_must_not_write_outside_itself(self):
        model = Function(lambda x: torch.cond(x.sum() > 0, lambda: x.add_(1) * 1, lambda: x * 1))
        self.assertRaisesRegex(
            poptorch.Error, "a branch changes", poptorch.inferenceModel(model), torch.ones(2)
        )
