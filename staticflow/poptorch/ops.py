"""Where PopTorch defines what a model calls."""

# ruff: noqa: F401, F403
from staticflow.poptorch._blocks import BeginBlock, Block, BlockFunction, removeBlocks
from staticflow.poptorch._foreign import CPU, custom_op
from staticflow.poptorch._functions import *
