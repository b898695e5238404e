"""Computer vision: data sets, transforms, models and ops."""

from staticflow.utils import namespaces as _namespaces
from staticflow.vision import datasets, models, ops, transforms
from staticflow.vision.datasets import *
from staticflow.vision.image import get_image_backend, image_load, set_image_backend
from staticflow.vision.models import *
from staticflow.vision.transforms import *

__all__ = [
    "datasets",
    "get_image_backend",
    "image_load",
    "models",
    "ops",
    "set_image_backend",
    "transforms",
]

_namespaces.complete(__name__)
