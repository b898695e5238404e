"""Uses of `vision` and `Model` that run on Paddle too. Each function takes either package.

`tools/compare/paddle_vision.py` records Paddle's results, and the tests read those.
"""

import functools
import hashlib
import json
import random
from pathlib import Path

import numpy as np

RECORD = Path(__file__).parents[1] / "golden/paddle/vision.npz"
KINDS = ("image", "array", "tensor")
PIXELS = np.random.RandomState(0).randint(0, 256, (10, 13, 3)).astype("uint8")
_CORNERS = [[0, 0], [12, 0], [12, 9], [0, 9]], [[1, 2], [11, 0], [10, 8], [2, 9]]

TRANSFORMS = [
    ("to_tensor", KINDS),
    ("to_tensor", KINDS, "HWC"),
    ("normalize", KINDS[:2], [1, 2, 3], [4, 5, 6], "HWC", True),
    ("normalize", ["tensor"], [0.1, 0.2, 0.3], [0.4, 0.5, 0.6]),
    *[
        ("resize", kinds, size, interpolation)
        for size in (7, (17, 20), (4, 15))
        for interpolation, kinds in [
            *[(x, KINDS) for x in ("nearest", "bilinear", "bicubic")],
            ("lanczos", KINDS[:2]),
            ("area", KINDS[1:]),
            ("box", ["image"]),
        ]
    ],
    ("pad", KINDS, (1, 2)),
    ("pad", KINDS[:2], 1, (9, 8, 7)),
    ("pad", ["tensor"], 1, 0.5),
    ("pad", KINDS, (1, 2, 3, 4), 0, "edge"),
    ("pad", KINDS, 2, 0, "reflect"),
    ("pad", KINDS[:2], 2, 0, "symmetric"),
    ("crop", KINDS, 1, 2, 3, 4),
    ("center_crop", KINDS, (5, 6)),
    ("hflip", KINDS),
    ("vflip", KINDS),
    ("rotate", KINDS, 31),
    ("rotate", KINDS, -50, "bilinear", True),
    ("rotate", KINDS, 20, "bilinear", False, (3, 4), 1),
    ("rotate", KINDS[:2], 20, "bicubic"),
    ("affine", KINDS, 17, (1, -2), 1.2, (11, 5)),
    ("affine", KINDS, -9, (2, 1), 0.8, 7, "bilinear"),
    ("perspective", KINDS, *_CORNERS, "bilinear"),
    ("to_grayscale", KINDS),
    ("to_grayscale", KINDS, 3),
    *[(f"adjust_{x}", KINDS, 1.4) for x in ("brightness", "contrast", "saturation")],
    ("adjust_hue", KINDS, 0.2),
    ("adjust_hue", KINDS, -0.4),
    ("erase", KINDS, 1, 2, 3, 4, 1),
    ("Transpose", KINDS),
    ("RandomHorizontalFlip", KINDS),
    ("RandomVerticalFlip", KINDS),
    ("RandomCrop", KINDS, 6, 1),
    ("RandomCrop", KINDS, (12, 14), None, True),
    ("RandomResizedCrop", KINDS, 6),
    ("RandomResizedCrop", KINDS, 6, (2, 3), (0.5, 0.6)),
    ("RandomRotation", KINDS, 40, "bilinear"),
    ("RandomAffine", KINDS, 20, (0.2, 0.3), (0.9, 1.1), (-5, 5, 0, 9), "bilinear"),
    ("RandomPerspective", KINDS, 0.8, 0.5, "bilinear"),
    ("RandomErasing", KINDS, 0.8, (0.1, 0.3), (0.5, 2), (1, 0, 1)),
    ("ColorJitter", KINDS, 0.4, 0.4, 0.4),
    ("HueTransform", KINDS, 0.4),
]
"""A function or a class, the kinds of picture that Paddle has it for, and its arguments."""


def picture(paddle, kind, pixels=PIXELS):
    if kind == "image":
        from PIL import Image

        return Image.fromarray(pixels)
    return pixels.copy() if kind == "array" else paddle.vision.transforms.to_tensor(pixels)


def transformed(paddle, kind):
    for name, kinds, *arguments in TRANSFORMS:
        if kind in kinds:
            random.seed(1), np.random.seed(1)
            module = paddle.vision.transforms
            thing = getattr(module if name[0].isupper() else module.functional, name)
            if name[0].isupper():
                results = [thing(*arguments)(picture(paddle, kind)) for _ in range(2)]
            else:
                results = [thing(picture(paddle, kind), *arguments)]
            yield f"{name} {kind} {arguments}", np.array([np.array(x) for x in results])


MODELS = {
    "LeNet": {},
    "resnet18": {"num_classes": 5},
    "mobilenet_v1": {"scale": 0.25, "num_classes": 5},
    "mobilenet_v2": {"scale": 0.35, "num_classes": 5},
    "mobilenet_v3_small": {"scale": 0.5, "num_classes": 5},
    "mobilenet_v3_large": {"scale": 0.35, "num_classes": 5},
    "vgg11": {"batch_norm": True, "num_classes": 0, "with_pool": False},
    "resnext50_32x4d": {"num_classes": 5},
}
"""Those whose outputs are compared."""
LAYOUTS = """LeNet vgg11 vgg13 vgg16 vgg19 resnet18 resnet34 resnet50 resnet101 resnet152
    resnext50_32x4d resnext50_64x4d resnext101_32x4d resnext101_64x4d resnext152_32x4d
    resnext152_64x4d wide_resnet50_2 wide_resnet101_2 mobilenet_v1 mobilenet_v2 mobilenet_v3_small
    mobilenet_v3_large"""


def layout(paddle, name):
    """Return a digest of the paths, names and shapes of a model's state, in their order."""
    programs = paddle.static.Program(), paddle.static.Program()
    with paddle.static.program_guard(*programs), paddle.utils.unique_name.guard():
        state = getattr(paddle.vision.models, name)().state_dict()
    text = json.dumps([(path, x.name, list(x.shape)) for path, x in state.items()])
    return np.frombuffer(hashlib.sha256(text.encode()).digest(), "uint8").astype(int)


def seeded(network):
    rng, state = np.random.default_rng(0), {}
    for path, x in network.state_dict().items():
        shape = tuple(x.shape)
        noise = rng.random(shape, "float32") * 2 - 1
        if len(shape) > 1:
            noise *= (4 / (np.prod(shape[1:]) if len(shape) > 2 else shape[0])) ** 0.5
        else:
            noise = noise / 4 + path.endswith(("weight", "_variance"))
        state[path] = noise.astype("float32")
    network.set_state_dict(state)
    return network


def outputs(paddle, name):
    """Return the first outputs for two pictures, and the count of `flops`."""
    network = seeded(getattr(paddle.vision.models, name)(**MODELS[name]))
    shape = [2, 1, 28, 28] if name == "LeNet" else [2, 3, 32, 32]
    x = np.random.RandomState(1).randn(*shape).astype("float32")
    (y,) = paddle.Model(network).predict_batch([x])
    return y.reshape(2, -1)[:, :16], np.array(paddle.flops(network, shape))


def points(paddle, count, seed):
    x = np.random.RandomState(seed).randn(count, 4).astype("float32")

    class Points(paddle.io.Dataset):
        def __len__(self):
            return count

        def __getitem__(self, index):
            return x[index], x[index, :3].argmax(keepdims=True).astype("int64")

    return Points()


def classifier(paddle, rate=0.05, **settings):
    nn, spec = paddle.nn, paddle.static.InputSpec
    network = nn.Sequential(nn.Linear(4, 8, bias_attr=False), nn.BatchNorm1D(8), nn.Linear(8, 3))
    model = paddle.Model(network, spec([None, 4], name="x"), spec([None, 1], "int64", "y"))
    optimizer = paddle.optimizer.Adam(rate, parameters=model.parameters())
    model.prepare(optimizer, nn.CrossEntropyLoss(), paddle.metric.Accuracy((1, 2)), **settings)
    seeded(network)
    return model


def _scheduled(paddle, **options):
    return paddle.optimizer.lr.StepDecay(0.1, 2, 0.5), options


FITS = {
    "scheduled": _scheduled,
    "by epoch": lambda x: _scheduled(x, callbacks=[x.callbacks.LRScheduler(False, True)]),
    "accumulated": lambda x: (0.05, {"accumulate_grad_batches": 2, "eval_freq": 2}),
    "stopped": lambda x: (
        0.05,
        {"callbacks": [x.callbacks.EarlyStopping(patience=2, min_delta=9, verbose=0)]},
    ),
    "reduced": lambda x: (
        0.05,
        {"callbacks": [x.callbacks.ReduceLROnPlateau("acc_top1", 0.5, 1, 0, "auto", 9, 2)]},
    ),
}
"""The learning rate, and arguments of `fit`."""


def fitted(paddle, name):
    """Return the step, size, rate, loss and accuracies after each batch."""
    rate, options = FITS[name](paddle)
    model, rows = classifier(paddle, rate), []

    class Notes(paddle.callbacks.Callback):
        def on_train_batch_end(self, step, logs=None):
            figures = *logs["loss"], logs["acc_top1"], logs["acc_top2"]
            rows.append([step, logs["batch_size"], model._optimizer.get_lr(), *figures])

        on_eval_batch_end = on_train_batch_end

    options["callbacks"] = [Notes(), *options.get("callbacks", [])]
    model.fit(points(paddle, 20, 0), points(paddle, 7, 1), (8, 4), 5, verbose=0, **options)
    # Paddle reports a reduced rate, but goes on training with the first.
    return np.array(rows)[:, : 3 if name == "reduced" else None]


@functools.cache
def recorded():
    with np.load(RECORD) as arrays:
        return dict(arrays)


def agree(ours, theirs):
    """OpenCV computes bytes in fixed point, so those may be off by one."""
    if (ours.shape, ours.dtype.kind) != (theirs.shape, theirs.dtype.kind):
        return False
    if ours.dtype.kind == "i":
        return np.array_equal(ours, theirs)
    limit = 1 if ours.dtype == "uint8" else 1e-4 * max(np.abs(theirs).max(), 1e-3)
    return np.abs(ours.astype(float) - theirs).max() <= limit
