"""The base class of this package's decode heads."""

from typing import Any, override

from mmcv.cnn import ConvModule
from mmseg.models.decode_heads.decode_head import BaseDecodeHead
from torch import Tensor, nn

from ...core.structures import Targets, get_label_maps
from ...ops.losses import compute_cross_entropy_sums
from .stock_losses import adapt_stock_losses, check_loss_arguments, complete_loss_config


class CrossEntropyHead(BaseDecodeHead):
    """A head whose loss is the mean cross-entropy over labeled pixels, in float32.

    The loss needs no host synchronization, and no accuracy is computed. Passing ``loss_decode`` or
    ``sampler`` switches to MMSegmentation's loss code.

    Args:
        loss_weight: The weight of the loss, and the default for each entry of ``loss_decode``.
        align_corners: As in ``F.interpolate``.
        **kwargs: See MMSegmentation's ``BaseDecodeHead``.
    """

    def __init__(
        self, *, loss_weight: float = 1.0, align_corners: bool = True, **kwargs: Any
    ) -> None:
        self.uses_stock_loss = "loss_decode" in kwargs or "sampler" in kwargs
        defaults = dict(align_corners=align_corners, norm_cfg=dict(type="BN"), init_cfg=None)
        kwargs["loss_decode"] = complete_loss_config(kwargs.get("loss_decode", {}), loss_weight)
        super().__init__(**{**defaults, **kwargs})
        self.loss_weight = loss_weight
        if self.uses_stock_loss:
            check_loss_arguments(self)
            adapt_stock_losses(self)

    @property
    def has_plain_loss(self) -> bool:
        """Whether the loss is the unweighted mean cross-entropy that augmenters maximize."""
        return not self.uses_stock_loss and self.loss_weight == 1

    def build_conv_block(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int,
        dilation: int = 1,
        **kwargs: Any,
    ) -> ConvModule:
        """Build a convolution, norm and activation that keep the spatial size."""
        kwargs.update(dilation=dilation, norm_cfg=self.norm_cfg, act_cfg=self.act_cfg)
        padding = dilation * (kernel_size // 2)
        return ConvModule(in_channels, out_channels, kernel_size, padding=padding, **kwargs)

    @override
    def init_weights(self) -> None:
        super().init_weights()
        if self.init_cfg is None:
            for layer in self.modules():
                if isinstance(layer, nn.Conv2d):
                    # Sampled contiguously, so that a seed gives the same weights in any layout.
                    weight = nn.init.kaiming_normal_(layer.weight.new_empty(layer.weight.shape))
                    layer.weight.data.copy_(weight)
                    if layer.bias is not None:
                        nn.init.zeros_(layer.bias)

    @override
    def loss_by_feat(self, seg_logits: Tensor, batch_data_samples: Targets) -> dict[str, Tensor]:
        if self.uses_stock_loss:
            return super().loss_by_feat(seg_logits.float(), batch_data_samples)
        labels = self.select_loss_labels(get_label_maps(batch_data_samples), seg_logits)
        sums, counts = compute_cross_entropy_sums(
            seg_logits, labels, self.align_corners, self.ignore_index
        )
        return {"loss_ce": self.loss_weight * sums.sum() / counts.sum().clamp(min=1)}

    def select_loss_labels(self, labels: Tensor, logits: Tensor) -> Tensor:
        """Return ``labels`` at the resolution at which the loss is computed."""
        return labels
