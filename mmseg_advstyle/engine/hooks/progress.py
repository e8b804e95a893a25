"""The progress bars of training and evaluation."""

from collections.abc import Mapping
from typing import Any, override

from mmengine.hooks import Hook
from mmengine.registry import HOOKS
from mmengine.runner import Runner
from tqdm import tqdm

from ...core.progress import show_progress


@HOOKS.register_module()
class TrainProgressHook(Hook):
    """Shows the progress of training, named ``title``, and of each evaluation on standard error."""

    priority = "BELOW_NORMAL"  # after the summary

    def __init__(self, title: str = "training") -> None:
        self.title = title
        self._training_bar: tqdm | None = None
        self._evaluation_bar: tqdm | None = None

    def close_bars(self) -> None:
        """End the bars' lines, so that an error message starts a new one."""
        for bar in (self._evaluation_bar, self._training_bar):
            if bar is not None:
                bar.close()

    @override
    def before_train_epoch(self, runner: Runner) -> None:
        if self._training_bar is None and runner.iter < runner.max_iters:
            self._training_bar = show_progress(
                None, self.title, runner.max_iters, is_persistent=True, initial=runner.iter
            )

    @override
    def after_train_iter(
        self,
        runner: Runner,
        batch_idx: int,
        data_batch: object = None,
        outputs: Mapping[str, Any] | None = None,
    ) -> None:
        if (bar := self._training_bar) is None:
            return
        # A loss on a GPU is not read, since that would wait for the step.
        if (loss := (outputs or {}).get("loss")) is not None and not getattr(loss, "is_cuda", 0):
            bar.set_postfix_str(f"loss {loss:.3f}", refresh=False)
        bar.update()
        if bar.n == bar.total:
            bar.close()

    @override
    def before_val_epoch(self, runner: Runner) -> None:
        self._evaluation_bar = show_progress(None, "validation", len(runner.val_dataloader))

    @override
    def before_test_epoch(self, runner: Runner) -> None:
        self._evaluation_bar = show_progress(None, "test", len(runner.test_dataloader))

    @override
    def _after_iter(self, runner: Runner, *args: object, **kwargs: object) -> None:
        if (bar := self._evaluation_bar) is not None:
            bar.update()
            if bar.n == bar.total:
                bar.close()

    @override
    def after_train(self, runner: Runner) -> None:
        self.close_bars()
