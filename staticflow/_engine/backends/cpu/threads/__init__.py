"""Runs Plans as generated machine code on a pool of threads, with no Python inside a step."""
