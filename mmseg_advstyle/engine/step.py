"""One training iteration: micro-batches, gradients and the optimizer's update."""

from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import torch
from mmengine.dist import all_gather_object
from mmengine.model import BaseModel, MMDistributedDataParallel
from mmengine.optim import AmpOptimWrapper
from mmengine.runner import Runner
from torch import Tensor

from ..core.memory import get_free_memory, measure_saved_bytes
from ..errors import InputError
from .batch_plan import BatchPlan
from .cuda_graph import GraphedPass, LoggedValues
from .runner_access import unwrap_ddp
from .wrapper import DGWrapper

Batch = dict[str, Any]

# The ratio of a pass's peak memory to the bytes that autograd saves. The excess is temporaries and
# fragmentation. A CPU has the wider margin, since an out-of-memory condition kills the process.
_PEAK_FACTORS = dict(cuda=1.3, cpu=1.7)
# Over four times the usage of the largest shipped model. If this bound fits, no trial pass is run.
_MAX_BYTES_PER_PIXEL = 2**16


def _slice_batch(batch: Batch, image_slice: slice) -> Batch:
    return {key: value[image_slice] for key, value in batch.items()}


def _stack_logged_values(values: dict[str, Any]) -> LoggedValues:
    scalars = [torch.as_tensor(value).detach().float() for value in values.values()]
    return list(values), torch.stack(scalars)


class TrainingStep:
    """Trains the runner's model on one batch, in the micro-batches of ``plan``.

    Attributes:
        plan: The division of the batch. Running out of GPU memory lowers its ``micro_batch``.
        memory_ratio: The estimated memory of one pass, divided by the free memory.
        graphed_pass: If set, it computes the gradients of batches whose labels are one tensor.
    """

    def __init__(self, runner: Runner, plan: BatchPlan) -> None:
        self.runner, self.plan = runner, plan
        self.model = unwrap_ddp(runner)
        self.device = next(self.model.parameters()).device
        self.memory_ratio = 0.0
        self.graphed_pass: GraphedPass | None = None
        # A model or wrapper with a `train_step` of its own keeps it.
        stock_steps = BaseModel.train_step, MMDistributedDataParallel.train_step
        self.is_divisible = getattr(runner.model.train_step, "__func__", None) in stock_steps

    def __call__(self, batch: Batch) -> LoggedValues:
        """Run the iteration, and return its logged values without reading them."""
        optimizer = self.runner.optim_wrapper
        if not self.is_divisible:
            return _stack_logged_values(
                self.runner.model.train_step(batch, optim_wrapper=optimizer)
            )
        while True:
            try:
                logged_values = self._accumulate_gradients(batch)
                break
            except torch.OutOfMemoryError as error:
                self._halve_micro_batch(error)
        if optimizer.should_update():
            optimizer.step()
            optimizer.zero_grad()
        return logged_values

    def _accumulate_gradients(self, batch: Batch) -> LoggedValues:
        if self.graphed_pass is not None and isinstance(batch["data_samples"], Tensor):
            data = self._preprocess(batch)
            return self.graphed_pass(data["inputs"], data["data_samples"], self.model.phase)
        micro_batches = self.plan.list_micro_batches()
        total_weight, weighted_values = sum(weight for _, weight in micro_batches), []
        for image_slice, weight in micro_batches:
            is_last = image_slice.stop == self.plan.per_process
            # Ranks reduce their gradients once, in the last pass.
            no_sync = nullcontext if is_last else getattr(self.runner.model, "no_sync", nullcontext)
            with no_sync():
                data = self._preprocess(
                    batch if len(micro_batches) == 1 else _slice_batch(batch, image_slice)
                )
                names, values = self.compute_gradients(
                    data["inputs"], data["data_samples"], weight, is_last
                )
            weighted_values.append(values * (weight / total_weight))
        return names, sum(weighted_values[1:], weighted_values[0])

    def _preprocess(self, batch: Batch) -> Batch:
        if isinstance(self.model, DGWrapper):
            return self.model.preprocess(batch)
        return self.model.data_preprocessor(batch, True)

    def compute_gradients(
        self, images: Tensor, targets: Any, weight: float = 1.0, is_last: bool = True
    ) -> LoggedValues:
        """Add the gradients of one micro-batch's loss, times ``weight``, to those of the model."""
        optimizer = self.runner.optim_wrapper
        with optimizer.optim_context(self.runner.model):
            losses = self.runner.model(inputs=images, data_samples=targets, mode="loss")
        loss, values = self.model.parse_losses(losses)
        loss = optimizer.scale_loss(loss * weight)
        if is_last:
            optimizer.backward(loss)  # it also counts the iteration
        elif isinstance(optimizer, AmpOptimWrapper):
            optimizer.loss_scaler.scale(loss).backward()
        else:
            loss.backward()
        return _stack_logged_values(values)

    def fit_memory(self, batch: Batch) -> None:
        """Lower ``plan.micro_batch`` to fit the device, based on a trial pass on ``batch``."""
        # Gradients, and two moments of the optimizer.
        state_bytes = 3 * sum(w.nbytes for w in self.model.parameters() if w.requires_grad)
        free_bytes = max(min(all_gather_object(get_free_memory(self.device))) - state_bytes, 1)
        size = self.plan.max_per_process
        pixel_count = max(all_gather_object(batch["inputs"][0].shape[-2:].numel()))
        if not self.is_divisible or size * pixel_count * _MAX_BYTES_PER_PIXEL < free_bytes:
            return
        min_size, saved_bytes = self._run_trial(batch)
        image_bytes = _PEAK_FACTORS.get(self.device.type, 1.7) * max(
            all_gather_object(saved_bytes / min_size)
        )
        limit = max(int(free_bytes / max(image_bytes, 1)), min_size)
        # Prefer an even division that leaves no pass with fewer than `min_size` images.
        divisors = [count for count in range(min_size, limit + 1) if size % count == 0]
        self.plan = replace(self.plan, micro_batch=max(divisors, default=min(limit, size)))
        self.memory_ratio = self.plan.micro_batch * image_bytes / free_bytes

    def _run_trial(self, batch: Batch) -> tuple[int, int]:
        """Return the model's minimum batch size, and the bytes that autograd saves for it."""
        buffers = [buffer.clone() for buffer in self.model.buffers()]

        def measure_batch(size: int) -> tuple[int, int]:
            data = self._preprocess(_slice_batch(batch, slice(size)))
            with self.runner.optim_wrapper.optim_context(self.model):
                return size, measure_saved_bytes(
                    lambda: self.model(**data, mode="loss"), self.model.parameters()
                )

        try:
            with torch.compiler.set_stance("force_eager"):
                try:
                    return measure_batch(1)
                except ValueError:  # batch norm after pooling, and style exchange, need two images
                    return measure_batch(2)
        finally:
            for buffer, saved_buffer in zip(self.model.buffers(), buffers):
                buffer.copy_(saved_buffer)

    def _halve_micro_batch(self, error: torch.OutOfMemoryError) -> None:
        size = max(
            image_slice.stop - image_slice.start
            for image_slice, _ in self.plan.list_micro_batches()
        )
        optimizer = self.runner.optim_wrapper
        # Other ranks are in the middle of their pass, and accumulated gradients would be lost.
        if size == 1 or self.runner.world_size > 1 or not optimizer.should_update():
            remedy = f"Set train_cfg.micro_batch={size // 2}" if size > 1 else "Lower crop_size"
            raise InputError(
                f"A pass over {size} image(s) does not fit the GPU's memory. {remedy}, and rerun "
                "with --resume."
            ) from error
        optimizer.zero_grad()
        if self.graphed_pass is not None:
            self.graphed_pass = None
        else:
            self.plan = replace(self.plan, micro_batch=size // 2)
            self.runner.logger.warning(
                f"The GPU ran out of memory, so each pass now has at most {size // 2} image(s). "
                "Batch norm sees only those."
            )
