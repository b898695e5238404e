"""Compiled programs as `.sfplan` files."""
