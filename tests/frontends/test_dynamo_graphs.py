"""The back end of torch.compile: memory that is shared, sizes that change, and falling back."""

import inspect
from unittest import mock

import staticflow
from staticflow._engine.runtime import open_executable
from tests.support.compiled import CompiledTestCase, backend, compiled, leaf, segments, torch

# isort: split
from staticflow.frontends.dynamo.layouts import Layout

nn, F = torch.nn, torch.nn.functional
assert_close = torch.testing.assert_close


@torch.library.custom_op("staticflow_tests::doubled", mutates_args=())
def doubled(x: torch.Tensor) -> torch.Tensor:
    return torch.from_numpy(x.detach().numpy() * 2)


doubled.register_fake(torch.empty_like)
doubled.register_autograd(lambda context, grad: grad * 2)


class MemoryTest(CompiledTestCase):
    def test_inputs_with_any_strides_are_read_where_they_lie(self):
        base, run = leaf(4, 5, 7), compiled(lambda x: (x * x).sum(1))
        in_place = [
            base.permute(2, 0, 1),
            base[1:, ::2, 1::3],
            base[:, 2].t(),
            base[:, :1].expand(4, 3, 7),
            base[:0],
        ]
        for x in (*in_place, base.unfold(2, 3, 1)):
            copying = mock.patch.object(
                Layout, "copy_of", autospec=True, side_effect=Layout.copy_of
            )
            with self.subTest(strides=x.stride()), copying as copies:
                y, expected = run(x), (x * x).sum(1)
                self.assertEqual(copies.call_count, x.ndim == 4)
                assert_close(y, expected)
                seed = torch.randn_like(y)
                assert_close(*[torch.autograd.grad(each, x, seed) for each in (y, expected)])

    def test_inputs_change_in_place(self):
        def function(x, weight, count):
            x[0].mul_(3)
            count += 1
            return x * weight

        self.assert_like_eager(function, torch.randn(4, 3).t(), leaf(4), torch.tensor(2))

    def test_a_change_of_an_input_is_differentiated(self):
        def gradients(function):
            torch.manual_seed(0)
            x, weight = leaf(5), leaf(5)
            changed = x * 1
            (function(changed, weight).sum() + changed.square().sum()).backward()
            return x.grad, weight.grad

        def function(x, weight):
            return x.mul_(weight).cos()

        assert_close(gradients(compiled(function)), gradients(function))

    def test_results_share_memory_as_in_eager_mode(self):
        def function(x):
            y = x + 1
            return x, x.t()[1:], y, y, y.view(-1).split(3)[1], y.clone(), (x * 2)[:, ::2]

        def edited(function):
            x = torch.arange(6.0).view(2, 3)
            results = function(x)
            self.assertIs(results[0], x)
            self.assertIs(results[2], results[3])
            for each in results:
                each.mul_(2)
            return x, results

        assert_close(edited(compiled(function)), edited(function))
        self.assert_like_eager(function, leaf(2, 3))

    def test_a_change_of_shape_in_place(self):
        def function(x):
            y = x.exp()
            row = y[:1]
            row.t_()
            return y, row, row * 2

        y, row, _ = self.assert_like_eager(function, torch.randn(2, 3))
        self.assertEqual(y.data_ptr(), row.data_ptr())

    def test_a_change_of_inputs_that_overlap_is_left_to_pytorch(self):
        def function(x, y):
            return x.add_(1) + y

        run, ours, theirs = compiled(function, fallback=True), torch.arange(8.0), torch.arange(8.0)
        with self.falling_back_for():
            assert_close(run(ours[:4], ours[4:]), function(theirs[:4], theirs[4:]))
        with self.falling_back_for("overlaps"):
            assert_close(run(ours[:4], ours[3:7]), function(theirs[:4], theirs[3:7]))
        assert_close(ours, theirs)


class ChangeTest(CompiledTestCase):
    def test_graph_breaks(self):
        def function(x, weight):
            y = (x @ weight).tanh()
            if y.sum() > 0:
                y = y * 2
            torch._dynamo.graph_break()
            return y @ weight

        self.assert_like_eager(function, leaf(2, 3), leaf(3, 3))

    def test_a_cache_that_grows(self):
        def step(token, cache):
            cache = torch.cat([cache, token], 1)
            mixed = F.scaled_dot_product_attention(token, cache, cache)
            return mixed + torch.arange(cache.shape[1]).sum(), cache

        def generate(step):
            token, cache = torch.eye(1, 4)[None], torch.ones(1, 2, 4)
            for _ in range(4):
                token, cache = step(token / 8, cache)
            return token, cache

        run = compiled(step)
        assert_close(generate(run), generate(step))
        with self.counting_captures() as captures:
            generate(run)
        self.assertLessEqual(
            captures.call_count, 1
        )  # Dynamo's second graph takes over the first size.

    def test_new_lengths_share_a_compilation_even_while_their_passes_interleave(self):
        def model(x, weight):
            rows, length, width = x.shape
            future = torch.ones(length, length, dtype=torch.bool).triu(1)
            x = x + torch.arange(length)[:, None].cos()
            mixed = (x @ x.mT).masked_fill(future, -torch.inf).softmax(-1) @ x
            return (F.pad(mixed, (0, 0, 0, 1))[:, 1:].reshape(rows * length, width) @ weight).sum()

        def gradients(run, shapes):
            torch.manual_seed(0)
            weight, inputs = leaf(8, 3), [leaf(*shape, 8) for shape in shapes]
            losses = [run(x, weight) for x in inputs]
            return losses, torch.autograd.grad(sum(losses), [weight, *inputs])

        run = compiled(model, dynamic=True)
        gradients(run, [(3, 19), (4, 21), (5, 18)])
        before, shapes = staticflow.compilation_count(), [(3, 27), (6, 17), (4, 30)]
        assert_close(gradients(run, shapes), gradients(model, shapes), rtol=1e-4, atol=1e-4)
        self.assertEqual(staticflow.compilation_count(), before)

    def test_a_size_that_keeps_coming_back_gets_code_of_its_own(self):
        run = compiled(lambda x: x.view(-1, 2).sum(0), dynamic=True)
        with mock.patch.object(open_executable, "RUN_TIME_FOR_SPECIALIZING", 1e-9):
            for size in 4, 6, 6, 6:
                assert_close(run(torch.ones(size)), torch.full((2,), size / 2))
        self.assertIn("keep coming back", staticflow.compilations()[-1].reason)

    def test_only_the_latest_sizes_are_kept(self):
        run = compiled(lambda x: x.view(-1, 2) + x.shape[0], dynamic=True)
        with mock.patch.object(segments, "MAX_SHAPES", 2), self.counting_captures() as captures:
            for size in 4, 6, 4, 8, 4, 6:
                assert_close(run(torch.ones(size)), torch.full((size // 2, 2), size + 1.0))
        self.assertEqual(captures.call_count, 4)

    def test_a_float_that_changes_needs_no_program_for_each_value(self):
        def function(x, share):
            return x * share + x.sin() * (1 - share)

        run, x = compiled(function), leaf(3)
        with self.counting_captures() as captures:
            for share in 0.1, 0.2, 0.3, 0.4:
                assert_close(run(x, share), function(x, share))
        self.assertEqual(captures.call_count, 2)

    def test_any_other_use_of_a_float_takes_its_value(self):
        run, x = compiled(lambda x, top: x.clamp(max=top) ** top), torch.rand(3)
        for top in 0.1, 0.2, 0.3:
            assert_close(run(x, top), x.clamp(max=top) ** top)

    def test_bad_data_is_reported_at_the_users_line(self):
        line = inspect.currentframe().f_lineno + 1
        run = compiled(lambda ids, table: F.embedding(ids, table))
        with self.assertRaisesRegex((IndexError, ValueError), f"test_dynamo_graphs.py:{line}"):
            run(torch.tensor([7]), leaf(3, 2))
        self.assertTrue(torch.is_grad_enabled())


class FallbackTest(CompiledTestCase):
    def test_a_missing_op_runs_in_pytorch_with_one_warning(self):
        line = inspect.currentframe().f_lineno + 3

        def function(x):
            y = doubled(x.sin())
            return doubled(y[1:].exp()) + y[0]

        with self.falling_back_for("doubled"):
            for size in 3, 3, 4:
                self.assert_like_eager(function, leaf(size), fallback=True)
        self.assertEqual((self.warnings[0].filename, self.warnings[0].lineno), (__file__, line))

    def test_modes_hold_across_a_missing_op(self):
        def function(x):
            with torch.no_grad(), torch.autocast("cpu"):
                constant = doubled(x.sin()) @ x
            return constant, x @ x

        with self.falling_back_for("doubled"):
            self.assert_like_eager(function, leaf(3, 3), fallback=True, tolerance=2e-2)
        self.assertTrue(torch.is_grad_enabled() and not torch.is_autocast_enabled("cpu"))

    def test_a_size_that_depends_on_data(self):
        with self.falling_back_for("nonzero"):
            for x in [1.0, 0, 2], [0.0, 0, 3]:
                self.assert_like_eager(
                    lambda x: x[(x * 2).nonzero()[:, 0]].exp(),
                    torch.tensor(x, requires_grad=True),
                    fallback=True,
                    fullgraph=True,
                )

    def test_a_sparse_gradient_stays_sparse(self):
        table = nn.Embedding(5, 2, sparse=True)
        with self.falling_back_for("embedding"):
            compiled(lambda x: table(x).sum(), fallback=True)(torch.tensor([1, 1])).backward()
        self.assertTrue(table.weight.grad.is_sparse)

    def test_transforms_and_other_devices(self):
        with self.falling_back_for("torch.func"):
            self.assert_like_eager(lambda x: torch.vmap(torch.dot)(x, x), leaf(2, 3), fallback=True)
        with self.falling_back_for("meta"):
            y = compiled(lambda x: x.sin().sum(0), fallback=True)(torch.ones(2, 3, device="meta"))
        self.assertEqual((y.shape, y.device.type), ((3,), "meta"))

    def test_a_complex_result_is_made_by_pytorch(self):
        with self.falling_back_for("polar"):
            y = compiled(lambda x: torch.polar(x.exp(), x), fallback=True)(x := torch.randn(3))
        assert_close(y, torch.polar(x.exp(), x))

    def test_falling_back_can_be_forbidden(self):
        with self.assertRaisesRegex(NotImplementedError, r"doubled.*test_dynamo_graphs.py:\d+"):
            compiled(lambda x: doubled(x))(torch.ones(2))


class OptionTest(CompiledTestCase):
    def test_what_is_unknown_is_refused(self):
        for keywords, message in [
            ({"mode": "max-autotune"}, "no mode 'max-autotune'"),
            ({"options": {"triton.cudagraphs": True}}, "no option 'triton.cudagraphs'"),
            ({"options": {"fallback": "no"}}, "must be True or False"),
        ]:
            with self.subTest(message), self.assertRaisesRegex(Exception, message):
                torch.compile(lambda x: x + 1, backend=backend, **keywords)(torch.ones(2))

    def test_without_fused_attention_the_scores_are_kept(self):
        def kept_bytes(is_fused):
            run = torch.compile(
                lambda x: F.scaled_dot_product_attention(x, x, x),
                backend=backend,
                options={"enable_fused_attention": is_fused},
            )
            return run(leaf(1, 1, 256, 4)).grad_fn.saved_tensors[0].nbytes

        self.assertLess(kept_bytes(True), 256 * 256 * 4)
        self.assertGreater(kept_bytes(False), 256 * 256 * 4)
