"""Defaults and checks for MMSegmentation's losses on a decode head."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any, TypeGuard

from mmengine.utils.dl_utils import mmcv_full_available
from mmseg.models.decode_heads.decode_head import BaseDecodeHead
from mmseg.models.losses import CrossEntropyLoss, DiceLoss, FocalLoss
from torch import nn

from ...errors import InputError

LossConfig = Mapping[str, Any]


def complete_loss_config(
    config: LossConfig | Sequence[LossConfig], loss_weight: float
) -> list[dict[str, Any]] | dict[str, Any]:
    """Fill in ``loss_weight``, and the mean cross-entropy where ``config`` names no type."""

    def complete_entry(entry: LossConfig) -> dict[str, Any]:
        default = {} if "type" in entry else dict(type="CrossEntropyLoss", avg_non_ignore=True)
        return {**default, "loss_weight": loss_weight, **entry}

    if isinstance(config, Mapping):
        return complete_entry(config)
    return [complete_entry(entry) for entry in config]


def _list_losses(head: BaseDecodeHead) -> list[nn.Module]:
    losses = getattr(head, "loss_decode", nn.ModuleList())
    return list(losses) if isinstance(losses, nn.ModuleList) else [losses]


def check_loss_arguments(head: BaseDecodeHead) -> None:
    """Raise ``InputError`` for a loss that ``BaseDecodeHead.loss_by_feat`` cannot call."""
    for loss in _list_losses(head):
        try:
            inspect.signature(loss.forward).bind(None, None, weight=None, ignore_index=None)
        except TypeError as error:
            raise InputError(
                f"loss_decode: {type(loss).__name__} does not take the arguments `weight` and "
                f"`ignore_index`, which {type(head).__name__} passes. For OHEM, give the head "
                "sampler=dict(type='OHEMPixelSampler', thresh=0.7) instead."
            ) from error


def _is_softmax_cross_entropy(loss: nn.Module) -> TypeGuard[CrossEntropyLoss]:
    return isinstance(loss, CrossEntropyLoss) and not (loss.use_sigmoid or loss.use_mask)


def adapt_stock_losses(head: BaseDecodeHead) -> None:
    """Make class weights work with ``avg_non_ignore=True``, on which MMSegmentation raises."""
    for loss in filter(_is_softmax_cross_entropy, _list_losses(head)):
        if loss.class_weight is not None:
            loss.avg_non_ignore = False  # the weighted mean excludes ignored pixels anyway


def check_stock_losses(head: BaseDecodeHead) -> None:
    """Raise ``InputError`` for a loss that does not support the head's channel count or device."""
    for loss in _list_losses(head):
        name = type(loss).__name__
        # DiceLoss one-hot encodes the labels, so a single channel would learn class 0.
        if head.out_channels == 1 and isinstance(loss, DiceLoss):
            raise InputError(
                f"loss_decode: {name} needs one channel for each class, but the head has "
                "out_channels=1. Set out_channels=2, or use "
                "dict(type='CrossEntropyLoss', use_sigmoid=True)."
            )
        if _is_softmax_cross_entropy(loss) and loss.class_weight is not None:
            weight_count = len(loss.class_weight)
            if weight_count != head.out_channels:
                raise InputError(
                    f"loss_decode.class_weight has {weight_count} values, but the head has "
                    f"{head.out_channels} channels. Give one weight for each class."
                )
        if isinstance(loss, FocalLoss) and head.out_channels > 1 and not _has_focal_kernel(head):
            raise InputError(
                f"loss_decode: MMSegmentation's {name} needs a GPU and MMCV's compiled operators. "
                "Use class_weight, or sampler=dict(type='OHEMPixelSampler', thresh=0.7)."
            )


def _has_focal_kernel(head: BaseDecodeHead) -> bool:
    return next(head.parameters()).is_cuda and mmcv_full_available()
