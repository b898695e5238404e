"""Fit the coefficients in staticflow/_engine/llvm/transcendental.py, and print them."""

from collections.abc import Callable

import numpy as np
from numpy.polynomial import polynomial
from scipy.special import erf


def fit(x: np.ndarray, y: np.ndarray, above: int, below: int) -> tuple[list[float], list[float]]:
    """Return P and Q of these degrees, with Q(0) = 1, whose ratio has least relative error to y.

    Lawson's iteration reweights a least-squares fit until the error equioscillates.
    """
    scale = np.abs(x).max()
    powers = polynomial.polyvander(x / scale, max(above, below))
    system = np.hstack([powers[:, : above + 1], -y[:, None] * powers[:, 1 : below + 1]])
    weights, denominator = np.ones_like(x), np.ones_like(x)
    for _ in range(300):
        rows = np.sqrt(weights) / (y * denominator)
        solution = np.linalg.lstsq(system * rows[:, None], y * rows, rcond=None)[0]
        p, q = solution[: above + 1], np.append(1, solution[above + 1 :])
        denominator = powers[:, : below + 1] @ q
        weights *= np.abs(powers[:, : above + 1] @ p / denominator / y - 1) ** 0.5
        weights /= weights.mean()
    return tuple([float(f"{c / scale**i:.9g}") for i, c in enumerate(cs)] for cs in (p, q))


def nodes(low: float, high: float) -> np.ndarray:
    return low + (high - low) * (1 - np.cos(np.pi * (np.arange(4000) + 0.5) / 4000)) / 2


def fit_odd(function: Callable, limit: float, above: int, below: int) -> tuple[list[float], ...]:
    """Fit function(x) = x P(x^2) / Q(x^2) on [0, limit]."""
    x = nodes(0, limit)
    return fit(x * x, function(x) / x, above, below)


if __name__ == "__main__":
    r = nodes(-np.log(2) / 2, np.log(2) / 2)
    print("(exp(r) - 1 - r) / r^2:", fit(r, (np.expm1(r) - r) / r**2, 4, 0)[0])
    print("tanh:", *fit_odd(np.tanh, 9.1, 4, 4), sep="\n  ")
    print("erf:", *fit_odd(erf, 3.92, 5, 5), sep="\n  ")
