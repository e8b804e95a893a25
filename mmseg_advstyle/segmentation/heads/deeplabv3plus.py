"""The decode head of RobustNet's DeepLabV3+, which the AdvStyle paper trains.

MMSegmentation's DeepLabV3+ is a different network: wider, with separable convolutions and dropout.
"""

from collections.abc import Sequence
from typing import Any, override

import torch
import torch.distributed as dist
import torch.nn.functional as F
from mmcv.cnn import ConvModule
from mmseg.registry import MODELS
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from ...errors import InputError
from ...models.convolutions.winograd import apply_convolution
from ...models.row_tiling import apply_in_row_tiles
from ...ops.upsampling import convolve_upsampled
from .base import CrossEntropyHead


@MODELS.register_module()
class DeepLabV3PlusHead(CrossEntropyHead):
    """ASPP on the deepest features, and a decoder that concatenates them with shallow ones.

    Args:
        in_channels: The channel counts of the shallow and of the deep features.
        channels: The width of the ASPP branches and of the decoder.
        low_channels: The width to which the shallow features are projected.
        dilations: The rates of the three 3x3 ASPP branches.
        dropout_ratio: The dropout probability before the classifier.
        fuse_upsampling: Use :func:`convolve_upsampled`, which gives the same result faster.
        **kwargs: See :class:`CrossEntropyHead`. ``in_index`` selects the two feature maps.
    """

    training_only_arguments = ("fuse_upsampling",)

    def __init__(
        self,
        *,
        in_channels: Sequence[int],
        channels: int = 256,
        low_channels: int = 48,
        dilations: Sequence[int] = (6, 12, 18),
        dropout_ratio: float = 0.0,
        fuse_upsampling: bool = True,
        **kwargs: Any,
    ) -> None:
        kwargs.update(input_transform="multiple_select", dropout_ratio=dropout_ratio)
        super().__init__(in_channels=in_channels, channels=channels, **kwargs)
        shallow_channels, deep_channels = in_channels
        build_block = self.build_conv_block
        self.fuse_upsampling = fuse_upsampling
        self.image_pool = build_block(deep_channels, channels, 1)
        self.aspp = nn.ModuleList([build_block(deep_channels, channels, 1)])
        self.aspp.extend(build_block(deep_channels, channels, 3, rate) for rate in dilations)
        self.project = build_block((len(self.aspp) + 1) * channels, channels, 1)
        self.project_low = build_block(shallow_channels, low_channels, 1)
        self.decoder = nn.Sequential(
            build_block(low_channels + channels, channels, 3), build_block(channels, channels, 3)
        )

    @override
    def forward(self, inputs: Sequence[Tensor]) -> Tensor:
        shallow, deep = self._transform_inputs(inputs)
        self._check_batch_size(deep.shape[0])
        shallow = self.project_low(shallow)
        if not self.fuse_upsampling or torch.onnx.is_in_onnx_export():
            context = F.interpolate(
                self._compute_context(deep), shallow.shape[2:], None, "bilinear", self.align_corners
            )
            return self.cls_seg(self.decoder(torch.cat([shallow, context], 1)))

        is_pointwise = isinstance(self.decoder[0].norm, _BatchNorm | nn.Identity | None)
        if self.training or torch.is_grad_enabled() or not is_pointwise:
            all_rows = slice(0, shallow.shape[2])
            return self._decode_rows(shallow, self._compute_context(deep), all_rows)
        context = self._accumulate_context(deep)
        return apply_in_row_tiles(
            lambda rows: self._decode_rows(shallow, context, rows), shallow, halo_size=2
        )

    def _compute_context(self, deep: Tensor) -> Tensor:
        branches = [branch(deep) for branch in self.aspp]
        # Broadcast in the branches' layout, since `cat` of mixed layouts is contiguous.
        pooled = torch.zeros_like(branches[0]) + self._pool_features(deep)
        return self.project(torch.cat([pooled, *branches], 1))

    def _accumulate_context(self, deep: Tensor) -> Tensor:
        """Compute the result of :meth:`_compute_context` with one branch in memory at a time."""
        pooled_weight, *branch_weights = self.project.conv.weight.split(self.channels, 1)
        feature_sum = F.conv2d(self._pool_features(deep), pooled_weight, self.project.conv.bias)
        for branch, weight in zip(self.aspp, branch_weights):
            feature_sum = F.conv2d(branch(deep), weight).add_(feature_sum)
        return _apply_norm_and_activation(self.project, feature_sum)

    def _pool_features(self, deep: Tensor) -> Tensor:
        return self.image_pool(deep.mean((2, 3), keepdim=True))

    def _decode_rows(self, shallow: Tensor, context: Tensor, rows: slice) -> Tensor:
        block: ConvModule = self.decoder[0]
        weights = block.conv.weight.split([shallow.shape[1], context.shape[1]], 1)
        feature_sum = apply_convolution(block.conv, shallow[:, :, rows], weights[0])
        feature_sum += convolve_upsampled(
            context, weights[1], shallow.shape[2:], self.align_corners, rows
        )
        return self.cls_seg(self.decoder[1](_apply_norm_and_activation(block, feature_sum)))

    def _check_batch_size(self, batch_size: int) -> None:
        norm = self.image_pool.norm
        if batch_size == 1 and isinstance(norm, _BatchNorm) and norm.training:
            is_synchronized = isinstance(norm, nn.SyncBatchNorm) and dist.is_initialized()
            if not is_synchronized or dist.get_world_size() == 1:
                raise InputError(
                    "DeepLabV3+ cannot train on a batch of one image: the batch norm of its "
                    "pooling branch would get one value per channel. Set "
                    "train_dataloader.batch_size to 2 or more."
                )


def _apply_norm_and_activation(block: ConvModule, features: Tensor) -> Tensor:
    return block.activate(block.norm(features) if block.with_norm else features)
