"""From dynamic code to Programs and to model files, and back."""

from staticflow.jit import dy2static
from staticflow.jit.api import (
    ignore_module,
    load,
    not_to_static,
    save,
    set_code_level,
    set_verbosity,
    to_static,
)
from staticflow.jit.dy2static.program_translator import enable_to_static
from staticflow.jit.translated_layer import TranslatedLayer
from staticflow.utils import namespaces as _namespaces

__all__ = [
    "TranslatedLayer",
    "dy2static",
    "enable_to_static",
    "ignore_module",
    "load",
    "not_to_static",
    "save",
    "set_code_level",
    "set_verbosity",
    "to_static",
]

_namespaces.complete(__name__)
