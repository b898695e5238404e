"""Shims at the end of `sys.path`, which so give way to an installed package."""
