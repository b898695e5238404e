"""The high-level API: a loop that trains a Layer, and tables that describe one."""

from staticflow.hapi.model import Model
from staticflow.hapi.model_flops import flops
from staticflow.hapi.model_summary import summary

__all__ = ["Model", "flops", "summary"]
