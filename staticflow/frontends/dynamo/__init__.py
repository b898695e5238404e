"""The back end of `torch.compile`: each graph that Dynamo finds runs as Programs.

Dynamo's graph is a list of `operations`. A `segment` of them is captured for each signature of its
inputs, and becomes a `variant`. What capture declines runs in PyTorch, between two segments.
"""

from staticflow._extras import require

require("torch", "The back end for torch.compile")

from staticflow.frontends.dynamo.backend import backend  # noqa: E402

__all__ = ["backend"]
