"""Paddle 1's fleet. Its collective mode works, and that for parameter servers is refused."""
