"""Cross-entropy at the labels' resolution, without allocating full-resolution logits."""

from typing import Any

import torch
from torch import Tensor

from .upsampling import build_interpolation_matrix, iter_row_chunks


class _UpsampledCrossEntropy(torch.autograd.Function):
    """Computes the gradient with the loss, so backward stores only a tensor of the logits' size."""

    @staticmethod
    def forward(
        ctx: Any, logits: Tensor, labels: Tensor, weights: Tensor, align_corners: bool
    ) -> Tensor:
        batch_size, class_count, input_height, input_width = logits.shape
        height, width = labels.shape[1:]
        vertical = build_interpolation_matrix(input_height, height, align_corners, logits)
        horizontal = build_interpolation_matrix(input_width, width, align_corners, logits)
        weights, targets = weights[:, :, None].to(logits.dtype), labels[:, :, None]

        # The class axis lies between the spatial ones: (B, rows, classes, columns).
        width_upsampled = (logits.transpose(1, 2) @ horizontal.T).flatten(2)
        gradient = torch.zeros_like(width_upsampled)
        sums = logits.new_zeros(batch_size)
        for output_rows, input_rows in iter_row_chunks(logits, (height, width), align_corners):
            matrix = vertical[output_rows, input_rows].expand(batch_size, -1, -1)
            target, weight = targets[:, output_rows], weights[:, output_rows]
            scores = torch.bmm(matrix, width_upsampled[:, input_rows])
            scores = scores.view(batch_size, -1, class_count, width)
            scores -= scores.amax(2, keepdim=True)
            target_scores = scores.gather(2, target)
            exp_sums = scores.exp_().sum(2, keepdim=True)
            # Not in place: compiled by PyTorch 2.11, an output that was mutated gets no gradient.
            sums = sums + ((exp_sums.log() - target_scores) * weight).sum((1, 2, 3))
            if ctx.needs_input_grad[0]:
                score_gradient = scores.mul_(weight / exp_sums).scatter_add_(2, target, -weight)
                gradient[:, input_rows] += torch.bmm(matrix.mT, score_gradient.flatten(2))
        if ctx.needs_input_grad[0]:
            gradient = gradient.view(batch_size, input_height, class_count, width) @ horizontal
            ctx.save_for_backward(gradient.transpose(1, 2))
        return sums

    @staticmethod
    def backward(ctx: Any, output_gradient: Tensor) -> tuple[Tensor, None, None, None]:
        return ctx.saved_tensors[0] * output_gradient.view(-1, 1, 1, 1), None, None, None


def compute_cross_entropy_sums(
    logits: Tensor,
    labels: Tensor,
    align_corners: bool,
    ignore_index: int = 255,
    weights: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """Compute each image's summed cross-entropy and its count of labeled pixels, both (B,).

    Args:
        logits: (B, C, h, w). They are upsampled bilinearly to the labels' size, in float32. A
            single channel represents two classes.
        labels: Class indices, (B, H, W).
        align_corners: As in ``F.interpolate``.
        ignore_index: The label of the pixels excluded from the loss.
        weights: A factor for each pixel's loss, which broadcasts to (B, H, W).
    """
    logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
    if logits.shape[1] == 1:
        logits = torch.cat([torch.zeros_like(logits), logits], 1)  # softmax(0, x) = sigmoid(x)
    is_labeled = labels != ignore_index
    targets = labels.long() * is_labeled
    weights = is_labeled if weights is None else is_labeled * weights
    with torch.autocast(logits.device.type, enabled=False):
        sums = _UpsampledCrossEntropy.apply(logits, targets, weights, align_corners)
    return sums, is_labeled.sum((1, 2))
