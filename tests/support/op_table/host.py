"""Ops that call back into Python have tests of their own, in test_extending.py."""

UNTABULATED = {"print", "assert", "py_func", "require", "py_layer", "known_value"}
