"""Exchange whole models and a checkpoint with real Paddle, which saves them as its users do.

    python tools/compare/paddle_models.py --python PYTHON [--record]

PYTHON is an interpreter that has Paddle 2.6.2 or Paddle 3. The expected outputs are those of its
eager mode, at two sizes of input. staticflow runs the models and saves them again, for Paddle 2.6.2
to run. With --record, the small models and the checkpoint replace those in tests/golden/paddle.
"""

from __future__ import annotations

import argparse
import shutil
import subprocess
import sys
import tempfile
import traceback
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parents[2]
VISION = "resnet18 resnext50_32x4d mobilenet_v2 mobilenet_v3_small shufflenet_v2_x0_25 densenet121"


def small_models() -> dict[str, tuple]:
    """Return, by name, a function of an input and layers, the layers, and two input shapes."""
    import paddle
    import paddle.nn.functional as F
    from paddle import nn

    def attention(x, words, encoder):
        ids, length = (x.abs() * 3).astype("int64") % 11, paddle.shape(x)[1]
        return encoder(words(ids), paddle.triu(paddle.full([length, length], -1e9), 1))

    def resizing(x, down, up):
        y = down(x)
        stretched = F.interpolate(y, size=paddle.shape(x)[2:], mode="bilinear")
        padded = F.pad(x, [1, 1, 2, 0], mode="reflect")
        return stretched + up(F.interpolate(y, scale_factor=2)), F.adaptive_max_pool2d(padded, 2)

    def slicing(x):
        y = x * paddle.to_tensor([1.0, 2.0, 3.0, 4.0])
        if paddle.in_dynamic_mode():
            y[:, 0] = 0
        else:
            y = paddle.static.setitem(y, (slice(None), 0), 0)
        first, rest = paddle.split(y, [1, 3], -1)
        rows = paddle.concat([rest, first], -1).reshape([paddle.shape(x)[0], -1])
        return rows, y[:, -1, ::2], y[:, ::-1, None, 1:], y.argmax(-1), *paddle.topk(x, 2)

    def control_flow(x, layer):
        turns, x = paddle.static.nn.while_loop(
            lambda turn, _: turn < paddle.shape(x)[0].astype("int32"),
            lambda turn, y: [turn + 1, paddle.tanh(layer(y))],
            [paddle.zeros([], "int32"), x],
        )
        return paddle.static.nn.cond(turns > 2, lambda: layer(x), lambda: x - 1)

    def multiclass_nms(boxes, scores, *settings):
        """Paddle has no public function for it."""
        if paddle.in_dynamic_mode() or paddle.framework.in_pir_mode():
            return paddle._C_ops.multiclass_nms3(boxes, scores, None, *settings)
        names = "score_threshold nms_top_k keep_top_k nms_threshold normalized nms_eta"
        helper = paddle.base.layer_helper.LayerHelper("multiclass_nms3")
        results = [*map(helper.create_variable_for_type_inference, ["float32", "int32", "int32"])]
        helper.append_op(
            type="multiclass_nms3",
            inputs={"BBoxes": boxes, "Scores": scores},
            outputs=dict(zip(["Out", "Index", "NmsRoisNum"], results, strict=True)),
            attrs=dict(zip([*names.split(), "background_label"], settings, strict=True)),
        )
        return results

    def detector(x, head):
        ops, cells = paddle.vision.ops, head(x)
        priors, variances = (y.reshape([-1, 4]) for y in ops.prior_box(cells, x, [4.0], clip=True))
        offsets, logits = paddle.split(cells.flatten(2), [4, 3], 1)
        boxes = ops.box_coder(priors, variances, offsets.transpose([0, 2, 1]), "decode_center_size")
        scores = F.softmax(logits, 1)
        rows, _, counts = multiclass_nms(boxes, scores, 0.3, 8, 5, 0.4, True, 1.0, 0)
        pooled = ops.roi_align(x, rows[:, 2:], counts, 2, 6.0)
        return *multiclass_nms(boxes * 8, scores, 0.25, -1, -1, 0.7, False, 0.9, -1), rows, pooled

    def in_turn(x, *layers):
        for layer in layers:
            x = layer(x)
        return x

    convolutions = [nn.Conv2D(3, 4, 3, padding=1), nn.BatchNorm2D(4), nn.ReLU(), nn.MaxPool2D(2)]
    convolutions += [nn.Conv2D(4, 4, 3, 2, 1, groups=4), nn.Hardswish(), nn.AvgPool2D(2, 1, 1)]
    head = [nn.AdaptiveAvgPool2D(1), nn.Flatten(), nn.Linear(4, 3)]
    norms = [nn.GroupNorm(2, 4), nn.PReLU(4), nn.InstanceNorm2D(4), nn.Conv2DTranspose(4, 4, 1)]
    encoder = nn.TransformerEncoderLayer(8, 2, 12, activation="gelu")
    dense = [nn.Linear(4, 6), nn.ReLU(), nn.Dropout(), nn.Linear(6, 3), nn.Softmax()]
    rows, images, sequences = (
        [(2, 4), (3, 4)],
        [(2, 3, 8, 6), (1, 3, 6, 10)],
        [(2, 5, 4), (3, 2, 4)],
    )
    return {
        "mlp": (in_turn, dense, rows),
        "cnn": (in_turn, convolutions + head, images),
        "attention": (attention, [nn.Embedding(11, 8), encoder], [(2, 5), (1, 7)]),
        "resizing": (resizing, [nn.Conv2D(3, 4, 3, 2, 1), nn.Sequential(*norms)], images),
        "slicing": (slicing, [], sequences),
        "lstm": (lambda x, rnn: rnn(x)[0], [nn.LSTM(4, 3, direction="bidirect")], sequences),
        "cell": (lambda x, rnn: rnn(x)[0], [nn.RNN(nn.SimpleRNNCell(4, 3))], sequences),
        "control_flow": (control_flow, [nn.Linear(4, 4)], rows),
        "detector": (detector, [nn.Conv2D(3, 7, 3, 2, 1)], images),
    }


def large_models() -> dict[str, tuple]:
    from paddle import nn, vision

    images, sequences = [(2, 3, 64, 64), (1, 3, 64, 64)], [(2, 5, 16), (3, 9, 16)]
    return {
        **{x: (lambda x, f: f(x), [getattr(vision.models, x)()], images) for x in VISION.split()},
        "transformer": (lambda x, f: f(x, x), [nn.Transformer(16, 2, 2, 2, 32)], sequences),
        "gru": (lambda x, f: f(x), [nn.GRU(16, 8, 2)], sequences),
    }


def save_models(folder: Path, models: dict[str, tuple]) -> None:
    import paddle

    class Model(paddle.nn.Layer):
        def __init__(self, function, layers):
            super().__init__()
            self.function, self.parts = function, paddle.nn.LayerList(layers)

        def forward(self, x):
            return self.function(x, *self.parts)

    random = np.random.default_rng(0)
    for name, (function, layers, shapes) in models.items():
        model = Model(function, layers)
        inputs = [random.standard_normal(shape).astype("float32") for shape in shapes]
        for _ in range(30):  # Lets the statistics of batch norm settle.
            model(paddle.to_tensor(inputs[0]))
        model.eval()
        arrays = {}
        for i, x in enumerate(inputs):
            outputs = paddle.utils.flatten(model(paddle.to_tensor(x)))
            arrays |= {f"x{i}": x} | {f"y{i}_{j}": y.numpy() for j, y in enumerate(outputs)}
        np.savez(folder / f"{name}.npz", **arrays)
        sizes = [a if a == b else None for a, b in zip(*shapes, strict=True)]
        spec = [paddle.static.InputSpec(sizes, "float32", "x")]
        paddle.jit.save(paddle.jit.to_static(model, spec, full_graph=True), str(folder / name))
        (folder / f"{name}.pdiparams.info").unlink(missing_ok=True)
        if name == "cnn":
            paddle.save(model.state_dict(), str(folder / "layer.pdparams"))


def check_all(folder: Path, reader: str) -> None:
    from tests.support.paddle_files import check_checkpoint, check_model

    check_checkpoint(folder)
    print(f"{reader} goes on from the checkpoint", flush=True)
    for expected in sorted(folder.glob("*.npz")):
        check_model(expected.with_suffix(""), expected)
        print(f"{reader} agrees on {expected.stem}", flush=True)


def take_paddles_turn(task: str, folder: Path) -> None:
    import paddle

    if task != "check":
        traceback.extract_stack = lambda *_, **__: []  # Or ops would hold paths of this machine.
        paddle.seed(0)
        save_models(folder, small_models() | ({} if task == "record" else large_models()))
    paddle.enable_static()
    sys.modules["staticflow"] = paddle
    from tests.support.paddle_files import save_checkpoint

    if task == "check":
        check_all(folder, "Paddle")
    else:
        save_checkpoint(folder)


def ask_paddle(python: str, task: str, folder: Path) -> None:
    command = [python, "-I", __file__, "--python=", "--as-paddle", task, str(folder)]
    finished = subprocess.run(command, stderr=subprocess.PIPE, text=True)
    if finished.returncode:
        sys.exit(f"{python} could not {task} the models:\n{finished.stderr}")


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--python", required=True, help="an interpreter that has Paddle")
    parser.add_argument("--record", action="store_true", help="replace the golden files")
    parser.add_argument("--as-paddle", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    sys.path.insert(0, str(ROOT))
    if arguments.as_paddle:
        take_paddles_turn(arguments.as_paddle[0], Path(arguments.as_paddle[1]))
        return 0

    from tests.support.paddle_files import GOLDEN, save_again, save_checkpoint

    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        ask_paddle(arguments.python, "record" if arguments.record else "save", work)
        version = "3" if any(work.glob("*.json")) else "2"
        if arguments.record:
            shutil.rmtree(GOLDEN / version, ignore_errors=True)
            shutil.copytree(work, GOLDEN / version)
            return 0
        check_all(work, "staticflow")
        if version == "2":
            save_checkpoint(work)
            for path in work.glob("*.npz"):
                save_again(path.with_suffix(""), path.with_suffix(""))
            ask_paddle(arguments.python, "check", work)
    return 0


if __name__ == "__main__":
    sys.exit(main())
