"""Visualization of predictions for ``--show`` and ``--show-dir``."""

from typing import Any, override

from mmengine.hooks import Hook
from mmengine.registry import HOOKS
from mmengine.runner import Runner

from ...reports.images import to_display_rgb
from ..examples import get_first_views
from ..metric import get_sample_name
from ..task import get_task


@HOOKS.register_module()
class PredictionVisualizationHook(Hook):
    """Like ``SegVisualizationHook`` in a test, but on the image that the model was given.

    The stock hook reads the file again, which misses the EXIF orientation and Mapillary's crop.
    """

    def __init__(self, draw: bool = False, show: bool = False, wait_time: float = 0.0) -> None:
        self.draw, self.show, self.wait_time = draw, show, wait_time
        self._used_names: set[str] = set()

    @override
    def before_test(self, runner: Runner) -> None:
        self._used_names.clear()

    @override
    def after_test_iter(
        self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None
    ) -> None:
        if not self.draw:
            return
        task, options = get_task(runner.cfg), dict(show=self.show, wait_time=self.wait_time)
        for image, sample in zip(get_first_views(data_batch), outputs):
            rgb = to_display_rgb(image.permute(1, 2, 0).numpy())
            name = f"{sample.get('domain', 'test')}_{get_sample_name(sample)}".replace("/", "_")
            while name in self._used_names:  # as for a/b.png and a_b.png
                name += "+"
            self._used_names.add(name)
            task.draw_prediction(runner.visualizer, rgb, sample, name=name, **options)
