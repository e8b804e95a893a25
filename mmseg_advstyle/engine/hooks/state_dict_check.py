"""Checks that a checkpoint belongs to the configured network. MMEngine would only warn."""

import inspect
import re
from collections.abc import Mapping
from typing import Any, override

from mmengine.config import Config
from mmengine.hooks import Hook
from mmengine.registry import HOOKS
from mmengine.runner import Runner
from torch import nn

from ...core.checkpoint import (
    Checkpoint,
    extract_state_dict,
    find_state_dict_mismatches,
    format_mismatches,
)
from ...core.run_record import RunRecord
from ...core.settings import (
    Settings,
    collect_model_settings,
    diff_settings,
    flatten_settings,
    format_differences,
    get_type_name,
    merge_batch_norm_types,
)
from ...errors import InputError
from ...models.teacher import TRAINING_ONLY_PREFIXES
from ..runner_access import get_or_register_hook, is_training, unwrap_model
from .run_record import RunRecordHook

# The settings of the modules that compute a prediction, without the prefix of a wrapped model.
_NETWORK_KEY = re.compile(
    r"model\.(?:segmentor\.|classifier\.)?((?:backbone|neck|decode_head|head)\..+|model_name"
    r"|data_preprocessor\.(?:mean|std|bgr_to_rgb|rgb_to_bgr|to_rgb))"
)
# OpenMMLab's arguments that only affect training or speed, or that the stored weights determine.
_TRAINING_ONLY_ARGUMENT = re.compile(
    r"_scope_|init_\w+|pretrained|zero_init_residual|frozen_\w+|norm_eval|requires_grad|momentum"
    r"|\w*drop\w*|loss\w*|sampler|ignore_index|threshold|topk|cal_acc|with_cp|inplace|channels"
)


@HOOKS.register_module()
class StateDictCheckHook(Hook):
    """Runs :func:`check_state_dict` on each checkpoint that the runner loads.

    A checkpoint that is evaluated must also pass :func:`check_same_network`.

    Args:
        replace_head: In training, reinitialize the layers of the heads that do not match.
    """

    priority = "HIGH"

    def __init__(self, replace_head: bool = False) -> None:
        self.replace_head = replace_head

    @override
    def before_run(self, runner: Runner) -> None:
        get_or_register_hook(runner, RunRecordHook)

    @override
    def after_load_checkpoint(self, runner: Runner, checkpoint: Checkpoint) -> None:
        model, replace_head = unwrap_model(runner), self.replace_head and is_training(runner)
        if removed_keys := check_state_dict(model, checkpoint, replace_head=replace_head):
            runner.logger.warning(f"These weights are reinitialized: {', '.join(removed_keys)}")
        if not is_training(runner):
            check_same_network(model, runner.cfg, checkpoint)


def check_state_dict(
    model: nn.Module, checkpoint: Checkpoint, *, replace_head: bool = False
) -> list[str]:
    """Check that ``checkpoint`` has exactly the weights that ``model`` needs for a prediction.

    Returns:
        The mismatched keys of the heads, which ``replace_head`` removes from ``checkpoint``.

    Raises:
        InputError: Another key is missing, unexpected or has another shape.
    """
    weights = extract_state_dict(checkpoint)
    unused_prefixes = () if hasattr(model, "auxiliary_head") else ("auxiliary_head.",)
    mismatches = {
        key: text
        for key, text in find_state_dict_mismatches(model, weights).items()
        if not key.startswith((*TRAINING_ONLY_PREFIXES, *unused_prefixes))
    }
    head_keys = [key for key in mismatches if key.partition(".")[0].endswith("head")]
    has_only_head_mismatches = len(head_keys) == len(mismatches)
    if mismatches and not (replace_head and has_only_head_mismatches):
        remedy = "Use the config that it was trained with."
        if has_only_head_mismatches:
            remedy = "To fine-tune with a new head, add --replace-head."
        raise InputError(
            f"The checkpoint does not match the model:\n{format_mismatches(mismatches)}\n{remedy}"
        )
    if head_keys:
        checkpoint["state_dict"] = {k: v for k, v in weights.items() if k not in mismatches}
    return head_keys


def check_same_network(model: nn.Module, cfg: Config, checkpoint: Mapping[str, Any]) -> None:
    """Check that ``model``, built from ``cfg``, is the network that ``checkpoint`` records.

    A backbone, neck or head lists the arguments that may differ in ``training_only_arguments``.

    Raises:
        InputError: A setting that changes the predictions differs.
    """
    record = RunRecord.from_checkpoint(checkpoint)
    if record is None:
        return
    stored, current = map(_select_network_settings, (record.settings, collect_model_settings(cfg)))
    if not stored or not current:
        return
    stored, current = _add_defaults(stored, current, model), _add_defaults(current, stored, model)
    stored, current = _normalize_settings(stored, model), _normalize_settings(current, model)
    differences = {
        f"model.{key}": values
        for key, values in diff_settings(stored, current).items()
        if not record.omits_key(f"model.{key}")
    }
    if differences:
        raise InputError(
            f"The checkpoint was trained as another network ({record.name}), so its predictions "
            f"would be wrong with this config:\n{format_differences(differences)}\n"
            "Use the config that it was trained with; training saves it in the work directory."
        )


def _select_network_settings(settings: Settings) -> Settings:
    return {match[1]: v for k, v in settings.items() if (match := _NETWORK_KEY.fullmatch(k))}


def _add_defaults(settings: Settings, other: Settings, model: nn.Module) -> Settings:
    """Add the default of each constructor argument that only ``other`` sets.

    A subclass that changes a default must declare it in its signature.
    """
    present_paths, required_paths = (
        {tuple(key.split(".")[:2]) for key in keys} for keys in (settings, other)
    )
    defaults = {}
    for path in required_paths - present_paths:
        for base in reversed(type(getattr(model, path[0], None)).__mro__):
            constructor = vars(base).get("__init__", object.__init__)
            parameter = inspect.signature(constructor).parameters.get(path[-1])
            if parameter and parameter.default is not parameter.empty:
                defaults[".".join(path)] = parameter.default
    return flatten_settings(defaults) | settings


def _normalize_settings(settings: Settings, model: nn.Module) -> Settings:
    """Remove the arguments that cannot change a prediction, and unify equivalent type names."""
    normalized = {}
    for key, value in settings.items():
        parts = key.split(".")
        declared_arguments = getattr(getattr(model, parts[0], None), "training_only_arguments", ())
        if not any(
            part in declared_arguments or _TRAINING_ONLY_ARGUMENT.fullmatch(part) for part in parts
        ):
            normalized[key] = get_type_name(value) if parts[-1] == "type" else value
    return merge_batch_norm_types(normalized)
