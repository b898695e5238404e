"""Runs Plans as generated kernels on the host's cores."""
