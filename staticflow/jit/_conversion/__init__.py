"""Rewrites Python functions so that their control flow on Variables becomes ops of a Program."""
