"""What the ranks of test_mpi.py run: `python -m tests.support.mpi_jobs FOLDER JOB...`."""

import importlib
import os
import pickle
import resource
import signal
import sys
import time
from pathlib import Path
from unittest import mock

import numpy as np

import staticflow as paddle
import staticflow.nn.functional as F
from staticflow import nn, static
from staticflow._engine.backends.cpu.threads.pool import ThreadPool
from staticflow._engine.plan.shares import Bucket
from staticflow._engine.program.scope import store_of
from staticflow._engine.runtime.ipu_program import compilation_of
from staticflow.distributed import barrier, get_rank, get_world_size
from tests.support.models import (
    ROWS,
    WIDTH,
    Model,
    environment,
    noisy,
    on,
    samples,
    strategy,
    three_stages,
    tied,
)

SHARD_ALL = {"location_optimizer": {"min_elements_for_replicated_tensor_sharding": 2}}
SPREAD = {"enable_distribution": True} | SHARD_ALL
PIPELINE = {"ipus": 2, "pipelined": True, "A": 3}


def _mpi():
    return importlib.import_module("staticflow._engine.runtime.mpi.world")  # Needs the extra.


def clipped_lamb():
    rate = paddle.optimizer.lr.ExponentialDecay(0.05, 0.5)
    return paddle.optimizer.Lamb(rate, epsilon=1e-3, grad_clip=nn.ClipGradByGlobalNorm(0.5))


def momentum():
    return paddle.optimizer.Momentum(0.1)


def adam():
    return paddle.optimizer.Adam(0.01, epsilon=1e-3)


def batch(step, B=1, A=1, R=1, **_):
    return samples(B * A * R * ROWS, step)


def train(forward, optimizer=clipped_lamb, **options):
    model = Model(forward, optimizer).compile(strategy(**options, **SPREAD))
    return [model.run(batch(step, **options)) for step in range(3)], model.state()


def small_pieces(folder):
    """Later jobs cut their messages as they otherwise would only those of gigabytes."""
    _mpi().PIECE_BYTES = 40


def position(folder):
    return get_rank(), get_world_size()


def replicas(folder):
    return train(noisy, B=2, A=2, R=4)


def sharded_sums(folder):
    """Without clipping, only the rank that updates a weight needs its gradient."""
    return train(tied((0, 0, 0)), adam, A=2, R=4)


def stages(folder):
    return train(three_stages, ipus=3, pipelined=True, A=5, pipeline_schedule="zero_bubble")


def tied_stages(folder):
    return train(tied((0, 1, 2)), adam, ipus=3, pipelined=True, B=2, A=2, R=2)


def grid(folder):
    return train(noisy, **PIPELINE, R=3, auto_recomputation=3)


def large_table(folder):
    def forward(x, y):
        with on(0):
            x = x + nn.Embedding(4000, WIDTH)(y * 700)
        with on(1):
            return F.cross_entropy(nn.Linear(WIDTH, WIDTH)(x), y)

    return [train(forward, adam, **PIPELINE, R=replicas) for replicas in (1, 2)]


def sparse_traffic(folder):
    """Return the bytes that an update hands to MPI, and those of its table."""

    def forward(x, y):
        return F.cross_entropy(x + nn.Embedding(4000, WIDTH)(y * 700), y)

    model = Model(forward, adam).compile(strategy(A=3, R=2, **SPREAD))
    model.run(batch(0, A=6))
    runner = compilation_of(model.program).executable.runner
    summed = sum(storage.nbytes for storage in runner.native.routines.exchanged.values())
    with mock.patch.object(_mpi().world(), "messages") as messages:
        runner.custody.refresh()
    return summed + sum(x.args[0].nbytes for x in messages.method_calls), 4000 * WIDTH * 4


def halves(folder):
    """Two terms have one sum, so two ranks give the bits of two threads."""
    feed = batch(0, A=2, R=2)
    feed["x"] = feed["x"].astype("float16")
    models = [Model(tied((0, 0, 0)), adam).in_16_bits() for _ in range(2)]
    for model, options in zip(models, [SPREAD, {}], strict=True):
        model.compile(strategy(A=2, R=2, **options)).run(feed)
    return [model.state() for model in models]


def python_in_a_step(folder):
    """Return the Python functions that the tape of a pipeline's stage calls."""
    model = Model(noisy, momentum).compile(strategy(**PIPELINE, **SPREAD))
    model.run(batch(0, **PIPELINE))
    called = []

    def note(frame, event, _):
        if event == "call" and frame.f_back.f_code is ThreadPool.run.__code__:
            called.append(frame.f_code.co_name)

    sys.setprofile(note)
    model.run(batch(1, **PIPELINE))
    sys.setprofile(None)
    return set(called) - {"check"}  # It is called between stretches of 50 ms.


def few_tags(folder):
    with mock.patch.object(_mpi().world(), "largest_tag", 3):
        return attempt(lambda: train(noisy, **PIPELINE, R=2))


def inference(folder):
    return train(tied((0, 1, 0)), None, ipus=2, pipelined=True, B=4, R=2, training=False)


def own_data(folder):
    own, start = 4 // get_world_size(), 4 // get_world_size() * get_rank()
    options = {"enable_distributed_replicated_graphs": True} | SHARD_ALL
    model = Model(noisy, momentum).compile(strategy(**PIPELINE, R=own, **options))
    for step in range(3):
        whole = batch(step, **PIPELINE, R=4).items()
        by_replica = {name: x.reshape(3, 4, ROWS, *x.shape[1:]) for name, x in whole}
        feed = {
            k: x[:, start : start + own].reshape(-1, *x.shape[3:]) for k, x in by_replica.items()
        }
        assert model.run(feed).size == 3 * own
    if get_rank() == 0:
        paddle.save_plan(model.program, folder / f"{get_world_size()}.sfplan")
    return model.state()


def overflow(folder):
    """One replica's data overflows in the second update."""
    options = PIPELINE | {"R": 2, "automatic_loss_scaling_settings.enabled": True}
    model = Model(tied((0, 1, 1)), adam).in_16_bits()
    model.compile(strategy(**options, **SPREAD), ["finalLossScale"])
    feeds = [batch(step, **options) for step in range(3)]
    feeds[1]["x"][-1] = np.inf
    feeds = [feed | {"x": feed["x"].astype("float16")} for feed in feeds]
    scales = [model.run(feed, "finalLossScale") for feed in feeds]
    return scales, model.program.skipped_updates


def checkpoint(folder):
    """Rank 0 alone saves and evaluates, and then a fresh model resumes under another strategy."""
    path = str(folder / f"saved by {get_world_size()}")
    model = Model(tied((0, 1, 1)), adam).compile(strategy(**PIPELINE, R=2, **SPREAD))
    model.run(batch(0, A=6))
    if get_rank() == 0:
        with static.scope_guard(model.scope):
            static.save(model.main, path)
            static.Executor().run(model.main.clone(for_test=True), batch(1), [model.loss])
    model.run(batch(1, A=6))
    barrier()
    resumed = Model(tied((0, 1, 1)), adam).compile(strategy(R=6, **SPREAD))
    with static.scope_guard(resumed.scope):
        static.load(resumed.main, path)
    resumed.run(batch(1, A=6))
    return model.state(), resumed.state()


def unseeded(folder):
    model = Model(lambda x, y: F.cross_entropy(nn.Linear(WIDTH, 2000)(x), y))
    paddle.seed(get_rank())
    model.executor.run(model.startup, scope=model.scope)
    model.compile(strategy(R=4, **SPREAD)).run(batch(0, R=4))
    return model.state()


def local_changes(folder):
    """The ranks change their scopes between runs, each in its own way."""
    rate = paddle.optimizer.lr.LambdaDecay(0.1, lambda step: 1 + step * get_rank())
    model = Model(noisy, lambda: paddle.optimizer.Momentum(rate))
    model.compile(strategy(**PIPELINE, R=2, **SPREAD))
    weight = model.scope.var("linear_0.w_0").get_tensor()
    for step in range(3):
        if step < 2 and get_rank() == get_world_size() - 1:
            weight.set(np.eye(WIDTH, dtype="float32"))
        model.run(batch(step, A=6))
        rate.step()
        if step == 1:
            with environment(BACKEND="reference"):
                static.Executor().run(model.main, batch(0), scope=model.scope)
    return model.state()


def wide(folder):
    """Return the order of kernels and buckets, and the bytes of state that this rank holds."""

    def forward(x, y):
        x = nn.Linear(WIDTH, 512)(x)
        for _ in range(4):
            x = paddle.tanh(nn.Linear(512, 512)(x))
        return x.mean()

    model = Model(forward, adam).compile(strategy(R=2, **SPREAD))
    model.run(batch(0, R=2))
    meanings = compilation_of(model.program).executable.runner.native.tapes[0].meanings
    order = "".join("B" if isinstance(x, Bucket) else "k" * bool(call) for x, call in meanings)
    arrays = [store_of(model.scope).cell(x).array for x in model.scope.local_var_names()]
    return order, sum(array.nbytes for array in arrays if array is not None)


def finalizes(folder):
    from mpi4py import MPI

    MPI.Finalize()
    return attempt(barrier)


def attempt(call):
    try:
        call()
    except Exception as error:
        return type(error), str(error)


def bad_label(folder):
    options = PIPELINE | {"B": 2, "R": 2}
    model = Model(noisy, momentum).compile(strategy(**options, **SPREAD))
    bad = batch(0, **options)
    bad["y"][7 * ROWS] = -1
    error = attempt(lambda: model.run(bad))
    return error, (model.run(batch(1, **options)), model.state())


def mistakes(folder):
    def run(rows=ROWS, seed=0, R=4, **options):
        model = Model().compile(strategy(R=R, rows=rows, **SPREAD | options))
        model.run(samples(R * rows, seed))

    own = {"enable_distributed_replicated_graphs": True}
    return [
        attempt(lambda: run(rows=ROWS + get_rank())),
        attempt(lambda: run(seed=get_rank())),
        attempt(lambda: run(R=1)),
        attempt(lambda: run(global_replication_factor=5, **own)),
        attempt(barrier if get_rank() else run),
        attempt(run),
    ]


def too_large_for_one(folder):
    """Its weights, gradients and moments take 512 MiB."""

    def model(x, y):
        x = x.tile([1, 86])[:, :1024]
        for level in range(32):
            with on(level // 16):
                start = nn.initializer.Constant(1 / 1024)
                x = paddle.tanh(nn.Linear(1024, 1024, start, False)(x))
        return x.mean()

    train(noisy, **PIPELINE)  # Loads LLVM and MPI, and starts their threads.
    used = int(Path("/proc/self/status").read_text().partition("VmData:")[2].split()[0]) << 10
    resource.setrlimit(resource.RLIMIT_DATA, (used + (384 << 20),) * 2)
    return attempt(
        lambda: Model(model, adam).compile(strategy(**PIPELINE, **SPREAD)).run(batch(0, A=3))
    )


def last_rank(fault):
    model = Model(noisy, momentum).compile(strategy(**PIPELINE, R=2, **SPREAD))
    for step in range(3):
        if step == 1 and get_rank() == get_world_size() - 1:
            fault()
        model.run(batch(step, A=6))


def raises(folder):
    last_rank(lambda: 1 / 0)


def raises_at_once(folder):
    assert get_rank() == 0, "too early"
    barrier()


def exits(folder):
    last_rank(sys.exit)


def exits_at_once(folder):
    os._exit(0) if get_rank() else barrier()


def never_starts(folder):
    os.environ["STATICFLOW_MPI_TIMEOUT"] = "1"
    time.sleep(600) if get_rank() else barrier()


def trains_under_fleet(folder):
    """Each rank takes its share of the rows, and starts from other weights than rank 0."""
    fleet, results = paddle.distributed.fleet, {}
    fleet.init(is_collective=True)
    ranks, rank = fleet.worker_num(), fleet.worker_index()
    for switch in "without_graph_optimization", "gradient_merge", "pipeline":
        plan = fleet.DistributedStrategy()
        setattr(plan, switch, True)
        plan.gradient_merge_configs, plan.pipeline_configs = {"k_steps": 2}, {"accumulate_steps": 2}
        with static.program_guard(static.Program(), static.Program()):
            paddle.seed(rank)
            with static.device_guard("gpu:0"):
                hidden = (first := nn.Linear(WIDTH, 1024))(static.data("x", [-1, WIDTH])).tanh()
            with static.device_guard("gpu:1"):
                loss = nn.Linear(1024, 1)(hidden).square().mean()
            fleet.distributed_optimizer(momentum(), plan).minimize(loss * 0.01)
            (executor := static.Executor()).run(static.default_startup_program())
            rows = np.random.RandomState(0).normal(size=(4, 8, WIDTH)).astype("float32")
            losses = [executor.run(feed={"x": x[rank::ranks]}, fetch_list=[loss])[0] for x in rows]
            results[switch] = (
                fleet.util.all_reduce(losses) / ranks,
                np.array(first.weight.get_value()),
            )
    return results


def is_killed(folder):
    last_rank(lambda: os.kill(os.getpid(), signal.SIGKILL))


def freezes_at_the_end(folder):
    barrier()
    os.environ["STATICFLOW_MPI_TIMEOUT"] = "1"
    if get_rank():
        os.kill(os.getpid(), signal.SIGSTOP)


def stalls(folder):
    model = Model(noisy, momentum).compile(strategy(**PIPELINE, R=2, **SPREAD))
    model.run(batch(0, A=6))
    os.environ["STATICFLOW_MPI_TIMEOUT"] = "1"
    if get_rank() == 2:
        time.sleep(600)
    model.run(batch(1, A=6))


def _waiting_for_a_stage(fault):
    """In the second step, rank 0's tape waits for a gradient that never comes."""
    steps = []

    def sleep(x):
        time.sleep(600 * len(steps))
        return x

    def forward(x, y):
        with on(0):
            x = nn.Linear(WIDTH, WIDTH)(x)
        with on(1):
            labels = (
                static.default_main_program().global_block().create_var(shape=[ROWS], dtype="int64")
            )
            return F.cross_entropy(nn.Linear(WIDTH, WIDTH)(x), static.py_func(sleep, y, labels))

    model = Model(forward).compile(strategy(**PIPELINE, **SPREAD))
    steps.append(model.run(batch(0, **PIPELINE)))
    if get_rank() == 0:
        fault()
    model.run(batch(1, **PIPELINE))


def stalls_in_a_step(folder):
    _waiting_for_a_stage(lambda: os.environ.update(STATICFLOW_MPI_TIMEOUT="1"))


def is_interrupted(folder):
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    _waiting_for_a_stage(lambda: signal.alarm(1))


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    results = {name: globals()[name](folder) for name in sys.argv[2:]}
    (folder / f"rank {get_rank()}").write_bytes(pickle.dumps(results))
