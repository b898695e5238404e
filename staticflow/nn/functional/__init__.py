"""The layers as functions, which take their parameters as arguments."""

from staticflow.nn.functional import (
    activation,
    classification,
    common,
    convolution,
    distance,
    in_place,
    loss,
    normalization,
    padding,
    pooling,
    resampling,
    sequences,
)
from staticflow.nn.functional.activation import *
from staticflow.nn.functional.classification import *
from staticflow.nn.functional.common import *
from staticflow.nn.functional.convolution import *
from staticflow.nn.functional.distance import *
from staticflow.nn.functional.in_place import *
from staticflow.nn.functional.loss import *
from staticflow.nn.functional.normalization import *
from staticflow.nn.functional.padding import *
from staticflow.nn.functional.pooling import *
from staticflow.nn.functional.resampling import *
from staticflow.nn.functional.sequences import *

__all__: list[str] = []
__all__ += activation.__all__
__all__ += classification.__all__
__all__ += common.__all__
__all__ += convolution.__all__
__all__ += distance.__all__
__all__ += in_place.__all__
__all__ += loss.__all__
__all__ += normalization.__all__
__all__ += padding.__all__
__all__ += pooling.__all__
__all__ += resampling.__all__
__all__ += sequences.__all__
