"""A layer for each loss and distance."""

from __future__ import annotations

from typing import Any

from staticflow._engine.program import Variable
from staticflow.nn import functional as F
from staticflow.nn.functional.distance import Distance
from staticflow.nn.layers.bound import Bound

__all__ = [
    "BCELoss",
    "BCEWithLogitsLoss",
    "CTCLoss",
    "CosineEmbeddingLoss",
    "CosineSimilarity",
    "CrossEntropyLoss",
    "GaussianNLLLoss",
    "HingeEmbeddingLoss",
    "KLDivLoss",
    "L1Loss",
    "MSELoss",
    "MarginRankingLoss",
    "MultiLabelSoftMarginLoss",
    "MultiMarginLoss",
    "NLLLoss",
    "PairwiseDistance",
    "PoissonNLLLoss",
    "SmoothL1Loss",
    "SoftMarginLoss",
    "TripletMarginLoss",
    "TripletMarginWithDistanceLoss",
]


class _Loss(Bound):
    def forward(self, input: Variable, label: Variable) -> Any:
        return self._call(input, label)


class _TripletLoss(Bound):
    def forward(self, input: Variable, positive: Variable, negative: Variable) -> Any:
        return self._call(input, positive, negative)


class MSELoss(_Loss):
    """`functional.mse_loss` as a layer."""

    def __init__(self, reduction: str = "mean") -> None:
        super().__init__(F.mse_loss, reduction=reduction)


class L1Loss(_Loss):
    """`functional.l1_loss` as a layer."""

    def __init__(self, reduction: str = "mean", name: str | None = None) -> None:
        super().__init__(F.l1_loss, reduction=reduction, name=name)


class SmoothL1Loss(_Loss):
    """`functional.smooth_l1_loss` as a layer."""

    def __init__(
        self, reduction: str = "mean", delta: float = 1.0, name: str | None = None
    ) -> None:
        super().__init__(F.smooth_l1_loss, reduction=reduction, delta=delta, name=name)


class KLDivLoss(_Loss):
    """`functional.kl_div` as a layer."""

    def __init__(self, reduction: str = "mean") -> None:
        super().__init__(F.kl_div, reduction=reduction)


class PoissonNLLLoss(_Loss):
    """`functional.poisson_nll_loss` as a layer."""

    def __init__(
        self,
        log_input: bool = True,
        full: bool = False,
        epsilon: float = 1e-08,
        reduction: str = "mean",
        name: str | None = None,
    ) -> None:
        super().__init__(
            F.poisson_nll_loss,
            _log_input=log_input,
            _full=full,
            _epsilon=epsilon,
            _reduction=reduction,
            _name=name,
        )


class GaussianNLLLoss(Bound):
    """`functional.gaussian_nll_loss` as a layer."""

    def __init__(
        self,
        full: bool = False,
        epsilon: float = 1e-06,
        reduction: str = "mean",
        name: str | None = None,
    ) -> None:
        super().__init__(
            F.gaussian_nll_loss, full=full, epsilon=epsilon, reduction=reduction, name=name
        )

    def forward(self, input: Variable, label: Variable, variance: Variable) -> Any:
        return self._call(input, label, variance)


class BCELoss(_Loss):
    """`functional.binary_cross_entropy` as a layer."""

    def __init__(
        self, weight: Variable | None = None, reduction: str = "mean", name: str | None = None
    ) -> None:
        super().__init__(F.binary_cross_entropy, weight=weight, reduction=reduction, name=name)


class BCEWithLogitsLoss(Bound):
    """`functional.binary_cross_entropy_with_logits` as a layer."""

    def __init__(
        self,
        weight: Variable | None = None,
        reduction: str = "mean",
        pos_weight: Variable | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(
            F.binary_cross_entropy_with_logits,
            weight=weight,
            reduction=reduction,
            pos_weight=pos_weight,
            name=name,
        )

    def forward(self, logit: Variable, label: Variable) -> Any:
        return self._call(logit, label)


class NLLLoss(_Loss):
    """`functional.nll_loss` as a layer."""

    def __init__(
        self,
        weight: Variable | None = None,
        ignore_index: int = -100,
        reduction: str = "mean",
        name: str | None = None,
    ) -> None:
        super().__init__(
            F.nll_loss, _weight=weight, _ignore_index=ignore_index, _reduction=reduction, _name=name
        )


class CrossEntropyLoss(_Loss):
    """`functional.cross_entropy` as a layer."""

    def __init__(
        self,
        weight: Variable | None = None,
        ignore_index: int = -100,
        reduction: str = "mean",
        soft_label: bool = False,
        axis: int = -1,
        use_softmax: bool = True,
        label_smoothing: float = 0.0,
        name: str | None = None,
    ) -> None:
        super().__init__(
            F.cross_entropy,
            weight=weight,
            ignore_index=ignore_index,
            reduction=reduction,
            soft_label=soft_label,
            axis=axis,
            use_softmax=use_softmax,
            label_smoothing=label_smoothing,
            name=name,
        )


class CTCLoss(Bound):
    """`functional.ctc_loss` as a layer."""

    def __init__(self, blank: int = 0, reduction: str = "mean") -> None:
        super().__init__(F.ctc_loss, blank=blank, reduction=reduction)

    def forward(
        self,
        log_probs: Variable,
        labels: Variable,
        input_lengths: Variable,
        label_lengths: Variable,
        norm_by_times: bool = False,
    ) -> Any:
        tensors = log_probs, labels, input_lengths, label_lengths
        return self._call(*tensors, norm_by_times=norm_by_times)


class MarginRankingLoss(Bound):
    """`functional.margin_ranking_loss` as a layer."""

    def __init__(
        self, margin: float = 0.0, reduction: str = "mean", name: str | None = None
    ) -> None:
        super().__init__(F.margin_ranking_loss, margin=margin, reduction=reduction, name=name)

    def forward(self, input: Variable, other: Variable, label: Variable) -> Any:
        return self._call(input, other, label)


class HingeEmbeddingLoss(_Loss):
    """`functional.hinge_embedding_loss` as a layer."""

    def __init__(
        self, margin: float = 1.0, reduction: str = "mean", name: str | None = None
    ) -> None:
        super().__init__(F.hinge_embedding_loss, margin=margin, reduction=reduction, name=name)


class CosineEmbeddingLoss(Bound):
    """`functional.cosine_embedding_loss` as a layer."""

    def __init__(self, margin: float = 0, reduction: str = "mean", name: str | None = None) -> None:
        super().__init__(F.cosine_embedding_loss, margin=margin, reduction=reduction, name=name)

    def forward(self, input1: Variable, input2: Variable, label: Variable) -> Any:
        return self._call(input1, input2, label)


class SoftMarginLoss(_Loss):
    """`functional.soft_margin_loss` as a layer."""

    def __init__(self, reduction: str = "mean", name: str | None = None) -> None:
        super().__init__(F.soft_margin_loss, reduction=reduction, name=name)


class MultiLabelSoftMarginLoss(_Loss):
    """`functional.multi_label_soft_margin_loss` as a layer."""

    def __init__(
        self, weight: Variable | None = None, reduction: str = "mean", name: str | None = None
    ) -> None:
        super().__init__(
            F.multi_label_soft_margin_loss, weight=weight, reduction=reduction, name=name
        )


class MultiMarginLoss(_Loss):
    """`functional.multi_margin_loss` as a layer."""

    def __init__(
        self,
        p: int = 1,
        margin: float = 1.0,
        weight: Variable | None = None,
        reduction: str = "mean",
        name: str | None = None,
    ) -> None:
        super().__init__(
            F.multi_margin_loss, p=p, margin=margin, weight=weight, reduction=reduction, name=name
        )


class TripletMarginLoss(_TripletLoss):
    """`functional.triplet_margin_loss` as a layer."""

    def __init__(
        self,
        margin: float = 1.0,
        p: float = 2.0,
        epsilon: float = 1e-06,
        swap: bool = False,
        reduction: str = "mean",
        name: str | None = None,
    ) -> None:
        super().__init__(
            F.triplet_margin_loss,
            margin=margin,
            p=p,
            epsilon=epsilon,
            swap=swap,
            reduction=reduction,
            name=name,
        )


class TripletMarginWithDistanceLoss(_TripletLoss):
    """`functional.triplet_margin_with_distance_loss` as a layer."""

    def __init__(
        self,
        distance_function: Distance | None = None,
        margin: float = 1.0,
        swap: bool = False,
        reduction: str = "mean",
        name: str | None = None,
    ) -> None:
        super().__init__(
            F.triplet_margin_with_distance_loss,
            distance_function=distance_function,
            margin=margin,
            swap=swap,
            reduction=reduction,
            name=name,
        )


class CosineSimilarity(Bound):
    """`functional.cosine_similarity` as a layer."""

    def __init__(self, axis: int = 1, eps: float = 1e-08) -> None:
        super().__init__(F.cosine_similarity, _axis=axis, _eps=eps)

    def forward(self, x1: Variable, x2: Variable) -> Any:
        return self._call(x1, x2)


class PairwiseDistance(Bound):
    """`functional.pairwise_distance` as a layer."""

    def __init__(
        self, p: float = 2.0, epsilon: float = 1e-06, keepdim: bool = False, name: str | None = None
    ) -> None:
        super().__init__(F.pairwise_distance, p=p, epsilon=epsilon, keepdim=keepdim, name=name)

    def forward(self, x: Variable, y: Variable) -> Any:
        return self._call(x, y)
