"""Accessors for the model, the hooks and the mode of a runner."""

from typing import Any

from mmengine.dist import broadcast, is_distributed
from mmengine.hooks import Hook
from mmengine.model import BaseTTAModel, is_model_wrapper
from mmengine.optim import BaseOptimWrapper
from mmengine.runner import Runner

from ..core.checkpoint import SAFE_SCHEME


def unwrap_ddp(runner: Runner) -> Any:
    """Return the runner's model, of any registered type, without the distributed wrapper."""
    return runner.model.module if is_model_wrapper(runner.model) else runner.model


def unwrap_model(runner: Runner) -> Any:
    """Return the runner's model without the distributed and the test-time augmentation wrapper."""
    model = unwrap_ddp(runner)
    return model.module if isinstance(model, BaseTTAModel) else model


def list_hooks[HookType: Hook](runner: Runner, hook_type: type[HookType]) -> list[HookType]:
    """List the runner's hooks that are instances of ``hook_type``."""
    return [hook for hook in runner.hooks if isinstance(hook, hook_type)]


def get_or_register_hook[HookType: Hook](runner: Runner, hook_type: type[HookType]) -> HookType:
    """Return the runner's instance of ``hook_type``, registering a default one if it has none."""
    if not list_hooks(runner, hook_type):
        runner.register_hook(hook_type())
    return list_hooks(runner, hook_type)[0]


def is_training(runner: Runner) -> bool:
    """Return whether ``runner.train`` was called, which alone builds the optimizer wrapper."""
    return isinstance(runner.optim_wrapper, BaseOptimWrapper)


def is_resuming(runner: Runner) -> bool:
    """Return whether the runner resumes training from the checkpoint that it loads."""
    return bool(runner.cfg.get("resume")) and is_training(runner)


def get_load_path(runner: Runner) -> str:
    """Return the config's ``load_from`` as the user wrote it, or an empty string."""
    return (runner.cfg.get("load_from") or "").removeprefix(SAFE_SCHEME)


def broadcast_buffers(runner: Runner) -> None:
    """Copy the model's buffers from rank 0, which saves them, to all other ranks."""
    if is_distributed():
        for buffer in runner.model.buffers():
            broadcast(buffer)
