"""Digits and PACS in their published formats, and data sets of class directories."""

from .base import ClassDataset, label_collate
from .digits import MNIST, MNISTM, SVHN, USPS, SynthDigits
from .folder import ClassFolder
from .pacs import PACS

__all__ = [
    "MNIST",
    "MNISTM",
    "PACS",
    "SVHN",
    "USPS",
    "ClassDataset",
    "ClassFolder",
    "SynthDigits",
    "label_collate",
]
