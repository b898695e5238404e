"""Fit the polynomials of the vector functions, and write llvm/coefficients.py."""

import itertools
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import mpmath as mp
import numpy as np
from numpy.polynomial import polynomial
from scipy.special import erf

PATH = Path(__file__).resolve().parents[2] / "staticflow/_engine/llvm/coefficients.py"
HEADER = '''"""Polynomials from the constant term up, for floats of 32 and 64 bits.

Written by tools/generate/approximations.py.
"""'''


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


def minimax(function: Callable, weight: Callable, low: float, high: float, degree: int) -> tuple:
    """Return the polynomial with least weighted error, found by Remez's exchange in 60 digits."""
    with mp.workdps(60):
        x = list(map(mp.mpf, nodes(low, high)[::4]))
        y, w = list(map(function, x)), list(map(weight, x))
        chosen = np.linspace(0, len(x) - 1, degree + 2).astype(int).tolist()
        for _ in range(15):
            rows = [
                [x[i] ** k for k in range(degree + 1)] + [(-1) ** n / w[i]]
                for n, i in enumerate(chosen)
            ]
            *p, _ = mp.lu_solve(rows, [y[i] for i in chosen])
            error = [(mp.polyval(p[::-1], a) - b) * c for a, b, c in zip(x, y, w, strict=True)]
            size = list(map(abs, error))
            runs = itertools.groupby(range(len(x)), [each > 0 for each in error].__getitem__)
            chosen = [max(run, key=size.__getitem__) for _, run in runs]
            while len(chosen) > degree + 2:
                chosen.pop(0 if size[chosen[0]] < size[chosen[-1]] else -1)
        return tuple(map(float, p))


def exp_tail(degree: int) -> tuple:
    return minimax(lambda r: (mp.expm1(r) - r) / r**2, lambda r: 1, -0.3466, 0.3466, degree)


def atanh_tail(skipped: int, degree: int) -> tuple:
    """What is left of 2 atanh(s) / s = 2 + 2q/3 + 2q^2/5 + ..., for q = s^2."""

    def tail(q: mp.mpf) -> mp.mpf:
        first = sum(2 * q**k / (2 * k + 1) for k in range(skipped))
        return (2 * mp.atanh(mp.sqrt(q)) / mp.sqrt(q) - first) / q**skipped

    return minimax(tail, lambda q: q**skipped / 2, 1e-4, 0.1716**2, degree)


def sin_tail(limit: float, degree: int) -> tuple:
    return minimax(
        lambda q: (mp.sinc(mp.sqrt(q)) - 1) / q,
        lambda q: q / mp.sinc(mp.sqrt(q)),
        1e-3,
        limit**2,
        degree,
    )


def main() -> None:
    r = nodes(-np.log(2) / 2, np.log(2) / 2)
    above, below = fit_odd(np.tanh, 9.1, 4, 4)
    fits = {
        "EXP_32": ((1, 1, *fit(r, (np.expm1(r) - r) / r**2, 4, 0)[0]), "exp(r)"),
        "TANH_32": (((1, *above[1:]), tuple(below)), "tanh(x) / x, as a ratio in x^2"),
        "ERF_32": (tuple(map(tuple, fit_odd(erf, 3.92, 5, 5))), "erf(x) / x, as a ratio in x^2"),
        "EXP_TAIL_32": (exp_tail(5), "(exp(r) - 1 - r) / r^2"),
        "EXP_TAIL_64": (exp_tail(10), ""),
        "ATANH_TAIL_32": (atanh_tail(1, 3), "(2 atanh(s) - 2s) / s^3, in s^2"),
        "ATANH_TAIL_64": (atanh_tail(1, 6), ""),
        "ATANH_REST_64": (atanh_tail(2, 7), "(2 atanh(s) - 2s - 2s^3 / 3) / s^5, in s^2"),
        "SIN_TAIL_32": (sin_tail(1.68, 4), "(sin(r) - r) / r^3, in r^2"),
        "SIN_TAIL_64": (sin_tail(1.571, 7), ""),
        "ERF_NEAR_64": (
            minimax(lambda q: mp.erf(q**0.5) / q**0.5 - 1, lambda q: 1, 0, 1, 11),
            "erf(x) / x - 1 up to 1, in x^2",
        ),
        "ERF_FAR_64": (
            minimax(lambda u: mp.log(mp.erfc(u + 1)), lambda u: mp.erfc(u + 1), 0, 5, 17),
            "log(1 - erf(x)) from 1 to 6, in x - 1",
        ),
    }
    lines = [HEADER]
    for name, (coefficients, meaning) in fits.items():
        lines += [f"\n# {meaning}"] * bool(meaning) + [f"{name} = {coefficients}"]
    PATH.write_text("\n".join(lines))
    subprocess.run([sys.executable, "-m", "ruff", "format", "-q", PATH], check=True)


if __name__ == "__main__":
    main()
