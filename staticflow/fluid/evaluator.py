"""Refuses the measures that kept their sums in the Program."""

from staticflow.utils.namespaces import refused

ChunkEvaluator, DetectionMAP, EditDistance = (
    refused(f"evaluator.{name}", "fetch each batch's counts, and add them up with fluid.metrics")
    for name in ("ChunkEvaluator", "DetectionMAP", "EditDistance")
)
