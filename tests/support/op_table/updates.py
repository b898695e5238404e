"""Update rules write state, so the optimizers' tests cover them."""

UNTABULATED = {
    "check_progress",
    "sgd",
    "momentum",
    "adam",
    "adamw",
    "adamax",
    "lamb",
    "adagrad",
    "adadelta",
    "rmsprop",
}
UNTABULATED |= {"squared_l2_norm", "clip_by_norm"}
