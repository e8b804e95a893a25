"""An iteration-based training loop that keeps the recipe's batch and resumes exactly."""

import math
from collections.abc import Iterable, Iterator, Sized
from contextlib import closing
from dataclasses import replace
from typing import Any, cast

import torch
from mmengine.dist import barrier
from mmengine.hooks import LoggerHook
from mmengine.registry import LOOPS
from mmengine.runner import IterBasedTrainLoop, Runner
from torch import nn

from ..core.seeding import ITERATION_STREAM, derive_seed, preserve_random_state, seed_host
from ..data.sampler import SourceSampler
from ..errors import InputError
from .acceleration import has_external_hooks, select_compilation, select_cuda_graph
from .batch_plan import PLAN_KEY, BatchPlan, get_accumulation, read_saved_plan, resolve_total_batch
from .device_loader import monitor_batches, upload_batches
from .hooks.checkpoint import AtomicCheckpointHook
from .loss_log import LossLog
from .runner_access import broadcast_buffers
from .step import Batch, TrainingStep
from .termination import EXIT_STATUS, TerminationRequest
from .training_loader import build_training_loader, restore_sampler_seed
from .wrapper import DGWrapper


def get_total_batch(runner: Runner) -> int:
    """Return the images per iteration over all processes, under this loop or MMEngine's."""
    if isinstance(runner.train_loop, ResumableTrainLoop):
        return runner.train_loop.batch_plan.total_batch
    return runner.train_dataloader.batch_size * runner.world_size


def seed_all(seed: int) -> None:
    """Seed the host's generators, and the GPU's if it is in use."""
    seed_host(seed)
    if torch.cuda.is_initialized():
        torch.cuda.manual_seed(seed)


@LOOPS.register_module()
class ResumableTrainLoop(IterBasedTrainLoop):
    """MMEngine's loop, with each iteration seeded by its index and no replay of the data.

    Without a ``train_dataloader.batch_size``, processes divide ``auto_scale_lr.base_batch_size``.

    Args:
        max_iters: The length of the run.
        epochs: The length in passes over the source, if ``max_iters`` is not given.
        val_interval: In iterations. With ``None``, only the end of the run is validated.
        validations: If there is no ``val_interval``, the number of evenly spaced validations.
        micro_batch: The maximum image count per pass. By default, the largest that fits memory.
        cuda_graph: On one GPU, replay the step as a CUDA graph if the model allows it.
        device_transforms: Apply a segmentation pipeline's color jitter and blur to whole batches
            on the model's device, and overlap their upload with the step.
    """

    _iter: int

    def __init__(
        self,
        runner: Runner,
        dataloader: dict[str, Any],
        max_iters: int | None = None,
        *,
        epochs: float | None = None,
        val_interval: int | None = 1000,
        validations: int = 1,
        micro_batch: int | None = None,
        cuda_graph: bool = False,
        device_transforms: bool = False,
        **kwargs: Any,
    ) -> None:
        if not (max_iters or epochs or 0) > 0:
            raise InputError("Give train_cfg.max_iters or train_cfg.epochs, above 0.")
        if micro_batch is not None and not (isinstance(micro_batch, int) and micro_batch > 0):
            raise InputError(f"train_cfg.micro_batch must be at least 1, got {micro_batch!r}.")
        self.cuda_graph, self.device_transforms = cuda_graph, device_transforms

        saved_plan = read_saved_plan(runner)
        total_batch = resolve_total_batch(
            runner.cfg,
            dataloader.get("batch_size"),
            runner.world_size,
            saved_plan.get("total_batch"),
        )
        micro_batch = micro_batch or saved_plan.get("micro_batch")
        self._estimates_micro_batch = micro_batch is None
        plan = BatchPlan(total_batch, total_batch, runner.rank, runner.world_size)
        plan = replace(plan, micro_batch=min(micro_batch or total_batch, plan.max_per_process))
        loader = build_training_loader(runner, dataloader, plan)
        sampler = cast(SourceSampler, loader.sampler)
        sampler.total_batch = total_batch

        self._loader_length = math.ceil(len(sampler) / plan.max_per_process)
        sample_count = len(cast(Sized, loader.dataset))
        max_iters = max_iters or math.ceil((epochs or 0) * (sample_count / total_batch))
        if val_interval is None:
            accumulation_steps = get_accumulation(runner.cfg)
            val_interval = accumulation_steps * math.ceil(
                max_iters / validations / accumulation_steps
            )
        super().__init__(runner, loader, max_iters, val_interval=val_interval, **kwargs)
        self._step = TrainingStep(runner, plan)
        self._loss_log = LossLog(runner)
        self._termination = TerminationRequest()

    @property
    def batch_plan(self) -> BatchPlan:
        """The division of each iteration's images among processes and micro-batches."""
        return self._step.plan

    def check_finite(self) -> None:
        """Raise an ``InputError`` on all ranks if any loss so far was not finite."""
        self._loss_log.flush()

    def run(self) -> nn.Module:
        """Train until ``max_iters``. After SIGTERM, save a checkpoint and raise ``SystemExit``."""
        runner, sampler = self.runner, self.dataloader.sampler
        runner.call_hook("before_train")
        runner.call_hook("before_train_epoch")
        self._has_external_hooks = has_external_hooks(runner)
        self._checkpoint_hooks = [h for h in runner.hooks if isinstance(h, AtomicCheckpointHook)]
        self._log_intervals = [h.interval for h in runner.hooks if isinstance(h, LoggerHook)]
        self._cudnn_benchmark = torch.backends.cudnn.benchmark
        self._tunes_cudnn = (
            isinstance(self._step.model, DGWrapper)
            and "cudnn_benchmark" not in runner.cfg.get("env_cfg", {})
            and not runner.deterministic
        )
        self._input_shape: torch.Size | None = None
        with self._termination:
            if self._iter:
                restore_sampler_seed(runner)
                sampler.skip(self._iter * self.batch_plan.per_process)
                self._validate_if_due()  # a validation follows its checkpoint
            runner.model.train()
            try:
                with closing(self._iter_batches()) as batches:  # type: ignore[type-var]
                    while self._iter < self.max_iters and not self.stop_training:
                        self.run_iter(next(batches))
                        self._exit_if_terminated()
                        self._validate_if_due()
            finally:
                self._release_device()
        self.check_finite()
        runner.call_hook("after_train_epoch")
        runner.call_hook("after_train")
        if self._termination.received:  # after the last poll
            raise SystemExit(EXIT_STATUS)
        return runner.model

    def _iter_batches(self) -> Iterator[Batch]:
        loader, model = self.dataloader, self._step.model
        is_wrapped = isinstance(model, DGWrapper) and self._step.is_divisible
        if self.device_transforms and is_wrapped and not self._has_external_hooks:
            loader = model.build_tensor_loader(loader) or loader
        batches: Iterable[Batch] = loader
        if (device := self._step.device).type == "cuda":
            if self.device_transforms:
                batches = upload_batches(batches, device)
            batches = monitor_batches(batches, loader.num_workers, self.runner.logger)
        yield from batches

    def run_iter(self, data_batch: Batch) -> None:
        """Run one iteration. Hooks get its losses only at log lines, unless one is external."""
        runner, step = self.runner, self._step
        if self._has_external_hooks:
            runner.model.train()
        seed_all(derive_seed(runner.seed, ITERATION_STREAM, runner.rank, self._iter))
        runner.call_hook("before_train_iter", batch_idx=self._iter, data_batch=data_batch)
        if self._input_shape is None:
            self._prepare_step(data_batch)
        # cuDNN autotunes for each new shape, which only a fixed crop size amortizes.
        if self._tunes_cudnn:
            torch.backends.cudnn.benchmark = data_batch["inputs"][0].shape == self._input_shape
        self._loss_log.append(*step(data_batch))
        torch.backends.cudnn.benchmark = self._cudnn_benchmark
        plan = dict(total_batch=step.plan.total_batch)
        if step.plan.micro_batch < step.plan.max_per_process:
            plan["micro_batch"] = step.plan.micro_batch
        runner.message_hub.update_info(PLAN_KEY, plan)

        completed_count = self._iter + 1
        # MMEngine's logger also writes a line when the count reaches the loader's length.
        is_log_line = any(completed_count % interval == 0 for interval in self._log_intervals) or (
            completed_count in (self.max_iters, self._loader_length)
        )
        needs_values = is_log_line or self._has_external_hooks
        values = self._loss_log.flush(publish_last=False) if needs_values else {}
        outputs = {name: torch.tensor(value) for name, value in values.items()}
        runner.call_hook(
            "after_train_iter", batch_idx=self._iter, data_batch=data_batch, outputs=outputs
        )
        self._iter += 1

    def _prepare_step(self, batch: Batch) -> None:
        """Choose micro-batches, compilation and CUDA graphs from the first batch."""
        step, self._input_shape = self._step, batch["inputs"][0].shape
        if self._estimates_micro_batch:
            gpus = [step.device] if step.device.type == "cuda" else []
            with preserve_random_state(gpus):
                step.fit_memory(batch)
        plan = step.plan
        if (micro_batch_count := len(plan.list_micro_batches())) > 1:
            if not step.is_divisible:
                raise InputError(
                    "train_cfg.micro_batch cannot divide a model's own train_step. Remove it."
                )
            self.runner.logger.warning(
                f"Each process runs its {plan.max_per_process} images as {micro_batch_count} "
                f"micro-batches of up to {plan.micro_batch}, so batch norm sees fewer images than "
                f"the total batch of {plan.total_batch}. train_cfg.micro_batch sets the size."
            )
        if plan.world_size > plan.total_batch:
            self.runner.logger.warning(
                f"The total batch is {plan.total_batch}, so {plan.world_size} processes are no "
                "faster than that many: the others repeat their images."
            )
        select_compilation(step, plan.per_process * self._input_shape[-2:].numel())
        if self.cuda_graph:
            select_cuda_graph(step)

    def _release_device(self) -> None:
        """Release the CUDA graph's memory, and restore cuDNN's setting."""
        torch.backends.cudnn.benchmark = self._cudnn_benchmark
        if self._step.graphed_pass is not None:
            self._step.graphed_pass.release()

    def _save_checkpoint(self, *, resumable: bool = False) -> None:
        for hook in self._checkpoint_hooks:
            hook.save_now(self.runner, resumable=resumable)
        barrier()

    def _exit_if_terminated(self) -> None:
        # A checkpoint holds no gradients, so accumulation first reaches its update.
        if self._termination.poll() and self._iter % get_accumulation(self.runner.cfg) == 0:
            self._save_checkpoint(resumable=True)
            remedy = "Rerun with --resume." if self._checkpoint_hooks else "Nothing was saved."
            self.runner.logger.warning(f"SIGTERM: stopped after iteration {self._iter}. {remedy}")
            raise SystemExit(EXIT_STATUS)

    def _validate_if_due(self) -> None:
        self._decide_current_val_interval()
        is_due = self._iter % self.val_interval == 0 or self._iter == self.max_iters
        if self.runner.val_loop is not None and is_due and self._iter >= self.val_begin:
            self.check_finite()
            self._release_device()
            broadcast_buffers(self.runner)
            self._save_checkpoint()
            with self._termination.exit_immediately():
                self.runner.val_loop.run()
            self.runner.model.train()
