"""Ops that call back into Python while a Program runs."""

__all__: list[str] = []
