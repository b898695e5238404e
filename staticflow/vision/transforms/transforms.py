"""Paddle's other path to the transforms."""

from staticflow.vision.transforms import *  # noqa: F403
