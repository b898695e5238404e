"""Random indices and einsum equations, against NumPy."""

import numpy as np

import staticflow as paddle
from staticflow import static
from tests.support.building import ProgramTestCase


def random_slice(random, size):
    step = random.choice([None, 1, 2, -1, -3])
    backwards = step is not None and step < 0
    # Going backwards, Paddle reads an end of -1, or one before the first element, in its own way.
    ends = (
        [n for n in range(-size, size + 2) if n != -1] if backwards else range(-size - 2, size + 2)
    )
    return slice(
        random.choice([None, *range(-size - 2, size + 2)]), random.choice([None, *ends]), step
    )


def random_index(random, shape):
    """Either integers or arrays, because Paddle and NumPy order the axes of a mix differently."""
    with_arrays, index = random.random() < 0.5, []
    for size in shape[: random.integers(len(shape) + 1)]:
        if random.random() < 0.2:
            index.append(None)
        if random.random() < 0.5:
            index.append(random_slice(random, size))
        elif with_arrays:
            index.append(
                random.integers(-size, size, [(2,), (1,), (3, 1), (3, 2)][random.integers(4)])
            )
        else:
            index.append(int(random.integers(-size, size)))
    return (*index, ...) if random.random() < 0.3 else tuple(index)


class RandomIndexTest(ProgramTestCase):
    backend = "native"

    def check(self, ours, numpys, count):
        random = np.random.default_rng(0)
        array = random.integers(99, size=(4, 3, 5, 2))
        x = static.data("x", [-1, 3, 5, 2], "int64")
        indices = [random_index(random, array.shape) for _ in range(count)]
        fetched = self.fetch(*[ours(x, index, array) for index in indices], x=array)
        for index, actual in zip(indices, fetched, strict=True):
            np.testing.assert_array_equal(actual, numpys(array, index), str(index), strict=True)

    def test_reading(self):
        self.check(lambda x, index, _: x[index], lambda x, index: x[index], 120)

    def test_writing(self):
        def written(x, index):
            x = x.copy()
            x[index] = -x[index]
            return x

        self.check(lambda x, index, array: static.setitem(x, index, -array[index]), written, 40)


class RandomEinsumTest(ProgramTestCase):
    def test_equations(self):
        random = np.random.default_rng(0)
        sizes = dict(zip("abcDe", (2, 3, 1, 4, 3), strict=True))
        for _ in range(150):
            terms = [
                "".join(random.choice(list(sizes), random.integers(4)))
                for _ in range(random.integers(1, 4))
            ]
            labels = random.permutation(sorted(set("".join(terms))))
            result = "->" + "".join(labels[: random.integers(len(labels) + 1)])
            equation = ",".join(terms) + result * (random.random() < 0.7)
            arrays = [random.normal(size=[sizes[label] for label in term]) for term in terms]
            with self.subTest(equation), self.fresh():
                (actual,) = self.fetch(paddle.einsum(equation, *map(paddle.to_tensor, arrays)))
                expected = np.einsum(equation, *arrays)
                self.assertEqual((actual.shape, actual.dtype), (expected.shape, expected.dtype))
                np.testing.assert_allclose(actual, expected, 1e-10)
