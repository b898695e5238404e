"""Transforms and models, against what Paddle 2.6.2 gave, and data sets from files made here."""

import contextlib
import gzip
import importlib.util
import io
import os
import pickle
import struct
import tarfile
import tempfile
import unittest
from pathlib import Path
from unittest import mock

import numpy as np
from scipy.io import savemat

import staticflow as paddle
from staticflow import static, vision
from staticflow.vision import datasets
from staticflow.vision import transforms as T
from tests.support import vision_cases as cases
from tests.support.dynamic import DynamicTestCase, run_script
from tests.support.vision_cases import PIXELS

has_pillow = importlib.util.find_spec("PIL") is not None
needs_pillow = unittest.skipUnless(has_pillow, "Pillow is not installed")


class VisionTestCase(DynamicTestCase):
    def setUp(self):
        super().setUp()
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)

    def assert_as_recorded(self, name, found):
        with self.subTest(name):
            self.assertTrue(cases.agree(found, cases.recorded()[name]))


class TransformsTest(VisionTestCase):
    def check(self, kind):
        for name, found in cases.transformed(paddle, kind):
            self.assert_as_recorded(name, found)

    @needs_pillow
    def test_images_change_as_in_paddle(self):
        self.check("image")

    def test_arrays_change_as_in_paddle(self):
        self.check("array")

    def test_tensors_change_as_in_paddle(self):
        self.check("tensor")

    def test_grey_pictures_keep_their_axes(self):
        steps = T.Compose(
            [
                *(T.Pad(2, 1), T.RandomRotation(9), T.RandomAffine(9), T.RandomPerspective(1)),
                *(T.ColorJitter(0.1, 0.1, 0.1, 0.1), T.RandomErasing(1, value="random")),
                *(T.RandomErasing(1), T.RandomHorizontalFlip(1), T.RandomResizedCrop((5, 6))),
            ]
        )
        grey = PIXELS[..., 0]
        pictures = [(grey, (5, 6)), (grey[..., None], (5, 6, 1)), (T.to_tensor(grey), (1, 5, 6))]
        pictures += [(cases.picture(paddle, "image", grey), (5, 6))] if has_pillow else []
        for picture, shape in pictures:
            self.assertEqual(np.array(steps(picture)).shape, shape)

    def test_one_number_fills_every_channel(self):
        for kind in cases.KINDS[not has_pillow :]:
            picture = cases.picture(paddle, kind)
            for found in (T.pad(picture, 1, 7), T.affine(picture, 0, (3, 3), 1, 0, fill=7)):
                corner = np.array(found)[:, 0, 0] if kind == "tensor" else np.array(found)[0, 0]
                self.assertEqual(corner.tolist(), [7, 7, 7])

    def test_a_centre_that_is_larger_than_the_picture_is_padded(self):
        expected = np.pad(PIXELS[:, 2:11], [(2, 2), (0, 0), (0, 0)])
        np.testing.assert_array_equal(T.center_crop(PIXELS, (14, 9)), expected)

    def test_keys_share_a_draw_and_the_rest_passes(self):
        class Shift(T.BaseTransform):
            def _get_params(self, inputs):
                return len(inputs)

            def _apply_image(self, image):
                return image + self.params

            _apply_mask = _apply_image

        self.assertEqual(Shift(("image", "mask"))((1, 2, "label")), (4, 5, "label"))
        self.assertRaisesRegex(NotImplementedError, "_apply_boxes", Shift, ["boxes"])

    def test_gradients_pass_through_tensors(self):
        x = self.leaf(3, 4, 4)
        T.normalize(T.hflip(x), [0, 0, 0], [1, 2, 4])[..., 0].sum().backward()
        self.assert_close(x.grad[:, 0], np.outer([1, 0.5, 0.25], [0, 0, 0, 1]))

    def test_samples_have_values_in_static_mode(self):
        with static.program_guard(program := static.Program()):
            found = T.Compose([T.ToTensor(), T.RandomVerticalFlip(1), T.Normalize(0.5, 0.5)])(
                PIXELS
            )
            self.assertEqual(program.global_block().ops, [])
            fed = static.data("x", [3, 4, 4])
            self.assertEqual(T.resize(fed, 8).shape, (3, 8, 8))
            self.assertRaisesRegex(NotImplementedError, "draw", T.RandomHorizontalFlip(), fed)
        self.assert_close(found, PIXELS[::-1].transpose(2, 0, 1) / 127.5 - 1)

    def test_mistakes_name_the_users_line(self):
        for kind, cause, call in [
            (TypeError, "list", lambda: T.hflip([[1]])),
            (ValueError, "box", lambda: T.resize(PIXELS, 3, "box")),
            (ValueError, "pad_if_needed", lambda: T.RandomCrop(11)(PIXELS)),
            (ValueError, "0.5", lambda: T.ColorJitter(hue=0.6)),
            (ValueError, "padding", lambda: T.pad(PIXELS, (1, 2, 3))),
        ]:
            self.assertRaisesRegex(kind, rf"test_vision.py:\d+.*{cause}", call)

    def test_arrays_need_no_pillow(self):
        script = """
            import sys
            sys.modules["PIL"] = None
            print(paddle.vision.transforms.Resize(2)(np.ones((4, 6), "uint8")).shape)
            try:
                paddle.vision.image_load("a.png")
            except ModuleNotFoundError as error:
                print(error)
        """
        self.assertRegex(run_script(script), r"\(2, 3\)\n.*pip install \"pillow")


class ModelsTest(VisionTestCase):
    def test_state_has_paddles_names_and_shapes(self):
        for name in cases.LAYOUTS.split():
            if "101" not in name and "152" not in name:
                self.assert_as_recorded(f"layout {name}", cases.layout(paddle, name))

    @mock.patch.dict(os.environ, STATICFLOW_BACKEND="reference")
    def test_outputs_and_flops_are_paddles(self):
        for name in [x for x in cases.MODELS if x != "resnext50_32x4d"]:
            with contextlib.redirect_stdout(io.StringIO()):
                outputs, flops = cases.outputs(paddle, name)
            self.assert_as_recorded(f"outputs {name}", outputs)
            self.assert_as_recorded(f"flops {name}", flops)

    def test_pretrained_weights_come_from_paddles_cache(self):
        saved = vision.mobilenet_v1(scale=0.25, num_classes=2)
        with mock.patch.object(paddle.utils.download, "WEIGHTS_HOME", str(self.folder)):
            self.assertRaisesRegex(FileNotFoundError, "resnet18.pdparams", vision.resnet18, True)
            paddle.save(saved.state_dict(), self.folder / "mobilenetv1_0.25.pdparams")
            loaded = vision.mobilenet_v1(True, 0.25, num_classes=2)
        self.assert_close(loaded.fc.weight, saved.fc.weight, 0)


def idx(array):
    return struct.pack(f">{array.ndim + 1}I", 0x800 + array.ndim, *array.shape) + array.tobytes()


def write_tar(path, files):
    with tarfile.open(path, "w:gz") as archive:
        for name, data in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return path


def python2_batch(planes, label):
    """The published archives hold pickles of Python 2, whose strings are bytes."""
    return (
        b"\x80\x02}(U\x04datacnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\x00\x85U\x01b"
        b"\x87R(K\x01K\x01M\x00\x0c\x86cnumpy\ndtype\nU\x02u1K\x00K\x01\x87R(K\x03U\x01|NNN"
        b"J\xff\xff\xff\xffJ\xff\xff\xff\xffK\x00tb\x89T\x00\x0c\x00\x00%btbU\x06labels]K%cau."
    ) % (planes.tobytes(), label)


def encoded(pixels, format="PNG"):
    cases.picture(paddle, "image", pixels).save(stream := io.BytesIO(), format)
    return stream.getvalue()


class DatasetsTest(VisionTestCase):
    def setUp(self):
        super().setUp()
        patch = mock.patch.object(paddle.dataset.common, "DATA_HOME", str(self.folder))
        patch.start()
        self.addCleanup(patch.stop)

    def write(self, name, data):
        (path := self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
        return path

    def test_mnist_comes_from_the_cache_or_from_paths(self):
        pixels, digits = self.rng.integers(0, 256, (3, 28, 28), "uint8"), np.uint8([4, 0, 9])
        with self.assertRaisesRegex(FileNotFoundError, "fashion-mnist.train-images.*image_path"):
            datasets.FashionMNIST()
        images = self.write("mnist/t10k-images-idx3-ubyte.gz", gzip.compress(idx(pixels)))
        labels = self.write("mnist/t10k-labels-idx1-ubyte.gz", idx(digits))
        image, label = datasets.MNIST(mode="test", backend="cv2")[2]
        self.assertEqual((image.dtype, label.dtype, label.tolist()), ("float32", "int64", [9]))
        np.testing.assert_array_equal(image, pixels[2])
        if has_pillow:
            data = datasets.MNIST(images, labels, transform=T.ToTensor())
            batch, found = next(iter(paddle.io.DataLoader(data, batch_size=3)))
            self.assert_close(batch, pixels[:, None] / 255)
            self.assertEqual(found.tolist(), [[4], [0], [9]])
        for data in (idx(pixels)[:-1], gzip.compress(idx(pixels))[:99], idx(digits), b""):
            with self.assertRaisesRegex(ValueError, "broken.* does not hold"):
                datasets.MNIST(self.write("broken", data), labels)

    def test_cifar_reads_batches_in_order_and_runs_nothing(self):
        planes = self.rng.integers(0, 256, (2, 3, 32, 32), "uint8")
        files = {f"c/data_batch_{i + 1}": python2_batch(planes[i], 7 + i) for i in (1, 0)}
        files["c/test"] = pickle.dumps({b"data": planes.reshape(2, -1), b"fine_labels": [99, 3]})
        files["c/test_batch"] = pickle.dumps({"data": os.getcwd})
        path = write_tar(self.folder / "a.tar.gz", files)
        ten = datasets.Cifar10(path, backend="cv2")
        self.assertEqual([label.tolist() for _, label in ten], [7, 8])
        np.testing.assert_array_equal(ten[1][0], planes[1].transpose(1, 2, 0))
        self.assertRaisesRegex(ValueError, "more than arrays", datasets.Cifar10, path, "test")
        self.assertRaisesRegex(ValueError, "'train'", datasets.Cifar100, path)
        hundred = datasets.Cifar100(write_tar(path, {"c/test": files["c/test"]}), "test")
        self.assertEqual(hundred.labels.tolist(), [99, 3])

    @needs_pillow
    def test_flowers_follow_their_split(self):
        files = {f"jpg/image_0000{i}.jpg": encoded(PIXELS[:i], "JPEG") for i in (1, 2, 3)}
        write_tar(self.write("flowers/102flowers.tgz", b""), files)
        savemat(self.folder / "flowers/imagelabels.mat", {"labels": [[5, 6, 102]]})
        savemat(self.folder / "flowers/setid.mat", {"tstid": [[3, 1]], "valid": [[2]]})
        found = [(x.height, y.tolist()) for x, y in datasets.Flowers()]
        self.assertEqual(found, [(3, [102]), (1, [5])])
        self.assertRaisesRegex(ValueError, "trnid", datasets.Flowers, mode="test")

    @needs_pillow
    def test_folders_give_pictures_and_classes_in_order(self):
        self.assertRaisesRegex(RuntimeError, "no samples", datasets.ImageFolder, self.folder)
        for height, name in enumerate(["cat/a.PNG", "cat/deep/a.png", "dog/a.png", "dog/b.x"], 1):
            self.write(name, encoded(PIXELS[:height]))
        data = datasets.DatasetFolder(self.folder, transform=lambda x: x.height)
        self.assertEqual((data.classes, list(data)), (["cat", "dog"], [(1, 0), (2, 0), (3, 1)]))
        ((image,),) = datasets.ImageFolder(self.folder, is_valid_file=lambda x: x.endswith("x"))
        np.testing.assert_array_equal(image, PIXELS[:4])

    @needs_pillow
    def test_the_backend_decides_what_is_loaded(self):
        path = self.write("a.png", encoded(PIXELS))
        with vision.image_load(path) as image:
            np.testing.assert_array_equal(image, PIXELS)
        self.addCleanup(vision.set_image_backend, vision.get_image_backend())
        vision.set_image_backend("cv2")
        np.testing.assert_array_equal(vision.image_load(path), PIXELS[..., ::-1])
        np.testing.assert_array_equal(datasets.ImageFolder(self.folder)[0][0], PIXELS)
        self.assertEqual(vision.image_load(path, "tensor").shape, [3, 10, 13])
        self.assertRaisesRegex(ValueError, "pil, cv2", vision.set_image_backend, "jpeg")
