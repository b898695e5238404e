"""Inputs that the rows for the functions on tensors share."""

import numpy as np

M, ROW, CUBE, SQUARE = (3, 5), (5,), (2, 3, 4), (3, 3)
POSITIVE = np.linspace(0.3, 2.5, 15).reshape(M)
UNIT = np.linspace(-0.85, 0.9, 15).reshape(M)
UNUSUAL = np.array([1.5, np.nan, np.inf, -np.inf, -2.25])
INTS = np.array([[7, -7, 6, -6, 0], [1, 9, -9, 5, 2]])
INT32S = INTS.astype("int32")
DIVISORS = np.array([2, 2, -4, -4, 3])
MASK = np.array([[True, False, True, False, False], [False] * 5, [True, True, False, True, False]])
TWO = np.array([2], "int32")
