"""The hook that draws the augmenter's output during training."""

from typing import Any, override

import numpy as np
import torch
from mmengine.dist import master_only
from mmengine.hooks import Hook
from mmengine.registry import HOOKS
from mmengine.runner import Runner

from ...core.device import autocast
from ...reports.images import make_image_grid, resize_longer_side, to_display_rgb
from ..runner_access import unwrap_model


@HOOKS.register_module()
class StyleVisualizationHook(Hook):
    """Sends clean and augmented images to the visualizer's backends, as ``styles``.

    Args:
        interval: In iterations. The first iteration is drawn too.
        image_count: The number of images to draw from the batch.
    """

    is_recorded = False

    def __init__(self, interval: int = 1000, image_count: int = 4) -> None:
        self.interval, self.image_count = interval, image_count

    @override
    @master_only
    def after_train_iter(
        self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None
    ) -> None:
        model = unwrap_model(runner)
        is_due = runner.iter == 0 or self.every_n_train_iters(runner, self.interval)
        if not is_due or getattr(model, "augmenter", None) is None:
            return
        plan = getattr(runner.train_loop, "batch_plan", None)
        image_count = min(self.image_count, plan.micro_batch) if plan else self.image_count
        with torch.compiler.set_stance("force_eager"):  # another batch size would recompile
            batch = model.preprocess(
                {key: values[:image_count] for key, values in data_batch.items()}
            )
            with autocast(model.precision, batch["inputs"].device):
                augmented = model.augment_images(batch["inputs"], batch["data_samples"])
        rows = [
            [
                (caption, resize_longer_side(to_display_rgb(image), 256))
                for image in model.normalization.to_bgr_arrays(images)
            ]
            for caption, images in (("clean", batch["inputs"]), ("augmented", augmented))
        ]
        grid = np.asarray(make_image_grid(rows))
        runner.visualizer.add_image("styles", grid, step=runner.iter + 1)
