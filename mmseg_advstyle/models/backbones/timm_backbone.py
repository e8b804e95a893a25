"""Any of timm's networks as a backbone, trained in full or through adapters."""

import inspect
from collections.abc import Sequence
from typing import Any, Self, override

import torch
from mmengine.dist import get_world_size
from mmseg.registry import MODELS
from torch import Tensor, nn

from ...core.environment import import_optional
from ...errors import InputError
from ...ops.resizing import resize_to_multiple
from .adapters import AdaptableBackbone

# The arguments with which timm's transformers accept any input size.
_DYNAMIC_SIZE_ARGUMENTS = {"dynamic_img_size": True, "strict_img_size": False}


@MODELS.register_module()
class DGTimmBackbone(AdaptableBackbone):
    """Returns the feature maps (B, C, h, w) of a timm network.

    For a vision transformer, these are the normalized patch tokens of selected blocks, and the
    image is resized to a whole number of patches.

    Args:
        arch: timm's name of the architecture.
        out_indices: The stages to return, or the blocks of a vision transformer.
        rank: With ``None``, all weights are trained. Otherwise they are frozen, with their batch
            statistics, and adapters of this rank are trained.
        target_modules: The names of the layers that get an adapter, such as ``qkv``. By default,
            all linear layers and ungrouped convolutions after the stem.
        first_block: The first block of a vision transformer that gets adapters.
        adapter_init: ``lora`` or ``soma``; see :class:`AdaptableBackbone`.
        in_channels: The number of bands. Unless it is 3, the first convolution is always trained.
        norm_cfg: With ``dict(type='SyncBN')``, batch norm is synchronized among the ranks.
        init_cfg: ``dict(type='Pretrained', checkpoint='hf://timm/<arch>.<tag>')``.
        **kwargs: For ``timm.create_model``, such as ``output_stride``.
    """

    def __init__(
        self,
        arch: str,
        *,
        out_indices: Sequence[int],
        rank: int | None = None,
        target_modules: Sequence[str] | None = None,
        first_block: int = 0,
        adapter_init: str = "lora",
        in_channels: int = 3,
        norm_cfg: dict[str, Any] | None = None,
        init_cfg: dict[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(adapter_init, init_cfg)
        timm = import_optional("timm", "DGTimmBackbone")
        if not timm.is_model(arch):
            raise InputError(f"DGTimmBackbone: timm has no arch {arch!r}. See timm.list_models().")
        kwargs.update(pretrained=False, in_chans=in_channels)
        with torch.device("meta"):
            classifier = timm.create_model(arch, **kwargs)
        self._classifier_keys = set(classifier.state_dict())
        parameters = inspect.signature(type(classifier)).parameters
        kwargs = {k: v for k, v in _DYNAMIC_SIZE_ARGUMENTS.items() if k in parameters} | kwargs
        self.is_vit = "dynamic_img_size" in parameters and hasattr(classifier, "num_prefix_tokens")
        patch_size = getattr(getattr(classifier, "patch_embed", None), "patch_size", 1)
        self.patch_size: int = timm.layers.to_2tuple(patch_size)[0]
        self.out_indices = list(out_indices)
        count = len(classifier.feature_info)
        if not out_indices or not all(0 <= index < count for index in out_indices):
            raise InputError(
                f"DGTimmBackbone: out_indices of {arch} must be from 0 to {count - 1}, got "
                f"{out_indices}."
            )
        if self.is_vit:  # `features_only` would omit the final norm
            network = timm.create_model(arch, **kwargs)
            network.prune_intermediate_layers(self.out_indices)
        else:
            network = timm.create_model(
                arch, features_only=True, out_indices=tuple(out_indices), **kwargs
            )
        self.is_frozen = rank is not None
        self.is_synchronized = (norm_cfg or {}).get("type") == "SyncBN" and not self.is_frozen
        self.timm_model: Any = network.requires_grad_(not self.is_frozen)
        # timm's feature extractors nest the classifier, or flatten its containers with "_".
        self._keys_by_flat_key = {
            key.removeprefix("model.").replace(".", "_"): f"timm_model.{key}"
            for key in network.state_dict()
        }
        if rank:
            self.add_adapters(network, rank, target_modules, first_block)
        if in_channels != 3:  # further bands share the three pretrained filters
            next(m for m in network.modules() if isinstance(m, nn.Conv2d)).requires_grad_()

    @override
    def init_weights(self) -> None:
        super().init_weights()
        # Only when training starts: loading a model reverts SyncBN, which would drop the
        # activations that timm's norm layers contain.
        if self.is_synchronized and get_world_size() > 1:
            from timm.layers import convert_sync_batchnorm

            convert_sync_batchnorm(self.timm_model)

    @override
    def map_pretrained_key(self, key: str) -> str:
        unused_key = f"classifier.{key}" if key in self._classifier_keys else key
        return self._keys_by_flat_key.get(key.replace(".", "_"), unused_key)

    @override
    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.timm_model.train(mode and not self.is_frozen)
        return self

    @override
    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        images = resize_to_multiple(images, self.patch_size)
        if self.is_vit:
            return tuple(
                self.timm_model.forward_intermediates(
                    images, indices=self.out_indices, norm=True, intermediates_only=True
                )
            )
        feature_maps = self.timm_model(images)
        if getattr(self.timm_model, "output_fmt", None) == "NHWC":
            return tuple(features.permute(0, 3, 1, 2) for features in feature_maps)
        return tuple(feature_maps)
