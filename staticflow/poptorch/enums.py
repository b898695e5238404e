"""Where PopTorch defines its enumerations."""

from staticflow.poptorch._enums import *  # noqa: F403
