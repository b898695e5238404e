"""Data sets of pictures, from files on this machine."""

from staticflow.vision.datasets.cifar import Cifar10, Cifar100
from staticflow.vision.datasets.flowers import Flowers
from staticflow.vision.datasets.folder import DatasetFolder, ImageFolder
from staticflow.vision.datasets.mnist import MNIST, FashionMNIST

__all__ = [
    "MNIST",
    "Cifar10",
    "Cifar100",
    "DatasetFolder",
    "FashionMNIST",
    "Flowers",
    "ImageFolder",
]
