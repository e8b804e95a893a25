"""The training recipes that ``advstyle init`` writes for each backbone."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ..errors import InputError

BACKBONES = (
    *("mobilenetv4_edge", "r18_light", "mobilenetv2", "r50", "r101"),
    *("dinov2_vits", "dinov2_vitb", "dinov2_vitl"),
)
RECIPES = ("best", "advstyle")

type Settings = dict[str, Any]

_RANDOM_STYLES = dict(augmenter=dict(type="RandStyle"), share=0.5)
_JITTER, _BLUR = dict(type="RandomColorJitter"), dict(type="RandomGaussianBlur")


@dataclass(frozen=True)
class Recipe:
    """The settings of a config that do not depend on the data.

    Attributes:
        origin: The shipped config that it follows.
        schedule: The base config in ``_base_/schedules``.
        optim_wrapper: The changes to that schedule.
        method: The augmentation settings of ``model``.
        head: The changes to the backbone's default ``decode_head``.
        scale_range: That of ``RandomScaleCrop``.
        photometric_steps: The transforms after the crop.
    """

    origin: str
    schedule: str
    optim_wrapper: Settings = field(default_factory=dict)
    method: Settings = field(default_factory=dict)
    head: Settings = field(default_factory=dict)
    scale_range: tuple[float, float] = (0.5, 2.0)
    photometric_steps: tuple[Settings, ...] = (_JITTER, _BLUR)


_LIGHT = Recipe(
    "small/best.py",
    "adamw_40k",
    dict(optimizer=dict(lr=2e-3), paramwise_cfg=dict(backbone=0.2)),
    _RANDOM_STYLES,
    scale_range=(0.5, 1.25),
    photometric_steps=(dict(_JITTER, prob=0.8), dict(_BLUR, prob=0.5)),
)
_RESNET = Recipe(
    "best/deeplabv3plus_r50_gtav.py",
    "adamw_40k",
    dict(optimizer=dict(lr=2e-4), paramwise_cfg=dict(backbone=0.2)),
    _RANDOM_STYLES,
    photometric_steps=(dict(_JITTER, prob=0.5), dict(_BLUR, prob=1.0)),
)
_SMALL_VIT = Recipe(
    "small/dinov2.py",
    "adamw_40k",
    dict(paramwise_cfg=dict(backbone=0.3)),
    head=dict(cells=4, channels=64),
    scale_range=(0.5, 1.25),
    photometric_steps=(),
)
_VIT = Recipe("dinov2/vitb_gtav.py", "adapters_40k", photometric_steps=(dict(_JITTER, prob=0.5),))


def get_network_path(backbone: str) -> str:
    """Return the shipped base config of one of ``BACKBONES``."""
    if backbone not in BACKBONES:
        raise InputError(f"backbone must be one of {', '.join(BACKBONES)}, got {backbone!r}.")
    has_own_head = backbone.startswith("dinov2") or backbone.endswith("edge")
    return f"_base_/models/{'' if has_own_head else 'deeplabv3plus_'}{backbone}.py"


def select_recipe(name: str, backbone: Mapping[str, Any]) -> Recipe:
    """Return one of ``RECIPES`` for the config of a backbone."""
    if name not in RECIPES:
        raise InputError(f"recipe must be one of {', '.join(RECIPES)}, got {name!r}.")
    is_vit = backbone["type"] == "DINOv2"
    if name == "advstyle":
        method = dict(augmenter=dict(type="AdvStyle", gamma="auto"))
        origin = "advstyle/deeplabv3plus_r50_gtav.py"
        return Recipe(origin, "adapters_40k" if is_vit else "poly_40k", method=method)
    if is_vit:
        return _SMALL_VIT if backbone.get("arch", "vit_small").startswith("vit_small") else _VIT
    is_light = backbone["type"] == "DGTimmBackbone" or backbone.get("depth") == 18
    return _LIGHT if is_light else _RESNET
