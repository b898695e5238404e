"""The collectives of dynamic mode on three real ranks, against NumPy on all their arrays."""

import sys
import time
import unittest

import numpy as np

import staticflow as paddle
import staticflow.distributed as dist
from tests.support.dynamic import DynamicTestCase
from tests.support.ranks import failure_of, needs_mpi, on_ranks, raised

RANKS = 3
ALL = np.random.default_rng(0).integers(1, 6, (RANKS, RANKS, 2))
OPS = {"SUM": np.sum, "MAX": np.max, "MIN": np.min, "PROD": np.prod}
DTYPES = "float32", "float64", "float16", "bfloat16", "int64", "uint8"


def own(dtype="float32"):
    return paddle.to_tensor(ALL[dist.get_rank()]).astype(dtype)


def after(collective, tensor, *args, **kwargs):
    collective(tensor, *args, **kwargs).wait()
    return tensor.astype("float64").tolist()


def lists(tensors):
    return [x.tolist() for x in tensors]


def reductions():
    from staticflow._engine.runtime.mpi import world

    paddle.disable_static()
    world.PIECE_BYTES = 16  # As only arrays of gigabytes are cut otherwise.
    found = {
        (op, dtype): after(dist.all_reduce, own(dtype), getattr(dist.ReduceOp, op))
        for op in OPS
        for dtype in DTYPES
    }
    return found | {
        "mean": after(dist.all_reduce, own(), dist.ReduceOp.AVG, sync_op=False),
        "any": after(dist.all_reduce, own() > 4),
        "scalar": after(dist.all_reduce, own().sum()),
        "empty": after(dist.all_reduce, paddle.zeros([0, 2])),
        "to one": after(dist.reduce, own(), 1),
        "scattered": after(dist.reduce_scatter, paddle.zeros([2]), list(own())),
    }


def gradient_of_a_reduced_loss():
    x = own()
    x.stop_gradient = False
    loss = x.square().sum()
    dist.all_reduce(loss)
    loss.backward()
    return loss.item(), x.grad.tolist()


def movements():
    rank = dist.get_rank()
    gathered, at_one, turned, objects, dealt, told = [], [], [], [], [], [{"from": rank}]
    dist.all_gather(gathered, own())
    dist.gather(own(), at_one, dst=1)
    dist.alltoall(list(own()), turned)
    dist.all_gather_object(objects, "x" * rank)
    dist.scatter_object_list(dealt, ["a", "b", "c"] if rank == 2 else None, src=2)
    dist.broadcast_object_list(told, src=1)
    uneven = paddle.zeros([[6, 0, 3][rank], 2])
    dist.alltoall_single(own(), uneven, [2, 0, 1], [[2, 0, 1][rank]] * RANKS)
    return {
        "tensors": [lists(gathered), lists(at_one), lists(turned), uneven.tolist()],
        "objects": [objects, dealt, told],
        "broadcast": after(dist.broadcast, own("bfloat16"), 2),
        "scatter": after(dist.scatter, paddle.zeros([2]), list(own()) if rank == 1 else None, 1),
    }


def messages():
    rank, ring, direct = dist.get_rank(), paddle.zeros([RANKS, 2]), paddle.zeros([RANKS, 2])
    calls = [(dist.isend, own(), rank + 1), (dist.irecv, ring, rank - 1)]
    dist.batch_isend_irecv([dist.P2POp(op, x, peer % RANKS) for op, x, peer in calls])
    dist.wait(ring)
    if rank == 0:
        dist.send(own(), dst=2)
    if rank == 2:
        dist.recv(direct, src=0)
    return ring.tolist(), direct.tolist()


def groups():
    group = dist.new_group([2, 0])
    dist.barrier(group)
    found = after(dist.all_reduce, own(), group=group), after(dist.broadcast, own(), 2, group)
    dist.destroy_process_group(group)
    return dist.get_rank(group), dist.get_world_size(group), *found, raised(dist.barrier, group)


def mistakes():
    is_odd = dist.get_rank() == 1
    return [
        raised(dist.all_reduce, paddle.zeros([2 + is_odd])),
        raised(dist.barrier) if is_odd else raised(dist.broadcast, own(), 0),
        raised(dist.broadcast, own(), RANKS),
        after(dist.all_reduce, paddle.ones([])),
    ]


@needs_mpi
class CollectivesTest(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        jobs = reductions, gradient_of_a_reduced_loss, movements, messages, groups, mistakes
        cls.found = on_ranks(RANKS, *jobs)

    def test_reductions(self):
        for rank, found in enumerate(self.found[reductions]):
            np.testing.assert_allclose(found.pop("mean"), ALL.mean(0), 1e-6)
            expected = {(op, x): OPS[op](ALL, 0).tolist() for op in OPS for x in DTYPES} | {
                "any": (ALL > 4).any(0).tolist(),
                "scalar": ALL.sum(),
                "empty": [],
                "to one": (ALL.sum(0) if rank == 1 else ALL[rank]).tolist(),
                "scattered": ALL.sum(0)[rank].tolist(),
            }
            self.assertEqual(found, expected)

    def test_a_reduced_loss_keeps_its_own_gradient(self):
        expected = [((ALL**2).sum(), (2 * x).tolist()) for x in ALL]
        self.assertEqual(self.found[gradient_of_a_reduced_loss], expected)

    def test_tensors_and_objects_reach_their_ranks(self):
        uneven = [ALL[:, :2].reshape(-1, 2).tolist(), [], ALL[:, 2].tolist()]
        for rank, found in enumerate(self.found[movements]):
            at_one = ALL.tolist() if rank == 1 else []
            expected = {
                "tensors": [ALL.tolist(), at_one, ALL[:, rank].tolist(), uneven[rank]],
                "objects": [["", "x", "xx"], ["abc"[rank]], [{"from": 1}]],
                "broadcast": ALL[2].tolist(),
                "scatter": ALL[1, rank].tolist(),
            }
            self.assertEqual(found, expected)

    def test_messages(self):
        expected = [(ALL[x - 1].tolist(), (ALL[0] * (x == 2)).tolist()) for x in range(RANKS)]
        self.assertEqual(self.found[messages], expected)

    def test_a_group_leaves_the_others_alone(self):
        results = [(ALL[0] + ALL[2]).tolist(), ALL[2].tolist()]
        expected = [[0, 2, *results], [-1, -1, *[ALL[1].tolist()] * 2], [1, 2, *results]]
        self.assertEqual([list(x[:4]) for x in self.found[groups]], expected)
        self.assertIn("destroyed", self.found[groups][0][4])

    def test_calls_that_differ_are_named_on_every_rank_and_the_next_works(self):
        for shapes, calls, root, afterwards in self.found[mistakes]:
            self.assertRegex(
                shapes, r"ValueError: all_reduce .*rank 0, rank 2 .*\[2\]; rank 1 .*\[3\]"
            )
            self.assertRegex(calls, "in broadcast of .* from rank 0; rank 1 at a barrier")
            self.assertIn("src is 3", root)
            self.assertEqual(afterwards, RANKS)


def stalls():
    dist.barrier()
    time.sleep(60) if dist.get_rank() else dist.all_reduce(own())


def leaves_a_receiver_waiting():
    dist.barrier()
    sys.exit() if dist.get_rank() else dist.recv(own(), 1)


def sends_another_shape():
    dist.send(own(), 0) if dist.get_rank() else dist.recv(own()[0], 1)
    dist.barrier()


@needs_mpi
class FailureTest(unittest.TestCase):
    def test_a_silent_rank_is_named(self):
        errors = failure_of(2, stalls, STATICFLOW_MPI_TIMEOUT="4")
        self.assertIn("rank 1 has been silent for 4 s", errors)

    def test_a_sender_that_has_left_is_named(self):
        self.assertIn("rank 1 has exited", failure_of(2, leaves_a_receiver_waiting))

    def test_a_message_of_another_shape_is_named(self):
        errors = failure_of(2, sends_another_shape)
        self.assertIn("rank 1 has sent float32[3, 2], but rank 0 receives float32[2]", errors)


class OneProcessTest(DynamicTestCase):
    def test_it_is_a_job_of_one_rank(self):
        gathered, objects, group = [], [], dist.new_group([0])
        dist.all_gather(gathered, own(), group)
        dist.all_gather_object(objects, {"a": 1})
        self.assertEqual((lists(gathered), objects), ([ALL[0].tolist()], [{"a": 1}]))
        self.assertEqual(after(dist.all_reduce, own()), ALL[0].tolist())

    def test_mistakes_name_the_line(self):
        for error, message, call in [
            (TypeError, "must be a Tensor", lambda: dist.all_reduce(ALL)),
            (ValueError, "ReduceOp.SUM", lambda: dist.all_reduce(own(), "sum")),
            (ValueError, "cannot send to itself", lambda: dist.send(own(), 0)),
            (ValueError, "2 tensor", lambda: dist.alltoall([own(), own()], [])),
            (ValueError, "to take it is", lambda: dist.scatter(own()[0], [own()])),
            (ValueError, "none of the ranks", lambda: dist.new_group([0, 1])),
        ]:
            self.assertRaisesRegex(error, f"test_collectives.py.*{message}", call)
        with paddle.static.program_guard(paddle.static.Program()):
            x = paddle.static.data("x", [1])
            self.assertRaisesRegex(NotImplementedError, "fleet", dist.all_reduce, x)
