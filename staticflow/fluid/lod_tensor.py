"""Tensors of sequences, under their older module name."""

from staticflow.fluid.data_feeder import create_lod_tensor, create_random_int_lodtensor

__all__ = ["create_lod_tensor", "create_random_int_lodtensor"]
