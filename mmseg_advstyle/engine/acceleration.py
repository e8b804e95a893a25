"""The decisions to compile a GPU run, and to replay it as a CUDA graph."""

import os

import torch
from mmengine.runner import Runner
from torch._inductor.runtime.cache_dir_utils import default_cache_dir

from ..core.filesystem import get_cache_directory
from ..models.norms.sync_batch_norm import convert_to_traceable
from .batch_plan import get_accumulation
from .cuda_graph import GraphedPass
from .step import TrainingStep
from .wrapper import DGWrapper

MIN_COMPILED_PIXELS = 10**10
"""The remaining pixel count that amortizes the compilation time: 4,200 x 4 x 768 x 768."""

# A CUDA graph retains its memory pool, and hooks allocate outside it.
_MAX_GRAPH_MEMORY_RATIO = 0.5


def has_external_hooks(runner: Runner) -> bool:
    """Return whether a user-defined hook may read each batch and loss, or change the model."""
    prefixes = (
        "mmengine.",
        "mmseg_advstyle.",
        "mmseg.engine.hooks.",
        "mmpretrain.engine.hooks.visualization_hook",
    )
    return not all(type(hook).__module__.startswith(prefixes) for hook in runner.hooks)


def select_compilation(step: TrainingStep, pixel_count: int) -> None:
    """Compile the model if ``model.compiled`` is set, or if the run amortizes the compilation.

    Args:
        step: The run's step.
        pixel_count: The pixel count per iteration and rank.
    """
    runner, model = step.runner, step.model
    if not isinstance(model, DGWrapper):
        return
    remaining_pixels = (runner.max_iters - runner.iter) * pixel_count
    exceeds_compile_threshold = (
        step.device.type == "cuda" and remaining_pixels >= MIN_COMPILED_PIXELS
    )
    should_auto_compile = model.compiled is None and exceeds_compile_threshold and _is_static(step)
    if not (model.compiled or should_auto_compile):
        return
    if runner.distributed:
        convert_to_traceable(model)
        torch._dynamo.config.optimize_ddp = False  # it splits each graph at DDP's buckets
    if os.environ.get("TORCHINDUCTOR_CACHE_DIR") in (None, default_cache_dir()):
        # PyTorch's default is a temporary directory, which schedulers clear after each job.
        cache_home = get_cache_directory().parent
        if os.access(cache_home if cache_home.exists() else cache_home.parent, os.W_OK):
            os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(get_cache_directory() / "inductor")
    runner.logger.info(
        "Compiling the step. The first iteration takes minutes; later runs use the Inductor "
        "cache. model.compiled=False disables compilation."
    )
    if should_auto_compile:
        try:
            torch.compile(lambda values: values + 1)(torch.zeros(1, device=step.device))
        except RuntimeError as error:  # Triton needs a C compiler and a recent GPU
            runner.logger.warning(f"Training without compilation, which failed: {error}")
            return
        model.compile_passes({})


def select_cuda_graph(step: TrainingStep) -> None:
    """Replay the forward and backward pass as a CUDA graph, if that gives the same result."""
    runner = step.runner
    if (
        step.device.type == "cuda"
        and _is_static(step)
        and len(step.plan.list_micro_batches()) == 1
        and get_accumulation(runner.cfg) == 1
        and step.memory_ratio <= _MAX_GRAPH_MEMORY_RATIO
        and not isinstance(step.model.compiled, dict)  # its mode may record graphs itself
    ):
        step.graphed_pass = GraphedPass(step.compute_gradients, step.model)


def _is_static(step: TrainingStep) -> bool:
    """Return whether one process runs the same operations in every iteration."""
    runner = step.runner
    return (
        isinstance(step.model, DGWrapper)
        and step.model.has_static_step
        and step.is_divisible
        and not runner.distributed
        and not hasattr(runner.optim_wrapper, "loss_scaler")
        and not runner.cfg.get("activation_checkpointing")
        and not has_external_hooks(runner)
    )
