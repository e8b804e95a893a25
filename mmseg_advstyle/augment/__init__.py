"""Augmenters: task-neutral modules that map a batch of images to an augmented batch."""

from ..ops.style import compute_style_statistics
from .adv_pixel import AdvPixel
from .adv_style import AdvStyle
from .base import Augmenter, Objective
from .chain import AugmenterChain
from .contrast_stretch import ContrastStretch
from .cross_style import CrossStyle
from .input_gradient import probing
from .mix_style import MixStyle
from .rand_adv_style import RandAdvStyle
from .rand_style import RandStyle
from .reference_style import ReferenceStyle
from .spectrum_matching import SpectrumMatching

__all__ = [
    "AdvPixel",
    "AdvStyle",
    "Augmenter",
    "AugmenterChain",
    "ContrastStretch",
    "CrossStyle",
    "MixStyle",
    "Objective",
    "RandAdvStyle",
    "RandStyle",
    "ReferenceStyle",
    "SpectrumMatching",
    "compute_style_statistics",
    "probing",
]
