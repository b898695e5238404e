"""The commands' arguments and their help."""

from __future__ import annotations

import argparse
import json
from typing import Any, NoReturn

from staticflow._engine.graph import UNKNOWN
from staticflow._version import VERSION

_MODEL = "an ONNX file, a saved Paddle model (its prefix, its folder, or its .pdmodel or .json)"
_FUNCTION = "script.py:function, which builds a Program and returns what to fetch"


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {message}; see '{self.prog} --help'\n")


def make_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="staticflow", description="A static-program dataflow engine with Paddle's API."
    )
    parser.add_argument("--version", action="version", version=f"staticflow {VERSION}")
    commands = parser.add_subparsers(dest="command", required=True)

    def command(name: str, summary: str, details: str, **settings: Any) -> _Parser:
        description = f"{summary[0].upper()}{summary[1:]}. {details}"
        return commands.add_parser(name, help=summary, description=description, **settings)

    run = command(
        "run",
        "run a Python program, with `paddle` resolving to staticflow",
        "It runs as under `python`, and ARGS reach it untouched.",
        usage="staticflow run SCRIPT [ARGS ...]\n       staticflow run -m MODULE [ARGS ...]",
    )
    program = run.add_mutually_exclusive_group(required=True)
    program.add_argument(
        "script", nargs="?", metavar="SCRIPT", help="a file, folder or zip archive"
    )
    program.add_argument("-m", metavar="MODULE", help="a module, such as pytest")

    demo = command(
        "demo",
        "train a small CNN on handwritten digits, as 2 stages x 2 replicas",
        "It is compared with the same training on CPUPlace, and saved as a plan.",
    )
    demo.add_argument("-o", "--output", help="the plan to write; by default, in a temporary folder")

    compile = command(
        "compile",
        "compile a model and its weights to a .sfplan file",
        "Flags override the strategy file.",
    )
    compile.add_argument("-o", "--output", required=True, metavar="OUT.sfplan")
    verify = command(
        "verify",
        "run a strategy beside the serial reference, and name the first op that differs",
        "The exit status is 1 if one does. It also compares the micro-batches with one big batch.",
    )
    verify.add_argument(
        "--tolerance", type=float, metavar="X", help="relative; by default, 1e-4 for float32"
    )
    profile = command(
        "profile",
        "show where the time and the memory of an update go",
        "It writes a self-contained page, and a trace for Perfetto.",
    )
    profile.add_argument("-o", "--output", default="profile.html", metavar="OUT.html")
    profile.add_argument("--trace", metavar="OUT.json", help="by default, beside the page")
    profile.add_argument("--runs", type=_count, default=3, metavar="N", help="to time (3)")
    tune = command(
        "tune",
        "find the fastest way to spread a batch over IPUs, and write it as a strategy file",
        "It ranks stages x replicas x micro-batch x schedule x recomputation in the simulator, "
        "and measures the best few. The strategy that you give supplies all other options.",
    )
    tune.add_argument("-o", "--output", default="tuned.toml", metavar="OUT.toml", help="or .json")
    for flag, default, help in [
        ("--batch-size", None, "rows of an update, or of a run of inference (the strategy's)"),
        ("--max-ipus", None, "of all replicas together (the cores, or the strategy's if more)"),
        ("--simulate", 100, "the most layouts to rank (100)"),
        ("--measure", 5, "how many of the best to time, beside the strategy's own (5)"),
        ("--runs", 5, "turns of each, of which the fastest counts (5)"),
    ]:
        tune.add_argument(flag, type=_count, default=default, metavar="N", help=help)
    tune.add_argument(
        "--keep",
        action="append",
        default=[],
        choices=["stages", "replicas", "micro-batch", "schedule", "recomputation"],
        help="leave this as the strategy has it",
    )
    studies = verify, profile, tune
    for builder in (compile, *studies):
        sources = "a .sfplan file, " * (builder is profile) + f"{_MODEL}, or {_FUNCTION}"
        builder.add_argument("source", metavar="SOURCE", help=sources)
        builder.add_argument(
            "--checkpoint", metavar="PATH", help="weights and optimizer state, as for static.load"
        )
        builder.add_argument("--seed", type=int, default=0, help="for weights and dropout (0)")
        _add_strategy_flags(builder)
    for study in studies:
        study.add_argument(
            "--feed", metavar="IN.npz", help="an array for each input; by default, random ones"
        )

    inspect = command(
        "inspect",
        "describe a plan or a saved model",
        "It lists the inputs, outputs, ops and host calls, the stages' costs and the schedule.",
    )
    predict = command(
        "predict",
        "run a plan or a saved model on the arrays of a .npz file",
        "It takes any number of rows, unless that could change the answer.",
    )
    for reader in (inspect, predict):
        reader.add_argument("file", metavar="FILE", help=f"a .sfplan file, or {_MODEL}")
    predict.add_argument("--feed", required=True, metavar="IN.npz", help="an array for each input")
    predict.add_argument("-o", "--output", required=True, metavar="OUT.npz")
    merge = command(
        "merge",
        "join the parts of a checkpoint that `distributed.save_checkpoint` wrote",
        "It holds one tensor at a time.",
    )
    merge.add_argument("folder", metavar="FOLDER", help="the checkpoint")
    merge.add_argument(
        "-o",
        "--output",
        required=True,
        metavar="OUT",
        help="a .safetensors file, or else the prefix of a .pdparams and a .pdopt",
    )
    for binder in (compile, inspect, *studies):
        binder.add_argument(
            "--shape",
            action="append",
            default=[],
            type=_named_shape,
            metavar="INPUT=SIZES",
            help="an input's sizes for one micro-batch, as in image=1,3,640,640, with -1 if open",
        )
    for reporter in (compile, inspect, merge, predict, *studies):
        reporter.add_argument("--json", action="store_true", help="print JSON in place of text")
    return parser


def _add_strategy_flags(parser: argparse.ArgumentParser) -> None:
    """Each flag's destination is the IpuStrategy option that it sets."""
    add = parser.add_argument_group("strategy").add_argument
    add("--strategy", metavar="FILE", help="IpuStrategy options by name, as JSON or TOML")
    for flag, option, help in [
        ("--num-ipus", "num_ipus", "IPUs of all replicas together"),
        ("--replicas", "replicated_graph_count", "copies of the model that work side by side"),
        ("--micro-batch-size", "micro_batch_size", "the size of each dynamic first axis"),
        ("--accumulation", "accumulation_factor", "micro-batches of a replica in one update"),
        ("--batches-per-step", "batches_per_step", "updates, or batches of inference, in one run"),
    ]:
        add(flag, dest=option, type=int, metavar="N", help=help)
    for flag, option, value, help in [
        ("--pipeline", "enable_pipelining", True, "overlap the stages of the shard annotations"),
        ("--auto-shard", "need_avg_shard", True, "split the ops evenly, whatever the annotations"),
        ("--inference", "is_training", False, "leave out the gradients and the update"),
    ]:
        add(flag, dest=option, action="store_const", const=value, help=help)
    add(
        "--set",
        action="append",
        default=[],
        type=_named_value,
        metavar="OPTION=VALUE",
        help="any other option, as in auto_recomputation=3",
    )


def _count(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a count of at least 1")
    return int(text)


def _named_shape(text: str) -> tuple[str, tuple[int, ...]]:
    name, _, listed = text.rpartition("=")
    sizes = listed.strip("[]()").replace("x", " ").replace(",", " ").split()
    if not name or not all(size.isdecimal() or size == "-1" for size in sizes):
        raise argparse.ArgumentTypeError(f"{text!r} is not like image=1,3,640,640")
    return name, tuple(UNKNOWN if size == "-1" else int(size) for size in sizes)


def _named_value(text: str) -> tuple[str, object]:
    name, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"{text!r} is not like auto_recomputation=3")
    try:
        return name, json.loads({"True": "true", "False": "false"}.get(value, value))
    except ValueError:
        return name, value
