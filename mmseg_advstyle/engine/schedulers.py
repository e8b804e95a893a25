"""Learning rate schedules that scale with the length of the run."""

from mmengine.optim import MultiStepLR, OptimWrapper
from mmengine.registry import PARAM_SCHEDULERS


@PARAM_SCHEDULERS.register_module()
class RelativeStepLR(MultiStepLR):
    """Multiplies the learning rate by ``gamma`` at step ``milestone_ratio * end``."""

    def __init__(
        self, optimizer: OptimWrapper, *, end: int, milestone_ratio: float = 0.8, **kwargs: object
    ) -> None:
        milestone = max(round(milestone_ratio * end), 1)
        super().__init__(optimizer, milestones=[milestone], end=end, **kwargs)
