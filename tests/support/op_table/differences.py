"""The rows on which Paddle 2.6.2 differs, and why: see tools/compare/paddle_ops.py."""

_REASONS = {
    "Paddle lacks the function": [
        "creation/recomputation_checkpoint",
        "products/addmv",
        "products/addmv ignores NaN",
        "products/baddbmm",
    ],
    "Paddle refuses the input, or fails on it": [
        "elementwise/no elements",
        "elementwise/where a number",
        "indexing/a matrix of positions",
        "indexing/negative positions",
        "losses/cross_entropy, smoothed on axis 0 with an ignored class",
        "losses/log_loss",
        "nn/instance_norm, NLC",
        "nn/local_response_norm",
        "products/matmul, integers",
        "reduction/of no elements",
        "sequences/scaled_dot_product_attention",
    ],
    "Paddle passes no gradient to an input": [
        "detection/box_coder, decoding",
        "detection/box_coder, decoding pixels by row",
        "detection/box_coder, encoding",
        "elementwise/lerp",
        "elementwise/mod",
        "images/yolo_box",
        "images/yolo_box, aware of IoU",
        "nn/label_smooth",
        "reduction/bincount",
        "shapes/diag of a matrix",
        "shapes/diag of a vector",
        "shapes/diag_embed",
        "shapes/diagflat",
    ],
    "Paddle fails to compute the gradient": [
        "indexing/gather on a tensor's axis",
        "metrics/accuracy",
        "metrics/accuracy of two",
        "products/det",
        "products/matmul, batches",
        "products/slogdet",
    ],
    "Paddle's gradient disagrees with finite differences": [
        "detection/roi_align",
        "indexing/gather",
        "indexing/gather, scalar and column",
        "indexing/scatter, repeated rows",
        "losses/softmax_with_cross_entropy",
        "nn/static.nn.group_norm",
        "products/cholesky_solve",
        "products/triangular_solve",
        "reduction/prod with zeros",
    ],
    "Paddle takes opposite infinities for close": ["elementwise/closeness"],
    "Paddle leaves float64 infinities as they are": ["elementwise/nan_to_num"],
    "Paddle's value is wrong for negative logits": [
        "losses/binary_cross_entropy_with_logits, pos_weight"
    ],
    "Paddle broadcasts the weights into a matrix": ["losses/multi_margin_loss"],
}

DIFFERENCES = {row: reason for reason, rows in _REASONS.items() for row in rows}
