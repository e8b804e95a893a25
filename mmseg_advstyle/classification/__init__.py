"""Single-source classification on MMPretrain. Importing the subpackage registers its modules."""

from importlib.util import find_spec

from ..errors import DependencyError

if find_spec("mmpretrain") is None:
    raise DependencyError("Classification needs MMPretrain. Run:\n  pip install onedl-mmpretrain")

from .classifier import DGClassifier
from .datasets import MNIST, MNISTM, PACS, SVHN, USPS, ClassFolder, SynthDigits
from .digits_net import DigitsNet
from .methods import ADA, CCSA, DSNE, L2D, MADA, MEADA, JiGen, L2DHead, PoolHook, RSCHead
from .metric import MultiDomainAccuracy
from .preprocessor import BatchPreprocessor

__all__ = [
    "ADA",
    "CCSA",
    "DSNE",
    "L2D",
    "MADA",
    "MEADA",
    "MNIST",
    "MNISTM",
    "PACS",
    "SVHN",
    "USPS",
    "BatchPreprocessor",
    "ClassFolder",
    "DGClassifier",
    "DigitsNet",
    "JiGen",
    "L2DHead",
    "MultiDomainAccuracy",
    "PoolHook",
    "RSCHead",
    "SynthDigits",
]
