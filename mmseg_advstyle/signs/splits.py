"""The split of a dataset's training images by track."""

from typing import NamedTuple

from .config import SignConfig
from .datasets import Prototypes, SignDataset, SignSamples, split_by_track


class SignSplits(NamedTuple):
    """Three subsets of the training images, with disjoint tracks.

    Attributes:
        train: The samples for training.
        validation: The samples for calibration and for the acceptance test.
        stream: The samples that an experiment degrades and passes to the monitor.
    """

    train: SignSamples
    validation: SignSamples
    stream: SignSamples


def read_splits(config: SignConfig, dataset: SignDataset, prototypes: Prototypes) -> SignSplits:
    """Read the training images of ``dataset``, and split them by ``config.split``."""
    samples = dataset.read("train", prototypes.names, config.letterbox)
    ratios = [config.split.validation, config.split.stream]
    return SignSplits(*split_by_track(samples, ratios, config.seed))
