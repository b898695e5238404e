"""Import staticflow, Paddle, PyTorch and ONNX into one process, and compute with each.

    python tools/release/beside_peers.py

All four must be installed. They carry protobuf messages, thread pools and compilers of their own,
which may clash, so one process takes staticflow first and another takes it last.
"""

import importlib
import subprocess
import sys
import tempfile

import numpy as np

PEERS = ["paddle", "torch", "onnx"]
X = np.linspace(-1, 1, 12, dtype="float32").reshape(3, 4)


def through_a_file(paddle):
    """Return tanh(X·Xᵀ) from a model that this implementation of Paddle's API saves and loads."""
    paddle.enable_static()
    static = paddle.static
    executor = static.Executor(paddle.CPUPlace())
    with static.program_guard(static.Program()), tempfile.TemporaryDirectory() as folder:
        x = static.data("x", X.shape)
        y = paddle.tanh(paddle.matmul(x, x, transpose_y=True))
        static.save_inference_model(f"{folder}/model", [x], [y], executor)
        program, _, outputs = static.load_inference_model(f"{folder}/model", executor)
    return executor.run(program, {"x": X}, outputs)[0]


def with_torch(torch):
    x = torch.from_numpy(X)
    return (x @ x.T).tanh().numpy()


def with_onnx(onnx):
    graph = "g (float[3, 4] x) => (float[3, 3] y) { p = Gemm <transB = 1> (x, x) y = Tanh(p) }"
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]> {graph}')
    evaluator = importlib.import_module("onnx.reference").ReferenceEvaluator(model)
    return evaluator.run(None, {"x": X})[0]


def compute(order: list[str]) -> None:
    """Each runs as soon as it is imported, and again once all are."""
    ways = {"torch": with_torch, "onnx": with_onnx}
    for name in order * 2:
        module = importlib.import_module(name)
        if module.__name__ != name:
            sys.exit(f"{name} is hidden by {module.__name__}")
        result = ways.get(name, through_a_file)(module)
        np.testing.assert_allclose(result, np.tanh(X @ X.T), atol=1e-5, err_msg=name)
    print(", ".join(f"{name} {sys.modules[name].__version__}" for name in order), "agree")


if __name__ == "__main__":
    if sys.argv[1:]:
        compute(sys.argv[1:])
    else:
        for order in (["staticflow", *PEERS], [*PEERS, "staticflow"]):
            subprocess.run([sys.executable, __file__, *order], check=True)
