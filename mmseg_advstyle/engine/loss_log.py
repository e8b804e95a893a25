"""Logged values that stay on the device until a log line or a checkpoint needs them."""

import math

import torch
from mmengine.dist import all_gather_object
from mmengine.runner import Runner
from torch import Tensor

from .work_dir import build_divergence_error

_MAX_PENDING_ITERATIONS = 1000


class LossLog:
    """Collects each iteration's values, and reads them all in one transfer."""

    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self._pending: list[tuple[int, list[str], Tensor]] = []

    def append(self, names: list[str], values: Tensor) -> None:
        """Add the current iteration's ``values``, (len(names),), without reading them."""
        if len(self._pending) == _MAX_PENDING_ITERATIONS:
            self.flush()
        self._pending.append((self._runner.iter + 1, names, values))

    def flush(self, *, publish_last: bool = True) -> dict[str, float]:
        """Move the values to the message hub, and return the last iteration's. All ranks call it.

        Args:
            publish_last: ``False`` leaves the last iteration's values to MMEngine's runtime hook.

        Raises:
            InputError: If a loss was not finite on any rank.
        """
        pending, self._pending = self._pending, []
        if not pending:
            return {}
        scalars = iter(torch.cat([values for _, _, values in pending]).tolist())
        rows = {iteration: dict(zip(names, scalars)) for iteration, names, _ in pending}
        diverged_iterations = [
            index for index, row in rows.items() if not math.isfinite(row.get("loss", 0))
        ]
        if diverged_iterations := [
            index for indices in all_gather_object(diverged_iterations) for index in indices
        ]:
            raise build_divergence_error(
                "The loss is", min(diverged_iterations), self._runner.work_dir
            )
        *earlier_rows, last_row = rows.values()
        for row in [*earlier_rows, last_row] if publish_last else earlier_rows:
            for name, value in row.items():
                self._runner.message_hub.update_scalar(f"train/{name}", value)
        return last_row
