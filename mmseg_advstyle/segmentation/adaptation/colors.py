"""Color changes of a model's normalized images."""

from torch import Tensor

from ...engine.wrapper import DGWrapper
from ...ops.perturbation import perturb_colors


def perturb_images(images: Tensor, model: DGWrapper, strength: float) -> Tensor:
    """Apply :func:`perturb_colors` to the normalized ``images``, unless ``strength`` is 0."""
    if not strength:
        return images
    normalization = model.normalization
    pixels = normalization.denormalize(images) / 255
    return normalization.normalize(perturb_colors(pixels, strength) * 255)
