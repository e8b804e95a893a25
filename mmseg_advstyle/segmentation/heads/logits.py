"""The head of a network that already returns logits."""

from collections.abc import Sequence
from typing import Any, override

from mmseg.registry import MODELS
from torch import Tensor, nn

from ...errors import InputError
from .base import CrossEntropyHead


@MODELS.register_module()
class LogitsHead(CrossEntropyHead):
    """Adds the loss and the upsampling to the logits of an external network. It has no parameters.

    Args:
        num_classes: The number of classes.
        align_corners: As in ``F.interpolate``, for logits that are smaller than the image.
        **kwargs: See :class:`CrossEntropyHead`.
    """

    def __init__(self, num_classes: int, *, align_corners: bool = False, **kwargs: Any) -> None:
        kwargs.update(in_channels=1, channels=1, dropout_ratio=0.0)
        super().__init__(num_classes=num_classes, align_corners=align_corners, **kwargs)
        self.conv_seg = nn.Identity()  # the layer at which regularizers record the logits

    @override
    def forward(self, inputs: Sequence[object]) -> Tensor:
        logits = inputs[0]
        if not isinstance(logits, Tensor) or logits.dim() != 4:
            actual = tuple(logits.shape) if isinstance(logits, Tensor) else type(logits).__name__
            raise InputError(
                f"LogitsHead expects logits of shape (B, classes, h, w), got {actual}. For "
                "Mask2Former, use MaskClassificationHead."
            )
        if logits.shape[1] != self.out_channels:
            raise InputError(
                f"The network returns {logits.shape[1]} channels, but model.decode_head expects "
                f"{self.out_channels}. Set the same class count in model.backbone and "
                "model.decode_head."
            )
        return self.conv_seg(logits)
