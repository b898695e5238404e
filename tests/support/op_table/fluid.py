"""The ops that only fluid appends. tests/fluid holds them to what Paddle 1.8.5 gave."""

UNTABULATED = """accuracy_of_named_rows add_position_encoding cos_sim crf_decoding
    cross_entropy ctc_align decayed_adagrad ftrl gru gru_unit im2sequence
    lars_momentum linear_chain_crf lod_reset lrn lstm lstm_unit lstmp multiclass_nms
    reduce_named_rows row_conv sequence_concat sequence_conv sequence_enumerate
    sequence_expand sequence_expand_as sequence_pad sequence_pool sequence_reshape
    sequence_reverse sequence_scatter sequence_slice sequence_softmax
    sequence_unpad""".split()  # noqa: SIM905
