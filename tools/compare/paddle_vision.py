"""Compare `vision`'s transforms and models, and `Model.fit`, with Paddle.

Run `python tools/compare/paddle_vision.py PYTHON`. PYTHON is an interpreter that has paddlepaddle
2.6.2 and opencv-python-headless. Paddle's results also replace the record that the tests read.
Without PYTHON, the comparison is with that record.
"""

import contextlib
import io
import subprocess
import sys
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))
from tests.support import vision_cases as cases


def results(paddle):
    found = {}
    paddle.disable_static()
    with contextlib.redirect_stdout(io.StringIO()):
        for kind in cases.KINDS:
            found.update(cases.transformed(paddle, kind))
        for name in cases.MODELS:
            found[f"outputs {name}"], found[f"flops {name}"] = cases.outputs(paddle, name)
        found |= {f"fit {name}": cases.fitted(paddle, name) for name in cases.FITS}
    paddle.enable_static()
    return found | {f"layout {x}": cases.layout(paddle, x) for x in cases.LAYOUTS.split()}


def compare():
    import staticflow

    ours, theirs = results(staticflow), cases.recorded()
    wrong = [name for name in theirs if not cases.agree(ours[name], theirs[name])]
    for name in wrong:
        a, b = ours[name], theirs[name]
        gap = np.abs(a.astype(float) - b).max() if a.shape == b.shape else "their shapes"
        print(f"{name}: {a.dtype}{list(a.shape)} and {b.dtype}{list(b.shape)} differ by {gap}")
    print(f"{len(theirs) - len(wrong)} of {len(theirs)} results agree")
    return bool(wrong)


if __name__ == "__main__":
    if sys.argv[1:] == ["--record"]:
        import paddle

        np.savez_compressed(cases.RECORD, **results(paddle))
    else:
        for python in sys.argv[1:2]:
            subprocess.run([python, __file__, "--record"], check=True)
        sys.exit(compare())
