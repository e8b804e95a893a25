"""The methods that the paper compares on classification. ERM is ``DGClassifier`` itself."""

from .ada import ADA
from .adversarial_pool import PoolHook
from .jigen import JiGen
from .l2d import L2D, L2DHead
from .m_ada import MADA
from .me_ada import MEADA
from .metric_losses import CCSA, DSNE
from .rsc import RSCHead

__all__ = ["ADA", "CCSA", "DSNE", "L2D", "MADA", "MEADA", "JiGen", "L2DHead", "PoolHook", "RSCHead"]
