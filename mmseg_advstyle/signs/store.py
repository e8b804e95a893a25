"""The tensor files in the directory of a sign loop."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..adaptation import RoundStore
from ..core.checkpoint import (
    find_state_dict_mismatches,
    format_mismatches,
    read_checkpoint,
    write_checkpoint,
)
from ..core.formats import SIGN_TENSORS
from ..errors import InputError
from .datasets import Prototypes, SignSamples
from .monitor import Calibration, SignMonitor
from .splits import SignSplits
from .training import build_model

_MODEL_FILENAME = "model.pth"
_REPLAY_FILENAME = "memory.pth"
_EXAMPLES_FILENAME = "samples.pth"
_SPLITS_FILENAME = "signs.pth"
# The keys of Calibration's fields in files, in the order of the fields.
_CALIBRATION_KEYS = (*Calibration._fields[:3], "usual_distance", "usual_log_odds")


class ReplayBuffer(NamedTuple):
    """Stylized samples of earlier rounds, and the number of those rounds."""

    samples: SignSamples
    round_count: int


class SignStore(RoundStore):
    """A round store that also contains the dataset's splits, so that the dataset may be moved."""

    creation_command = "`advstyle signs train`"

    def write_splits(self, splits: SignSplits) -> None:
        """Write the samples that all rounds train and validate on."""
        content = {name: vars(samples) for name, samples in splits._asdict().items()}
        write_checkpoint(self.directory / _SPLITS_FILENAME, content, SIGN_TENSORS)

    def read_splits(self) -> SignSplits:
        """Read the samples stored by :meth:`write_splits`."""
        content = read_checkpoint(self.directory / _SPLITS_FILENAME, SIGN_TENSORS)
        return SignSplits(*(SignSamples(**content[name]) for name in SignSplits._fields))


def write_round(round_directory: Path, monitor: SignMonitor, replay: ReplayBuffer) -> None:
    """Write the model, prototypes, calibration and replay buffer of an accepted round."""
    prototypes = monitor.model.prototypes
    model_content = dict(
        state_dict={key: value.cpu() for key, value in monitor.model.state_dict().items()},
        names=list(prototypes.names),
        drawings=prototypes.images,
        outlines=prototypes.outlines,
        calibration=dict(zip(_CALIBRATION_KEYS, monitor.calibration)),
        anchors=monitor.anchors.cpu(),
    )
    write_checkpoint(round_directory / _MODEL_FILENAME, model_content, SIGN_TENSORS)
    replay_content = dict(signs=vars(replay.samples), rounds=replay.round_count)
    write_checkpoint(round_directory / _REPLAY_FILENAME, replay_content, SIGN_TENSORS)


def read_monitor(
    round_directory: Path, model_config: Mapping[str, Any], device: torch.device
) -> SignMonitor:
    """Read the monitor of an accepted round.

    Raises:
        InputError: The file is missing or corrupt, or its weights do not match ``model_config``.
    """
    path = round_directory / _MODEL_FILENAME
    content = read_checkpoint(path, SIGN_TENSORS)
    prototypes = Prototypes(tuple(content["names"]), content["drawings"], content["outlines"])
    model = build_model(model_config, prototypes)
    if mismatches := find_state_dict_mismatches(model, content["state_dict"]):
        raise InputError(
            f"The weights in {path} do not match `model` in the loop's state.json. Undo the "
            f"change there.\n{format_mismatches(mismatches)}"
        )
    model.load_state_dict(content["state_dict"])
    calibration = Calibration(*(content["calibration"][key] for key in _CALIBRATION_KEYS))
    # Version 1 has one anchor for each class, and no axis for them.
    anchors = content["anchors"].reshape(len(prototypes.names), -1, content["anchors"].shape[-1])
    return SignMonitor(model.to(device), calibration, anchors)


def read_replay_buffer(round_directory: Path) -> ReplayBuffer:
    """Read the replay buffer of an accepted round."""
    content = read_checkpoint(round_directory / _REPLAY_FILENAME, SIGN_TENSORS)
    return ReplayBuffer(SignSamples(**content["signs"]), content["rounds"])


def write_examples(round_directory: Path, examples: Tensor) -> None:
    """Write triples of content, style and stylized image, of shape (N, 3, 3, size, size)."""
    write_checkpoint(round_directory / _EXAMPLES_FILENAME, dict(samples=examples), SIGN_TENSORS)


def read_examples(round_directory: Path) -> Tensor:
    """Read the image triples stored by :func:`write_examples`."""
    return read_checkpoint(round_directory / _EXAMPLES_FILENAME, SIGN_TENSORS)["samples"]
