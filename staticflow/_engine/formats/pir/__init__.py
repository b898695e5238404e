"""Paddle 3's programs, which are JSON. They are read, and never written."""
