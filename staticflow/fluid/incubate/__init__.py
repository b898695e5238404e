"""The paths under which Paddle 1 keeps its fleet."""
