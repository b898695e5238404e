"""Where PopTorch defines its wrapper, and some programs look for it."""

from staticflow.poptorch._executor import PoplarExecutor  # noqa: F401
