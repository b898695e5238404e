"""Warps, as 3 by 3 matrices that take a point (x, y, 1) of the result to the source."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from staticflow._engine.graph import Array


def shift(x: float, y: float) -> Array:
    return np.array([[1, 0, x], [0, 1, y], [0, 0, 1]], float)


def turn(degrees: float) -> Array:
    """Return the matrix that moves points clockwise on the screen."""
    cos, sin = (round(f(math.radians(degrees)), 15) for f in (math.cos, math.sin))
    return np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]])


def about(center: Sequence[float], matrix: Array) -> Array:
    return np.asarray(shift(*center) @ matrix @ shift(-center[0], -center[1]))


def affine(
    center: Sequence[float],
    angle: float,
    translate: Sequence[float],
    scale: float,
    shear: Sequence[float],
) -> Array:
    """Undo a shear along x and then y, a turn and a scaling about `center`, and a shift."""
    slant_x, slant_y = np.tan(np.radians(shear))
    unshear = np.array([[1 + slant_x * slant_y, slant_x, 0], [slant_y, 1, 0], [0, 0, 1]])
    linear = unshear @ turn(-angle) @ np.diag([1 / scale, 1 / scale, 1])
    return np.asarray(about(center, linear) @ shift(-translate[0], -translate[1]))


def homography(sources: Array, targets: Array) -> Array:
    """Return the warp that shows each of four source points at its target."""
    points, zeros = np.c_[targets, np.ones(4)], np.zeros((4, 3))
    of_x = np.c_[points, zeros, -sources[:, :1] * targets]
    of_y = np.c_[zeros, points, -sources[:, 1:] * targets]
    solution = np.linalg.lstsq(np.c_[of_x, of_y].reshape(8, 8), sources.ravel(), rcond=None)[0]
    return np.append(solution, 1).reshape(3, 3)


def expanded(matrix: Array, size: tuple[int, int], origin: Sequence[float]) -> tuple[int, int]:
    """Return the height and width that hold the warped corners, rounded outwards from `origin`."""
    height, width = size
    corners = matrix[:2] @ [[0, width, 0, width], [0, 0, height, height], [1] * 4]
    corners = np.round(corners.T - origin, 9)
    extent = np.ceil(corners.max(0)) - np.floor(corners.min(0))
    return int(extent[1]), int(extent[0])


def source_points(matrix: Array, size: tuple[int, int]) -> Array:
    """Return x and y in the source, as [2, height, width], for each pixel of the result."""
    rows, columns = np.indices(size)
    points = np.tensordot(matrix, [columns, rows, np.ones(size)], 1)
    return np.asarray(points[:2] / np.where(points[2] == 0, 1e-12, points[2]))
