"""Detection of models that can be compiled as whole graphs and replayed as CUDA graphs."""

from torch import nn

# Modules whose layers read no device value, and branch on no changing host state.
_STATIC_MODULE_PREFIXES = (
    *("torch.nn.", "timm.", "peft.", "mmcv.cnn.", "mmengine.model.", "mmseg_advstyle."),
    "mmengine.utils.dl_utils.parrots_wrapper",  # SyncBN
    *("mmseg.models.backbones.resnet", "mmseg.models.data_preprocessor"),
    *("mmseg.models.utils.res_layer", "mmseg.models.utils.inverted_residual"),
    *("mmseg.models.losses.cross_entropy_loss", "mmpretrain.models.losses.cross_entropy_loss"),
    *("mmpretrain.models.heads.linear_head", "mmpretrain.models.necks.gap"),
)


def has_only_static_layers(model: nn.Module) -> bool:
    """Return whether every layer is known to run the same device operations in each iteration."""
    return all(
        type(layer).__module__.startswith(_STATIC_MODULE_PREFIXES)
        and not getattr(layer, "with_cp", False)
        for layer in model.modules()
    )
