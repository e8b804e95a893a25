"""Procedural rust, fading, graffiti and damage: seeded, masked and graded by severity."""

from abc import abstractmethod
from typing import override

import torch
import torch.nn.functional as F
from mmengine.registry import TRANSFORMS
from torch import Tensor

from ..errors import InputError
from .stylizers.pipeline import SignTransform
from .stylizers.surface import (
    RandomSource,
    apply_binomial_blur,
    build_coordinate_grid,
    compute_luminance,
    compute_masked_mean,
    erode_mask,
    normalize_exposure,
    restore_exposure,
)


def sample_fractal_noise(
    rng: RandomSource, reference: Tensor, cells: tuple[int, ...] = (4, 8, 16)
) -> Tensor:
    """Return multi-scale smooth noise with mean 0 and standard deviation 1 in each image."""
    layers = [
        F.interpolate(
            rng.uniform(-1, 1, len(reference), 1, n, n), reference.shape[2:], mode="bicubic"
        )
        * n**-0.3
        for n in cells
    ]
    noise = torch.stack(layers).sum(0)
    return (noise - noise.mean((2, 3), True)) / noise.std((2, 3), keepdim=True)


def sample_curve_distances(rng: RandomSource, reference: Tensor, bend: float) -> Tensor:
    """Return each pixel's distance from a random sinusoidal stroke, in normalized coordinates."""
    image_count, (x, y) = len(reference), build_coordinate_grid(reference)
    angle = rng.uniform(0, 2 * torch.pi, image_count)
    x, y = x - rng.uniform(-0.45, 0.45, image_count), y - rng.uniform(-0.45, 0.45, image_count)
    tangential, normal = x * angle.cos() + y * angle.sin(), y * angle.cos() - x * angle.sin()
    frequency = rng.uniform(2, 7, image_count)
    phase = tangential * frequency + rng.uniform(0, 2 * torch.pi, image_count)
    derivative = bend * frequency * phase.cos()
    normal_distance = (normal - bend * phase.sin()) / (1 + derivative**2).sqrt()
    return torch.hypot(
        normal_distance, (tangential.abs() - rng.uniform(0.35, 0.8, image_count)).clamp_min(0)
    )


class Degradation(SignTransform):
    """Degrades the surface of a sign, keeping the image's exposure.

    Args:
        severity: From 0, which changes nothing, to 1.
        symbol_cover: The maximum occluded fraction of the symbol, so that the label stays valid.
    """

    def __init__(self, severity: float = 0.5, symbol_cover: float = 0.35, prob: float = 1) -> None:
        super().__init__(prob)
        if not (0 <= severity <= 1 and 0 <= symbol_cover <= 1):
            raise InputError(
                f"severity and symbol_cover must be in [0, 1], got {severity} and {symbol_cover}."
            )
        self.severity, self.symbol_cover = severity, symbol_cover

    @abstractmethod
    def apply_degradation(
        self, normalized_images: Tensor, masks: Tensor, rng: RandomSource
    ) -> Tensor:
        """Return the degraded version of exposure-normalized images."""

    def blend_occlusion(
        self, normalized_images: Tensor, color: Tensor, opacity: Tensor, masks: Tensor
    ) -> Tensor:
        """Blend ``color`` in, with the opacity lowered to keep the symbol's occlusion in bounds."""
        symbol = erode_mask(masks)
        factor = (
            self.symbol_cover / compute_masked_mean(opacity, symbol).clamp_min(1e-6)
        ).clamp_max(1)
        return normalized_images.lerp(color, opacity * torch.where(symbol > 0, factor, 1))

    @override
    def apply(self, images: Tensor, masks: Tensor, seed: int) -> Tensor:
        if not self.severity:
            return images
        rng, results = RandomSource(seed, images.device), []
        for batch, mask in zip(images.split(256), masks.split(256)):
            normalized_images, exposures = normalize_exposure(batch, mask)
            results.append(
                restore_exposure(
                    normalized_images.lerp(
                        self.apply_degradation(normalized_images, mask, rng), mask
                    ),
                    exposures,
                )
            )
        return torch.cat(results)


@TRANSFORMS.register_module()
class SignRust(Degradation):
    """Brown rust patches, concentrated at the rim and the bolts, with vertical streaks below."""

    @override
    def apply_degradation(
        self, normalized_images: Tensor, masks: Tensor, rng: RandomSource
    ) -> Tensor:
        image_count, (x, y) = len(normalized_images), build_coordinate_grid(normalized_images)
        bolts = (-(x**2 + (y.abs() - 0.5) ** 2) / 0.02).exp()
        noise_field = (
            sample_fractal_noise(rng, normalized_images) + 0.5 * (1 - erode_mask(masks)) + bolts
        )
        crust = ((noise_field - 2.0 + 2.2 * self.severity) * 2.5).clamp(0, 1) * masks
        streak, rows = torch.zeros_like(crust[:, :, 0]), []
        for row in crust.unbind(2):
            rows.append(streak := torch.maximum(row, streak * 0.03 ** (1 / crust.shape[2])))
        streaks = torch.stack(rows, 2) * rng.uniform(0.4, 1, image_count, 1, 1, crust.shape[3])
        stain = (self.severity * (0.35 + apply_binomial_blur(streaks))).clamp_max(1)
        stained = normalized_images * (
            1 - stain * normalized_images.new_tensor([0.15, 0.42, 0.7]).view(3, 1, 1)
        )
        dark_color, bright_color = normalized_images.new_tensor(
            [[0.25, 0.11, 0.06], [0.72, 0.36, 0.13]]
        ).view(2, 3, 1, 1)
        grain = rng.uniform(0.25, 0.75, image_count) + 0.25 * sample_fractal_noise(
            rng, normalized_images, (10, 20)
        )
        return self.blend_occlusion(
            stained, dark_color.lerp(bright_color, grain.clamp(0, 1)), crust, masks
        )


@TRANSFORMS.register_module()
class SignFading(Degradation):
    """Sun-bleached paint: non-uniform desaturation, strongest for red, and a raised black level."""

    @override
    def apply_degradation(
        self, normalized_images: Tensor, masks: Tensor, rng: RandomSource
    ) -> Tensor:
        strength_map = rng.uniform(0.85, 1.1, len(normalized_images)) + 0.12 * sample_fractal_noise(
            rng, normalized_images, (3, 6)
        )
        amount = (self.severity * strength_map).clamp(0, 1)
        redness = (normalized_images[:, :1] - normalized_images[:, 1:].amax(1, True)).clamp(
            0, 0.5
        ) * 2
        desaturated = normalized_images.lerp(
            compute_luminance(normalized_images), (amount * (0.8 + 0.4 * redness)).clamp_max(1)
        )
        faded_color = normalized_images.new_tensor([0.92, 0.9, 0.82]).view(3, 1, 1)
        return desaturated.lerp(faded_color, amount * (0.65 + 0.25 * redness))


@TRANSFORMS.register_module()
class SignGraffiti(Degradation):
    """Sprayed strokes with soft edges, and a sticker with probability 0.5."""

    @override
    def apply_degradation(
        self, normalized_images: Tensor, masks: Tensor, rng: RandomSource
    ) -> Tensor:
        image_count, (x, y) = len(normalized_images), build_coordinate_grid(normalized_images)
        spray_color = rng.uniform(0, 1, image_count, 3) ** 2 * rng.uniform(0.2, 1, image_count)
        opacity = torch.zeros_like(masks)
        for _ in range(1 + round(3 * self.severity)):
            width = rng.uniform(0.06, 0.11, image_count) * self.severity**0.5
            stroke = (-((sample_curve_distances(rng, normalized_images, 0.15) / width) ** 4)).exp()
            opacity = torch.maximum(opacity, stroke)
        left, top = rng.uniform(-0.55, 0.55, 2 * image_count).chunk(2)
        half_width, half_height = (rng.uniform(0.1, 0.25, 2 * image_count) * self.severity).chunk(2)
        inside = ((x - left).abs() < half_width) & ((y - top).abs() < half_height)
        sticker = (inside & (rng.uniform(0, 1, image_count) < 0.5)).float()
        sticker_color = rng.uniform(0.3, 1, image_count, 3) + 0.1 * sample_fractal_noise(
            rng, normalized_images, (16,)
        )
        return self.blend_occlusion(
            normalized_images,
            spray_color.lerp(sticker_color, sticker),
            opacity.maximum(sticker),
            masks,
        )


@TRANSFORMS.register_module()
class SignDamage(Degradation):
    """A bent plate with scratches, peeled patches and holes."""

    @override
    def apply_degradation(
        self, normalized_images: Tensor, masks: Tensor, rng: RandomSource
    ) -> Tensor:
        image_count, (x, y) = len(normalized_images), build_coordinate_grid(normalized_images)
        warped_coordinates = [
            axis + 0.04 * self.severity * sample_fractal_noise(rng, normalized_images, (4,))
            for axis in (x, y)
        ]
        grid = torch.cat(warped_coordinates, 1).permute(0, 2, 3, 1)
        warped_images = F.grid_sample(
            normalized_images, grid, padding_mode="border", align_corners=False
        )
        exposed_metal = (
            (sample_fractal_noise(rng, normalized_images) - 2.4 + 1.8 * self.severity) * 4
        ).clamp(0, 1)
        holes = torch.zeros_like(masks)
        for _ in range(1 + round(4 * self.severity)):
            exposed_metal = exposed_metal.maximum(
                (-((sample_curve_distances(rng, normalized_images, 0.01) / 0.03) ** 2)).exp()
            )
            left, top = rng.uniform(-0.6, 0.6, 2 * image_count).chunk(2)
            holes = holes.maximum((-((torch.hypot(x - left, y - top) / 0.07) ** 4)).exp())
        metal_color = rng.uniform(0.45, 0.75, image_count) * (1 - 0.9 * holes)
        return self.blend_occlusion(
            warped_images, metal_color.expand_as(warped_images), exposed_metal.maximum(holes), masks
        )
