"""Style transfer onto signs, and procedural degradations."""

from ..degradations import Degradation, SignDamage, SignFading, SignGraffiti, SignRust
from .base import StylizationResult, Stylizer
from .building import build_stylizer
from .generic import GenericAugmenter
from .neural import NeuralStylizer
from .texture import TextureStylizer
from .transfer import SignStyleTransfer

__all__ = [
    "Degradation",
    "GenericAugmenter",
    "NeuralStylizer",
    "SignDamage",
    "SignFading",
    "SignGraffiti",
    "SignRust",
    "SignStyleTransfer",
    "StylizationResult",
    "Stylizer",
    "TextureStylizer",
    "build_stylizer",
]
