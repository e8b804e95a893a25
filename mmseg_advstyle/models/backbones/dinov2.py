"""DINOv2 from timm, frozen, with low-rank adapters from PEFT."""

from collections.abc import Sequence
from typing import Any, override

import torch
import torch.nn.functional as F
from mmseg.registry import MODELS
from torch import Tensor

from ...core.environment import import_optional
from ...errors import InputError
from .adapters import AdaptableBackbone

_ANTIALIAS_KEY = "antialias"  # a state-dict key, present only if the setting is on


@MODELS.register_module()
class DINOv2(AdaptableBackbone):
    """Returns the normalized patch tokens of selected blocks, each as a feature map (B, C, h, w).

    The frozen weights keep timm's names in checkpoints, below ``vit.``.

    Args:
        arch: timm's name of the architecture.
        in_channels: The number of bands. Unless it is 3, the patch embedding is trained too.
        out_indices: The blocks to return. Those after the last are never run.
        stride: The side of a patch in input pixels. The image is resized to a whole number of
            patches, so any size works. A smaller stride resolves finer detail at a higher cost.
        rank: The rank of the adapters. With 0, the backbone is entirely frozen.
        target_modules: The linear layers of each block that get an adapter.
        first_block: The first block that gets adapters.
        adapter_init: ``lora`` or ``soma``; see :class:`AdaptableBackbone`.
        antialias: Resize the position embeddings with timm's antialiased bicubic filter. The
            setting is saved with the weights, and a loaded checkpoint's value replaces it.
        init_cfg: ``dict(type='Pretrained', checkpoint='hf://timm/<arch>.lvd142m')``.
        **kwargs: For ``timm.create_model``.
    """

    training_only_arguments = (*AdaptableBackbone.training_only_arguments, "antialias")

    def __init__(
        self,
        arch: str = "vit_small_patch14_dinov2",
        *,
        in_channels: int = 3,
        out_indices: Sequence[int] = (2, 5, 8, 11),
        stride: int = 14,
        rank: int = 8,
        target_modules: Sequence[str] = ("qkv", "proj", "fc1", "fc2"),
        first_block: int = 0,
        adapter_init: str = "lora",
        antialias: bool = False,
        init_cfg: dict[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(adapter_init, init_cfg)
        timm = import_optional("timm", "DINOv2")
        if arch not in (architectures := timm.list_models("vit_*_dinov2")):
            raise InputError(
                f"DINOv2 has no arch {arch!r}. Choose from {', '.join(architectures)}."
            )
        self.vit: Any = timm.create_model(
            arch, num_classes=0, **{"in_chans": in_channels, **kwargs}
        )
        self.vit.requires_grad_(False)
        # Further bands share the three pretrained filters, so only training can separate them.
        self.vit.patch_embed.requires_grad_(in_channels != 3)
        depth = len(self.vit.blocks)
        if not out_indices or not all(0 <= index < depth for index in out_indices):
            raise InputError(
                f"DINOv2: out_indices of {arch} must be from 0 to {depth - 1}, got {out_indices}."
            )
        self.out_indices = sorted(out_indices)
        self.stride = stride
        self.antialias = antialias
        if rank:
            blocks = self.vit.blocks[: self.out_indices[-1] + 1]
            self.add_adapters(blocks, rank, target_modules, first_block)
        self.register_state_dict_post_hook(_store_antialias)
        self.register_load_state_dict_pre_hook(_restore_antialias)

    @override
    def init_weights(self) -> None:
        # The initial weights do not determine `antialias`.
        antialias, self.antialias = self.antialias, False
        super().init_weights()
        self.antialias = antialias

    @override
    def map_pretrained_key(self, key: str) -> str:
        return f"vit.{key}"

    def _embed_patches(self, images: Tensor) -> tuple[Tensor, torch.Size]:
        """Return the tokens and the grid size. timm's embedding needs a filter that ONNX lacks."""
        vit, patch_size = self.vit, self.vit.patch_embed.patch_size[0]
        # Ceiling division, in a form that the ONNX exporter traces.
        size = [(side + self.stride - 1) // self.stride * patch_size for side in images.shape[2:]]
        patches = vit.patch_embed.proj(F.interpolate(images, size, mode="bilinear"))
        grid, native_grid = patches.shape[2:], vit.patch_embed.grid_size
        patch_count = native_grid[0] * native_grid[1]
        positions = vit.pos_embed[:, -patch_count:].transpose(1, 2).reshape(1, -1, *native_grid)
        if self.antialias:
            positions = _resize_antialiased(positions, grid)
        else:
            positions = F.interpolate(positions, grid, mode="bicubic")
        tokens = (patches + positions).flatten(2)
        prefix = vit.cls_token if vit.no_embed_class else vit.cls_token + vit.pos_embed[:, :1]
        if vit.reg_token is not None:
            prefix = torch.cat([prefix, vit.reg_token], 1)
        return torch.cat([prefix.expand(tokens.shape[0], -1, -1), tokens.transpose(1, 2)], 1), grid

    @override
    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        tokens, grid = self._embed_patches(images)
        feature_maps = []
        for index in range(self.out_indices[-1] + 1):
            tokens = self.vit.blocks[index](tokens)
            if index in self.out_indices:
                patches = self.vit.norm(tokens[:, self.vit.num_prefix_tokens :])
                feature_maps.append(
                    patches.reshape(-1, *grid, self.vit.embed_dim).permute(0, 3, 1, 2)
                )
        return tuple(feature_maps)


def _build_bicubic_matrix(input_size: int, output_size: int, device: torch.device) -> Tensor:
    """Build the weights (output_size, input_size) of antialiased bicubic resizing on one axis."""
    outputs = torch.arange(output_size, device=device) + 0.5
    inputs = torch.arange(input_size, device=device) + 0.5
    scale = input_size / (outputs[-1] + 0.5)  # a tensor, so that an export keeps the size dynamic
    distance = (outputs[:, None] * scale - inputs).abs() / scale.clamp(min=1)
    # Keys' cubic kernel with a = -0.5, widened by the scale when it downsamples.
    inner = (1.5 * distance - 2.5) * distance * distance + 1
    outer = ((2.5 - 0.5 * distance) * distance - 4) * distance + 2
    weights = torch.where(distance < 1, inner, outer * (distance < 2))
    return weights / weights.sum(1, keepdim=True)


def _resize_antialiased(feature_maps: Tensor, size: Sequence[int]) -> Tensor:
    """Compute ``F.interpolate(mode="bicubic", antialias=True)`` with operators that ONNX has."""
    rows = _build_bicubic_matrix(feature_maps.shape[2], size[0], feature_maps.device)
    columns = _build_bicubic_matrix(feature_maps.shape[3], size[1], feature_maps.device)
    with torch.autocast(feature_maps.device.type, enabled=False):
        return (rows @ feature_maps.float() @ columns.T).to(feature_maps.dtype)


def _store_antialias(
    module: DINOv2, state_dict: dict[str, Any], prefix: str, *args: object
) -> None:
    if module.antialias:
        state_dict[prefix + _ANTIALIAS_KEY] = module.vit.pos_embed.new_ones((), dtype=torch.bool)


def _restore_antialias(
    module: DINOv2, state_dict: dict[str, Any], prefix: str, *args: object
) -> None:
    if prefix + "vit.pos_embed" in state_dict:
        module.antialias = state_dict.pop(prefix + _ANTIALIAS_KEY, None) is not None
