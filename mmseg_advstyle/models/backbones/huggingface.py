"""The segmentation models of Hugging Face's transformers."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, override

from mmengine.config import ConfigDict
from mmengine.logging import print_log
from mmseg.registry import MODELS
from torch import Tensor, nn

from ...core.checkpoint import HUB_SCHEME, format_mismatches
from ...core.config import iter_nested_dicts
from ...core.environment import import_optional
from ...core.settings import to_json_compatible
from ...errors import InputError
from ...ops.resizing import resize_to_multiple
from .external import NetworkAdapter

# Entries of config.json that describe the labels or the file, and not the network.
_METADATA_KEYS = ("id2label", "label2id", "architectures", "dtype", "transformers_version")


@dataclass(frozen=True)
class MaskPredictions:
    """The output of a mask-classification network.

    Attributes:
        class_logits: (B, queries, classes + 1). The last class means no object.
        mask_logits: (B, queries, h, w).
        auxiliary_logits: The predictions of the earlier decoder layers.
        compute_losses: The network's set loss, which is its method ``get_loss_dict``.
    """

    class_logits: Tensor
    mask_logits: Tensor
    auxiliary_logits: list[dict[str, Tensor]] | None
    compute_losses: Callable[..., dict[str, Tensor]]


@MODELS.register_module()
class HuggingFaceNetwork(NetworkAdapter):
    """A semantic segmentation model of transformers, or its Mask2Former.

    Args:
        num_labels: The number of classes.
        architecture: ``model_type``, and the other entries of the model's ``config.json`` that
            differ from their defaults. By default, those of the checkpoint in ``init_cfg``.
        size_divisor: The image is resized so that its sides are multiples of this.
        init_cfg: ``dict(type='Pretrained', checkpoint=...)``, with ``hf://<repository>`` or a
            directory. It may hold only the encoder, or have another number of classes.
    """

    def __init__(
        self,
        num_labels: int,
        *,
        architecture: dict[str, Any] | None = None,
        size_divisor: int = 1,
        init_cfg: dict[str, Any] | None = None,
    ) -> None:
        architecture = ConfigDict(architecture or _read_architecture(init_cfg)).to_dict()
        super().__init__(partial(_build_network, architecture, num_labels), size_divisor, init_cfg)

    @override
    def init_weights(self) -> None:
        if self.init_cfg:
            self._load_pretrained(self.init_cfg)
        self._is_init = True

    def _load_pretrained(self, init_cfg: Any) -> None:
        source, model_type = init_cfg["checkpoint"], _read_architecture(init_cfg)["model_type"]
        # The whole network, or else its backbone.
        for module in self.network.modules():
            if hasattr(module, "from_pretrained") and module.config.model_type == model_type:
                break
        else:
            raise InputError(f"{source} holds a {model_type}, which is no part of this network.")
        pretrained, report = module.from_pretrained(
            source.removeprefix(HUB_SCHEME),
            config=module.config,
            ignore_mismatched_sizes=True,
            output_loading_info=True,
        )
        class_count = self.network.config.num_labels
        mismatches = {
            key: f"{tuple(stored)} in the file, {tuple(shape)} in the model"
            for key, stored, shape in sorted(report["mismatched_keys"])
            if shape[0] not in (class_count, class_count + 1) or shape[1:] != stored[1:]
        }
        prefixes = tuple(f"{name}." for name, _ in module.named_children())
        for key in sorted(report["unexpected_keys"]):
            if key.startswith(prefixes):  # other keys belong to the head of another task
                mismatches[key] = "not in the model"
        if mismatches:
            raise InputError(
                f"The weights in {source} do not match model.backbone.architecture:\n"
                f"{format_mismatches(mismatches)}\nCopy it from that model's config.json."
            )
        module.load_state_dict(pretrained.state_dict())
        print_log(f"Loaded the weights of {type(module).__name__} from {source}", "current")

    @override
    def forward(self, images: Tensor) -> tuple[object]:
        if not hasattr(self.network, "get_loss_dict"):
            return super().forward(images)
        output = self.network(
            resize_to_multiple(images, self.size_divisor),
            output_auxiliary_logits=self.network.config.use_auxiliary_loss,
        )
        logits = output.class_queries_logits, output.masks_queries_logits, output.auxiliary_logits
        return (MaskPredictions(*logits, self.network.get_loss_dict),)


def store_architectures(model: dict[str, Any]) -> None:
    """Fill in each omitted ``architecture``, so that the saved config needs no download."""
    for node in iter_nested_dicts(model):
        if node.get("type") == HuggingFaceNetwork.__name__ and not node.get("architecture"):
            node["architecture"] = _read_architecture(node.get("init_cfg"))


def _read_architecture(init_cfg: Mapping[str, Any] | None) -> dict[str, Any]:
    """Read the network's settings from the ``config.json`` of ``init_cfg["checkpoint"]``."""
    if not init_cfg:
        raise InputError("HuggingFaceNetwork needs `architecture`, or a checkpoint in `init_cfg`.")
    transformers, source = (
        import_optional("transformers", "HuggingFaceNetwork"),
        init_cfg["checkpoint"],
    )
    try:
        config = transformers.AutoConfig.from_pretrained(
            source.removeprefix(HUB_SCHEME), trust_remote_code=False
        )
    except (OSError, ValueError) as error:
        raise InputError(
            f"Cannot read the config.json of {source} ({type(error).__name__}). Set "
            "model.backbone.init_cfg.checkpoint to hf://<repository>, or to a directory that "
            "save_pretrained wrote."
        ) from error
    return _remove_metadata(to_json_compatible(config.to_diff_dict()))


def _remove_metadata(settings: dict[str, Any]) -> dict[str, Any]:
    return {
        key: _remove_metadata(value) if isinstance(value, dict) else value
        for key, value in settings.items()
        if key not in _METADATA_KEYS and not key.startswith("_")
    }


def _build_network(architecture: dict[str, Any], num_labels: int) -> nn.Module:
    transformers = import_optional("transformers", "HuggingFaceNetwork")
    model_type = architecture.get("model_type")
    auto_class = transformers.AutoModelForSemanticSegmentation
    if model_type == "mask2former":
        auto_class = transformers.AutoModelForUniversalSegmentation
    try:
        config = transformers.AutoConfig.for_model(**{**architecture, "num_labels": num_labels})
        # The arguments keep a stored `architecture` from naming code on the Hub.
        return auto_class.from_config(
            config, trust_remote_code=False, attn_implementation=None, experts_implementation=None
        )
    except ValueError as error:
        raise InputError(
            f"transformers cannot build a segmentation model of model_type={model_type!r}: "
            f"{str(error)[:200]}"
        ) from error
