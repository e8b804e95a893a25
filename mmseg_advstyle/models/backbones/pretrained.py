"""Strict loading of ImageNet weights into a backbone."""

from typing import Any, override

from mmengine.logging import print_log
from mmengine.model import BaseModule
from mmengine.runner import CheckpointLoader
from torch import Tensor, nn

from ...core.checkpoint import (
    HUB_SCHEME,
    extract_state_dict,
    find_state_dict_mismatches,
    format_mismatches,
    read_checkpoint,
)
from ...errors import InputError


def adapt_stem_weight(weight: Tensor, band_count: int) -> Tensor:
    """Convert RGB filters, (filters, 3, k, k), to ``band_count`` bands, by timm's rule.

    One band gets the sum of the three filters. More bands get them in rotation, scaled so that
    the magnitude of the output stays about the same.
    """
    if band_count == 1:
        return weight.float().sum(1, keepdim=True)
    return weight.float()[:, [band % 3 for band in range(band_count)]] * (3 / band_count)


class PretrainedBackbone(BaseModule):
    """Loads ``init_cfg=dict(type='Pretrained', ...)`` and raises if a weight is missing.

    MMEngine only warns, which would train from random weights without notice. If the first
    convolution takes other than three channels, its RGB filters are adapted to them.
    """

    style_norm_names: tuple[str, ...] = ()
    """The names of the style normalization layers, which ImageNet weights need not cover."""

    @override
    def init_weights(self) -> None:
        config: Any = self.init_cfg
        if not isinstance(config, dict) or config.get("type") != "Pretrained":
            super().init_weights()
            return
        source = str(config["checkpoint"])
        is_remote = "://" in source and not source.startswith(HUB_SCHEME)
        checkpoint = (
            CheckpointLoader.load_checkpoint(source, "cpu")
            if is_remote
            else read_checkpoint(source)
        )
        prefix = config["prefix"].rstrip(".") + "." if config.get("prefix") else ""
        weights = {
            self.map_pretrained_key(key.removeprefix(prefix)): value
            for key, value in extract_state_dict(checkpoint).items()
            if key.startswith(prefix)
        }
        self._adapt_stem(weights)
        optional_prefixes = ("fc.", "classifier.", *(f"{name}." for name in self.style_norm_names))
        mismatches = {
            key: reason
            for key, reason in find_state_dict_mismatches(self, weights).items()
            if not key.startswith(optional_prefixes)
        }
        if mismatches:
            raise InputError(
                f"The weights in {source} do not match this backbone:\n"
                f"{format_mismatches(mismatches)}\n"
                "Give timm's or torchvision's weights for the same architecture."
            )
        common_keys = self.state_dict().keys() & weights.keys()
        self.load_state_dict({key: weights[key] for key in common_keys}, strict=False)
        self._is_init = True
        print_log(f"Loaded the backbone's weights from {source}", logger="current")

    def _adapt_stem(self, weights: dict[str, Tensor]) -> None:
        for name, layer in self.named_modules():
            if isinstance(layer, nn.Conv2d):
                weight = weights.get(f"{name}.weight")
                if weight is not None and weight.shape[1] == 3 != layer.in_channels:
                    weights[f"{name}.weight"] = adapt_stem_weight(weight, layer.in_channels)
                return

    def map_pretrained_key(self, key: str) -> str:
        """Return this backbone's name for a key of timm's or torchvision's model."""
        return key
