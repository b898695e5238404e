"""Where PopTorch defines its options and execution strategies."""

# ruff: noqa: F401, F403
from staticflow.poptorch._errors import ConfigFileError
from staticflow.poptorch._options import Options, TensorLocationSettings
from staticflow.poptorch._stages import *
