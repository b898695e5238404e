"""The helper of hand-written layers."""

from staticflow.base.layer_helper import LayerHelper

__all__ = ["LayerHelper"]
