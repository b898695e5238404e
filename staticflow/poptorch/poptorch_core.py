"""Where PopTorch defines its errors."""

from staticflow.poptorch._errors import Error, RecoverableError, UnrecoverableError  # noqa: F401
