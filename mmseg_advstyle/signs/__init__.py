"""Detect unfamiliar traffic signs, learn their style, and retrain (Gupta et al. 2023).

Importing this package registers its modules.
"""

from .datasets.prototypes import UNKNOWN_LABEL
from .loop import SignLoop, load_monitor
from .monitor import MonitorPrediction, SignMonitor, UnfamiliarSignWarning
from .vpe import VPE

__all__ = [
    "UNKNOWN_LABEL",
    "VPE",
    "MonitorPrediction",
    "SignLoop",
    "SignMonitor",
    "UnfamiliarSignWarning",
    "load_monitor",
]
