"""The training loop of a VPE on a GPU."""

from dataclasses import replace

import torch
from mmengine.hooks import LoggerHook
from mmengine.runner import IterBasedTrainLoop
from torch import Tensor, nn

from ..engine.cuda_graph import GraphedPass, LoggedValues
from ..engine.loss_log import LossLog
from ..errors import InputError
from .vpe import VPE

DIVERGENCE_MESSAGE = "Training diverged, and nothing was saved. Lower the optimizer's lr."


def supports_cuda_graph(model: VPE) -> bool:
    """Return whether ``model`` is on a GPU and not a subclass, which might read device values."""
    return model.device.type == "cuda" and type(model) is VPE


class GraphedTrainLoop(IterBasedTrainLoop):
    """Replays the forward and backward pass as a CUDA graph, and reads losses only at log lines.

    The runner's model maps ``inputs`` and ``labels`` to the losses of its ``student``, a VPE.
    """

    _iter: int

    def run(self) -> nn.Module:
        """Train until ``max_iters``, with the prototypes on the model's device."""
        runner, model = self.runner, self.runner.model.student
        prototypes, cudnn_benchmark = model.prototypes, torch.backends.cudnn.benchmark
        self._loss_log = LossLog(runner)
        self._log_intervals = [
            hook.interval for hook in runner.hooks if isinstance(hook, LoggerHook)
        ]
        with torch.cuda.device_of(next(model.parameters())):
            self._graphed_pass = GraphedPass(self._compute_gradients, model)
            try:
                model.prototypes = replace(prototypes, images=prototypes.images.to(model.device))
                torch.backends.cudnn.benchmark = True
                return super().run()
            finally:
                model.prototypes, torch.backends.cudnn.benchmark = prototypes, cudnn_benchmark
                self._graphed_pass.release()

    def run_iter(self, data_batch: dict[str, Tensor]) -> None:
        """Run one iteration. Hooks get its losses only at log lines."""
        runner = self.runner
        runner.call_hook("before_train_iter", batch_idx=self._iter, data_batch=data_batch)
        inputs, labels = (
            data_batch[key].to(runner.model.student.device, non_blocking=True)
            for key in ("inputs", "labels")
        )
        self._loss_log.append(*self._graphed_pass(inputs, labels, None))
        runner.optim_wrapper.step()
        runner.optim_wrapper.zero_grad()
        step = self._iter + 1
        is_log_line = step == self.max_iters or any(step % n == 0 for n in self._log_intervals)
        try:
            outputs = self._loss_log.flush(publish_last=False) if is_log_line else {}
        except InputError as error:  # its remedies are options of `advstyle train`
            raise InputError(DIVERGENCE_MESSAGE) from error
        runner.call_hook(
            "after_train_iter", batch_idx=self._iter, data_batch=data_batch, outputs=outputs
        )
        self._iter += 1

    def _compute_gradients(self, inputs: Tensor, labels: Tensor) -> LoggedValues:
        model = self.runner.model
        loss, values = model.parse_losses(model(inputs, labels))
        loss.backward()
        return list(values), torch.stack(list(values.values())).detach()
