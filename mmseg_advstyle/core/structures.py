"""The values that the training step passes between its stages."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import torch
import torch.nn.functional as F
from mmengine.model import BaseDataPreprocessor
from mmengine.structures import BaseDataElement
from torch import Tensor

from ..errors import InputError

IGNORE_INDEX = 255
"""The label of pixels without a class, and of padding."""

Targets = Tensor | Sequence[BaseDataElement]
"""The labels of a batch in loader format: one tensor, or a data sample for each image."""

# MMPretrain's and MMEngine's names for the flag.
_CHANNEL_CONVERSION_FLAGS = ("to_rgb", "_channel_conversion")


def get_label_maps(targets: Targets) -> Tensor:
    """Return the segmentation labels of a batch as one (B, H, W) tensor."""
    if isinstance(targets, Tensor):
        return targets
    return torch.cat([sample.gt_sem_seg.data for sample in targets])


@dataclass(frozen=True)
class FrameBatch:
    """Crops of unlabeled frames from the target domain.

    Attributes:
        images: Normalized images, (B, C, H, W).
        labels: Pseudo-labels, (B, H, W). They are 0 until a teacher sets them, and 255 in padding.
        weight: The scalar weight of a pseudo-labeled pixel's loss.
    """

    images: Tensor
    labels: Tensor
    weight: Tensor

    @classmethod
    def from_samples(
        cls, samples: Targets, size: Sequence[int], normalization: "Normalization"
    ) -> Self:
        """Stack the BGR ``frame`` of each of the loader's ``samples``, padded to ``size``.

        Raises:
            InputError: The samples have no frames.
        """
        if isinstance(samples, Tensor) or not all("frame" in sample for sample in samples):
            raise InputError(
                "A method in model.regularizers needs unlabeled frames, but the training pipeline "
                "attaches none. Run `advstyle adapt` instead of `advstyle train`."
            )
        images, labels = [], []
        for frame in (sample.frame for sample in samples):
            padding = 0, size[1] - frame.shape[1], 0, size[0] - frame.shape[0]
            images.append(F.pad(normalization.normalize_bgr(frame.pixels), padding))
            labels.append(F.pad(frame.labels[0], padding, value=255))
        return cls(torch.stack(images), torch.stack(labels), images[0].new_ones(()))


@dataclass(frozen=True)
class TrainingBatch:
    """The inputs of one training pass. Each tensor has one row for each image.

    Attributes:
        images: Normalized images, (B, C, H, W).
        targets: The task's labels, such as (B,) class indices or (B, H, W) label maps.
        augmented_count: The number of augmented images, which follow the clean ones.
        loss_weights: The weight of each image in the mean of the task's loss, (B,).
        auxiliary_targets: The labels of pretext tasks, by name.
        data_samples: The loader's data samples, kept only for a stock head, which may read any of
            their fields. Otherwise ``None``, so that compiled code receives tensors only.
        frames: An unlabeled frame for each of the loader's images, if a method needs them.
    """

    images: Tensor
    targets: Tensor
    augmented_count: int = 0
    loss_weights: Tensor | None = None
    auxiliary_targets: Mapping[str, Tensor] = field(default_factory=dict)
    data_samples: Sequence[BaseDataElement] | None = None
    frames: FrameBatch | None = None

    @property
    def clean_count(self) -> int:
        """The number of images that precede the augmented ones."""
        return len(self.images) - self.augmented_count

    def get_frames(self) -> FrameBatch:
        """Return ``frames``, which the wrapper sets for every ``FrameMethod``."""
        assert self.frames is not None
        return self.frames

    def append_augmented(self, augmented_images: Tensor, clean_count: int) -> "TrainingBatch":
        """Return the first ``clean_count`` images followed by ``augmented_images``.

        Args:
            augmented_images: Augmented versions of the batch's last images, whose labels they get.
            clean_count: The number of clean images to keep.
        """
        augmented_count, samples, weights = (
            len(augmented_images),
            self.data_samples,
            self.loss_weights,
        )

        def select_rows(values: Tensor) -> Tensor:
            return torch.cat([values[:clean_count], values[-augmented_count:]])

        return replace(
            self,
            images=torch.cat([self.images[:clean_count], augmented_images]),
            targets=select_rows(self.targets),
            augmented_count=augmented_count,
            loss_weights=None if weights is None else select_rows(weights),
            auxiliary_targets={k: select_rows(v) for k, v in self.auxiliary_targets.items()},
            data_samples=samples and [*samples[:clean_count], *samples[-augmented_count:]],
        )


@dataclass(frozen=True)
class Normalization:
    """The mapping from pixels in [0, 255] to a network's input, ``(pixels - mean) / std``.

    Attributes:
        mean: Of shape (C, 1, 1) or (1, 1, 1), in the network's channel order.
        std: Of the same shape.
        is_rgb: Whether the network's channel order is RGB. Loaders yield BGR.
    """

    mean: Tensor
    std: Tensor
    is_rgb: bool

    @classmethod
    def from_preprocessor(cls, preprocessor: BaseDataPreprocessor) -> Self:
        """Return the normalization that ``preprocessor`` applies, on its device."""
        is_rgb = any(getattr(preprocessor, name, False) for name in _CHANNEL_CONVERSION_FLAGS)
        if hasattr(preprocessor, "mean"):
            return cls(preprocessor.mean, preprocessor.std, is_rgb)
        zero = torch.zeros(1, 1, 1, device=preprocessor.device)
        return cls(zero, zero + 1, is_rgb)

    def normalize(self, pixels: Tensor) -> Tensor:
        """Normalize ``pixels``, (..., C, H, W), which are in the network's channel order."""
        return (pixels - self.mean) / self.std

    def normalize_bgr(self, pixels: Tensor) -> Tensor:
        """Normalize a loader's ``pixels``, (..., C, H, W), whose three colors are in BGR order."""
        is_swapped = self.is_rgb and pixels.shape[-3] == 3
        return self.normalize((pixels.flip(-3) if is_swapped else pixels).float())

    def denormalize(self, images: Tensor) -> Tensor:
        """Invert :meth:`normalize`."""
        return images * self.std + self.mean

    def to_bgr_arrays(self, images: Tensor) -> np.ndarray:
        """Convert normalized ``images``, (B, C, H, W), to a loader's uint8 arrays, (B, H, W, C)."""
        pixels = self.denormalize(images).round().clamp(0, 255).byte()
        if self.is_rgb and pixels.shape[1] >= 3:
            pixels = pixels[:, :3].flip(1)
        return pixels.permute(0, 2, 3, 1).cpu().numpy()

    def to_augmenter_arguments(self) -> dict[str, Any]:
        """Return the arguments that give an ``Augmenter`` the range of valid pixels."""
        mean, std = self.mean.flatten().tolist(), self.std.flatten().tolist()
        return dict(mean=mean, std=std, pixel_range=(0, 255))
