"""Choosing the recipe of an adaptation, and the config of its default teacher."""

import copy
from pathlib import Path

from mmengine.config import Config

from ...adaptation.config import parse_config
from ...core.config_paths import config_path
from ...data.images import ImageReader
from ...engine.protocols import get_evaluation_pipeline
from ...errors import InputError
from .settings import AdaptationSettings
from .training_config import check_methods, configure_schedule


def list_recipes() -> dict[str, Path]:
    """Return the file of each shipped recipe, by name."""
    return {path.stem: path for path in sorted(Path(config_path("adapt/recipes")).glob("*.py"))}


def select_default_recipe(cfg: Config, *, has_teacher: bool, source_free: bool) -> str:
    """Return ``distillation`` if there is a teacher, or if DINOv2 would be a stronger model."""
    if has_teacher:
        return "distillation"
    if source_free:
        return "self_distillation"
    backbone = cfg.model.get("backbone") or {}
    reads_rgb = ImageReader.from_pipeline(get_evaluation_pipeline(cfg)).color_type == "color"
    # Pretrained weights show that the user can download some, and that they suit the images.
    is_pretrained = bool(backbone.get("init_cfg") or cfg.model.get("pretrained"))
    is_foundation_model = "dino" in str(backbone).lower()
    if reads_rgb and is_pretrained and not is_foundation_model:
        return "distillation"
    return "self_distillation"


def read_settings(cfg: Config, recipe: str) -> AdaptationSettings:
    """Return the settings of ``recipe``, overridden by the ``adaptation`` section of ``cfg``.

    Raises:
        InputError: The recipe is unknown, or a setting is invalid.
    """
    recipes = list_recipes()
    if recipe not in recipes:
        raise InputError(f"There is no recipe {recipe!r}. Use {', '.join(recipes)}.")
    settings = Config.fromfile(str(recipes[recipe]))
    settings.merge_from_dict(dict(adaptation=copy.deepcopy(cfg.get("adaptation") or {})))
    settings.adaptation.pop("recipe", None)
    return parse_config(AdaptationSettings, settings.to_dict()["adaptation"], "adaptation")


def resolve_recipe(
    cfg: Config, recipe: str | None, *, has_teacher: bool, source_free: bool
) -> tuple[str, AdaptationSettings]:
    """Return the name and checked settings of ``recipe``, or else of the config's or the default.

    Raises:
        InputError: The recipe is unknown, or its settings are invalid for these arguments.
    """
    recipe = recipe or (cfg.get("adaptation") or {}).get("recipe")
    recipe = recipe or select_default_recipe(cfg, has_teacher=has_teacher, source_free=source_free)
    settings = read_settings(cfg, recipe)
    check_methods(settings, has_teacher=has_teacher, source_free=source_free)
    return recipe, settings


def build_teacher_config(cfg: Config, class_count: int) -> Config:
    """Return a config that trains DINOv2 on the source of ``cfg``, with its run length."""
    teacher, template = (
        copy.deepcopy(cfg),
        Config.fromfile(config_path("_base_/adaptation/teacher.py")),
    )
    teacher.model, teacher.optim_wrapper = template.model, template.optim_wrapper
    teacher.model.decode_head.num_classes = class_count
    # Such as ISW's hook, which needs its method.
    teacher.default_hooks = Config.fromfile(config_path("_base_/default_runtime.py")).default_hooks
    teacher.load_from, teacher.resume, teacher.custom_hooks = None, False, None
    configure_schedule(teacher, 1.0, 1.0)
    return teacher
