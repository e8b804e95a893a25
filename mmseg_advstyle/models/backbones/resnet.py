"""MMSegmentation's ResNet, with style normalization layers where RobustNet has them."""

from typing import Any, override

import torch.nn.functional as F
from mmseg.models.backbones import ResNet
from mmseg.registry import MODELS
from torch import Tensor, nn

from ...errors import InputError
from ..row_tiling import split_into_stages
from .pretrained import PretrainedBackbone


class _BlockWithNorm(nn.Module):
    """A residual block with ``style_norm`` before its last ReLU, and the same parameter names.

    MMSegmentation's plugins cannot do this, because they run before the residual sum.
    """

    def __init__(self, block: nn.Module, style_norm: nn.Module) -> None:
        super().__init__()
        self.layer_names = [
            (f"conv{i}", getattr(block, f"norm{i}_name"))
            for i in (1, 2, 3)
            if hasattr(block, f"conv{i}")
        ]
        for names in self.layer_names:
            for name in names:
                self.add_module(name, getattr(block, name))
        self.style_norm = style_norm

    @override
    def forward(self, features: Tensor) -> Tensor:
        result = features
        for index, (conv, norm) in enumerate(self.layer_names):
            result = getattr(self, norm)(getattr(self, conv)(F.relu_(result) if index else result))
        result += features
        return F.relu(self.style_norm(result))  # not in place: ISW reads the norm's output


@MODELS.register_module()
class DGResNet(PretrainedBackbone, ResNet):
    """A ResNet that takes timm's and torchvision's weights, and optionally normalizes style.

    Args:
        depth: The number of layers, such as 50.
        style_norm: The config of a layer that replaces the stem's norm and follows the last
            residual sum of stages 1 and 2: ``InstanceNorm`` (IBN, ISW), ``SwitchableWhitening``
            or ``IterNorm``. At the stem it inherits the pretrained scale and shift.
        **kwargs: See MMSegmentation's ``ResNet``.
    """

    def __init__(self, depth: int, style_norm: dict[str, Any] | None = None, **kwargs: Any) -> None:
        super().__init__(depth=depth, **kwargs)
        if style_norm is None:
            return
        if self.deep_stem or self.plugins:
            raise InputError(
                f"DGResNet: style_norm needs deep_stem=False and plugins=None, got "
                f"deep_stem={self.deep_stem} and plugins={self.plugins}."
            )

        def build_norm(channels: int) -> nn.Module:
            return MODELS.build(dict(style_norm, num_features=channels))

        self.add_module(self.norm1_name, build_norm(self.stem_channels))
        self.relu = nn.ReLU()
        self.style_norm_names = (self.norm1_name,)
        for index, name in enumerate(self.res_layers[:2]):
            stage = getattr(self, name)
            channels = self.base_channels * 2**index * self.block.expansion
            stage[-1] = _BlockWithNorm(stage[-1], build_norm(channels))
            self.style_norm_names += (f"{name}.{len(stage) - 1}.style_norm",)
        self._freeze_stages()

    def list_stages(self) -> list[nn.Module]:
        """List the sequential stages, each of which produces one output of the backbone."""
        stem = [self.stem] if self.deep_stem else [self.conv1, self.norm1, self.relu]
        layers = [getattr(self, name) for name in self.res_layers]
        return split_into_stages([*stem, self.maxpool], layers, self.out_indices)
