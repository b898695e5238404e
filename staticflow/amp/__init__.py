"""Mixed precision for dynamic mode."""

from staticflow.amp.casting import auto_cast, decorate
from staticflow.amp.scaler import GradScaler

__all__ = ["GradScaler", "auto_cast", "decorate", "is_bfloat16_supported", "is_float16_supported"]


def is_float16_supported(device: object = None) -> bool:
    """Return True: the kernels take both kinds of 16-bit floats on every processor."""
    return True


is_bfloat16_supported = is_float16_supported
