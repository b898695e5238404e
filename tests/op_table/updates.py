"""Update rules write state, so the optimizers' tests cover them."""

UNTABULATED = {"sgd", "momentum", "adam", "adamw", "lamb", "squared_l2_norm", "clip_by_norm"}
