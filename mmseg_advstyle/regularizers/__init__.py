"""Regularizers: modules that read features during the training pass and add losses."""

from .base import FeatureRecorder, Regularizer
from .dsu import DSU
from .efd_mix import EFDMix
from .isw import ISW
from .pyramid_consistency import PyramidConsistency
from .retrospection import Retrospection
from .schedule import ScheduleContext, ScheduledMethod
from .style_consistency import StyleConsistency
from .style_hallucination import StyleHallucination

__all__ = [
    "DSU",
    "ISW",
    "EFDMix",
    "FeatureRecorder",
    "PyramidConsistency",
    "Regularizer",
    "Retrospection",
    "ScheduleContext",
    "ScheduledMethod",
    "StyleConsistency",
    "StyleHallucination",
]
