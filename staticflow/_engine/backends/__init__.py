"""The ways to run a Plan."""
