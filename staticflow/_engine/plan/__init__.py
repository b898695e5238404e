"""A Plan as data, and what can be worked out from one without running it."""
