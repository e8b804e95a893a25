"""Signs in memory. Images are square RGB ``uint8`` tensors, channels first."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ...errors import InputError


@dataclass(frozen=True)
class Prototypes:
    """Each class's name, its prototype on white, and the sign's outline in that prototype."""

    names: tuple[str, ...]
    images: Tensor
    outlines: Tensor
    """``(classes, 1, size, size)``, from 0 to 1, stretched to touch all four sides."""

    def select(self, indices: Sequence[int]) -> "Prototypes":
        """Return the classes at ``indices``."""
        rows = list(indices)
        return Prototypes(
            tuple(self.names[i] for i in rows), self.images[rows], self.outlines[rows]
        )

    def __add__(self, other: "Prototypes") -> "Prototypes":
        return Prototypes(
            self.names + other.names,
            torch.cat([self.images, other.images]),
            torch.cat([self.outlines, other.outlines]),
        )

    def to_samples(self) -> "SignSamples":
        """Return the prototypes as labeled samples."""
        class_count = len(self.names)
        boxes = torch.tensor([0.0, 0, 1, 1]).repeat(class_count, 1)
        return SignSamples(
            self.images, torch.arange(class_count), boxes, torch.full((class_count,), -1)
        )


@dataclass(frozen=True)
class SignSamples:
    """Labeled images of signs."""

    images: Tensor
    labels: Tensor
    boxes: Tensor
    """Left, top, right and bottom of each sign, as fractions of the image."""
    tracks: Tensor
    """Images of one physical sign have the same id."""

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, indices: Tensor | slice | list[int]) -> "SignSamples":
        return SignSamples(**{name: column[indices] for name, column in vars(self).items()})

    def __add__(self, other: "SignSamples") -> "SignSamples":
        return SignSamples(
            *(torch.cat([vars(s)[f.name] for s in (self, other)]) for f in fields(self))
        )

    def replace_images(self, images: Tensor) -> "SignSamples":
        """Return the same samples with other ``images``."""
        return replace(self, images=images)

    def compute_masks(self, prototypes: Prototypes) -> Tensor:
        """Return each class's outline, resized to the sign's box and feathered by about a pixel."""
        half_size = self.boxes[:, 2:] - self.boxes[:, :2]
        center = self.boxes[:, 2:] + self.boxes[:, :2] - 1
        theta = torch.cat([torch.diag_embed(1 / half_size), (-center / half_size)[..., None]], 2)
        grid = F.affine_grid(theta, [len(self), 1, *self.images.shape[2:]], align_corners=False)
        masks = F.grid_sample(prototypes.outlines[self.labels], grid, align_corners=False)
        return F.avg_pool2d(masks, 3, 1, 1)


def split_by_track(signs: SignSamples, ratios: Sequence[float], seed: int) -> list[SignSamples]:
    """Hold out ``ratios`` of each class's tracks, and return the remainder first.

    The first held-out split gets a track of every class that has two. The remainder keeps one.
    """
    if min(ratios) < 0 or sum(ratios) >= 1:
        raise InputError(
            f"The held-out fractions {list(ratios)} must be non-negative and sum to less than 1."
        )
    generator = np.random.default_rng(seed)
    labels, tracks = signs.labels.numpy(), signs.tracks.numpy()
    split_indices = np.zeros(len(signs), int)
    for label in np.unique(labels):
        remaining_tracks = generator.permutation(np.unique(tracks[labels == label]))
        track_count = len(remaining_tracks)
        for index, ratio in enumerate(ratios, 1):
            held_out_count = min(
                max(round(ratio * track_count), index == 1), len(remaining_tracks) - 1
            )
            split_indices[np.isin(tracks, remaining_tracks[:held_out_count])] = index
            remaining_tracks = remaining_tracks[held_out_count:]
    return [signs[torch.from_numpy(split_indices == index)] for index in range(len(ratios) + 1)]
