"""Evaluation with a predictor, in any validation or test loop."""

from collections.abc import MutableMapping
from typing import Any, override

from mmengine.hooks import Hook
from mmengine.registry import HOOKS
from mmengine.runner import Runner

from ..predictor import PREDICTOR_KEY, Predictor
from ..runner_access import unwrap_ddp
from ..wrapper import DGWrapper


@HOOKS.register_module()
class PredictorEvaluationHook(Hook):
    """Builds a :class:`Predictor` for each evaluation, and passes it to the model in each batch.

    Remove the hook if a metric or another hook reads ``seg_logits``. It does not apply to
    test-time augmentation, which averages them.
    """

    priority = "LOW"  # after EMAHook has swapped in the averaged weights

    def __init__(self) -> None:
        self._predictor: Predictor | None = None

    @property
    def uses_model_precision(self) -> bool:
        """Whether the current evaluation uses a predictor that applies ``model.precision``."""
        return self._predictor is not None and self._predictor.uses_model_precision

    @override
    def before_val_epoch(self, runner: Runner) -> None:
        if isinstance(model := unwrap_ddp(runner), DGWrapper):
            self._predictor = model.eval().build_predictor()

    @override
    def before_val_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None) -> None:
        if self._predictor is not None and isinstance(data_batch, MutableMapping):
            data_batch[PREDICTOR_KEY] = self._predictor

    @override
    def after_val(self, runner: Runner) -> None:
        self._predictor = None

    before_test_epoch = before_val_epoch
    before_test_iter = before_val_iter
    after_test = after_val
