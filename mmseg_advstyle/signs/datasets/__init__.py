"""Images of signs and their prototypes."""

from .base import GTSRB, SignDataset, SignFolder
from .images import Letterbox
from .structures import Prototypes, SignSamples, split_by_track

__all__ = [
    "GTSRB",
    "Letterbox",
    "Prototypes",
    "SignDataset",
    "SignFolder",
    "SignSamples",
    "split_by_track",
]
