"""The losses of Gatys et al. on the first layers of VGG-16."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ...core.checkpoint import (
    HUB_SCHEME,
    extract_state_dict,
    find_state_dict_mismatches,
    format_mismatches,
    read_checkpoint,
)
from ...core.device import autocast
from ...errors import InputError
from .surface import RandomSource, init_conv_weights

_FEATURE_LAYERS = (1, 6, 11)
"""relu1_1, relu2_1 and relu3_1. Deeper maps of a small image are too small for a covariance."""


def _read_weights(source: str) -> dict[str, Tensor]:
    try:
        return extract_state_dict(read_checkpoint(source))
    except InputError as error:
        if not source.startswith(HUB_SCHEME):
            raise
        raise InputError(
            f"Could not download {source}. Fetch its model.safetensors from Hugging Face, and add "
            "--cfg-options stylizer.weights=FILE. To work without VGG-16, add --cfg-options "
            "stylizer.type=TextureStylizer."
        ) from error


class PerceptualFeatures(NamedTuple):
    """The content features and the Gram matrices of a batch."""

    content: Tensor
    grams: list[Tensor]


class PerceptualLoss(nn.Module):
    """Style and content losses for each image of a batch, under masks.

    Args:
        weights: VGG-16 in torchvision's naming, as a file or ``hf://<repository>``. ``None``
            gives random filters.
    """

    def __init__(self, weights: str | None, precision: str = "auto") -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for in_channels, out_channels in ((3, 64), (64, 64), (64, 128), (128, 128), (128, 256)):
            layers += [nn.Conv2d(in_channels, out_channels, 3, padding=1), nn.ReLU(inplace=True)]
            layers += [nn.AvgPool2d(2)] if in_channels == out_channels else []
        self.features, self.precision = nn.Sequential(*layers), precision
        init_conv_weights(self, RandomSource(0, torch.device("cpu"))).requires_grad_(False)
        if weights:
            expected = self.state_dict()
            state_dict = {
                key: value for key, value in _read_weights(str(weights)).items() if key in expected
            }
            if mismatches := find_state_dict_mismatches(self, state_dict):
                raise InputError(f"{weights} is not VGG-16:\n{format_mismatches(mismatches)}")
            self.load_state_dict(state_dict)

    def extract_features(self, images: Tensor, masks: Tensor) -> PerceptualFeatures:
        """Return the deepest features, and each layer's Gram matrix over the masked positions."""
        mean, std = images.new_tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[
            ..., None, None
        ]
        values = ((images - mean) / std).contiguous(memory_format=torch.channels_last)
        grams = []
        with autocast(self.precision, images.device):
            for index, layer in enumerate(self.features):
                values = layer(values)
                if index in _FEATURE_LAYERS:
                    weights = F.adaptive_avg_pool2d(masks, values.shape[2:])
                    weights = (weights / weights.sum((2, 3), True).clamp_min(1e-6)).sqrt()
                    rows = (values * weights.to(values.dtype)).permute(0, 2, 3, 1).flatten(1, 2)
                    grams.append((rows.transpose(1, 2) @ rows).float())
        return PerceptualFeatures(values.float(), grams)

    def forward(
        self, images: Tensor, masks: Tensor, targets: PerceptualFeatures
    ) -> tuple[Tensor, Tensor]:
        """Return each image's style and content loss, both relative to the target's norm."""

        def compute_relative_error(value: Tensor, target: Tensor) -> Tensor:
            squared_error = (value - target).square().flatten(1).sum(1)
            return squared_error / target.square().flatten(1).sum(1).clamp_min(1e-9)

        features = self.extract_features(images, masks)
        style = torch.stack(list(map(compute_relative_error, features.grams, targets.grams))).mean(
            0
        )
        return style, compute_relative_error(features.content, targets.content)
