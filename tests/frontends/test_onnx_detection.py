"""NonMaxSuppression and RoiAlign, against ONNX's own evaluator."""

import itertools

import numpy as np

import staticflow
from tests.frontends.test_onnx_choices import ChoiceCase
from tests.support.onnx_models import model_of


class DetectionTest(ChoiceCase):
    def suppression(self, centred=0):
        text = f"""net (float[B, M, 4] boxes, float[B, C, M] scores, int64[1] most, float[1] iou,
                float[1] floor) => (int64[K, 3] y) {{
            y = NonMaxSuppression<center_point_box = {centred}>(boxes, scores, most, iou, floor)
        }}"""
        return model_of(text)

    def candidates(self, count, most=9, iou=0.25, floor=0.0):
        boxes = self.rng.uniform(1, 5, (2, count, 4)).astype("float32")
        limits = {"most": np.array([most]), "iou": np.float32([iou]), "floor": np.float32([floor])}
        return {"boxes": boxes, "scores": self.random(2, 3, count), **limits}

    def test_boxes_by_any_two_corners_or_by_their_centres(self):
        for centred in 0, 1:
            program = self.load(model := self.suppression(centred))
            for limits in {}, {"most": 2}, {"iou": 0.6, "floor": -9}:
                self.check(model, program, **self.candidates(14, **limits))
        self.check(model, program, **self.candidates(150, most=99, floor=-9))
        (none,) = self.run_program(program, self.candidates(14, floor=99))
        self.assertEqual(none.shape, (0, 3))

    def test_other_numbers_of_boxes_compile_nothing(self):
        program = self.load(self.suppression())
        self.run_program(program, self.candidates(14))
        before = staticflow.compilation_count()
        for count in 15, 22, 31:
            self.run_program(program, self.candidates(count))
        self.assertEqual(staticflow.compilation_count(), before)

    def test_regions_inside_and_across_the_border(self):
        regions = np.float32([[1, 1, 9, 7], [-4, -3, 5, 4], [6, 5, 6.5, 5.2], [3, 2, 19, 14]])
        feed = {"x": self.random(2, 3, 6, 7), "regions": regions, "images": np.array([1, 0, 1, 1])}
        alignments = "half_pixel", "output_half_pixel"
        for mode, alignment, samples in itertools.product(("avg", "max"), alignments, (0, 2)):
            text = f"""net (float[2, 3, H, W] x, float[R, 4] regions, int64[R] images)
                    => (float[] y) {{
                y = RoiAlign<mode = "{mode}", coordinate_transformation_mode = "{alignment}",
                    sampling_ratio = {samples}, output_height = 2, output_width = 3,
                    spatial_scale = 0.5>(x, regions, images)
            }}"""
            with self.subTest(mode=mode, alignment=alignment, samples=samples):
                program = self.load(model := model_of(text))
                self.check(model, program, **feed)
        with self.assertRaisesRegex(IndexError, "none of the 2 images"):
            self.run_program(program, feed | {"images": np.array([0, 0, 2, 0])})

    def test_the_classical_domain_is_refused_by_name(self):
        model = model_of("net (float[2] x) => (float[2] y) { y = ai.onnx.ml.Binarizer(x) }")
        with self.assertRaisesRegex(NotImplementedError, "ai.onnx.ml.Binarizer"):
            self.load(model)
