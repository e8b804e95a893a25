"""The interface of methods that update their state between training iterations."""

import logging
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, override

from mmengine.dist import get_dist_info
from mmengine.hooks import Hook
from mmengine.model import BaseModel
from mmengine.registry import HOOKS
from mmengine.runner import Runner
from torch.utils.data import DataLoader, Dataset

from ..core.progress import show_progress
from ..core.seeding import STATISTICS_STREAM, derive_seed
from ..data.sampler import SeededIndex
from ..errors import InputError


@dataclass(frozen=True, kw_only=True)
class ScheduleContext:
    """The position of a training run, and access to its source data.

    Attributes:
        model: The trained model, without the distributed wrapper.
        loader: The training loader.
        seed: The run's seed.
        iteration: The number of completed iterations.
        max_iters: The length of the run.
        epoch: The number of completed passes over the source.
        epoch_length: The number of whole iterations in one such pass, at least 1.
        logger: The run's logger.
        init_worker: The ``worker_init_fn`` for further loaders.
    """

    model: BaseModel
    loader: DataLoader[Any]
    seed: int
    iteration: int
    max_iters: int
    epoch: int
    epoch_length: int
    logger: logging.Logger
    init_worker: Callable[[int], None]

    @property
    def source_size(self) -> int:
        """The number of training samples."""
        return len(self.loader.dataset)  # type: ignore[arg-type]

    def iter_samples(
        self,
        dataset: Dataset[Any],
        indices: range,
        title: str,
        *,
        seed_position: tuple[int, ...] = (),
        is_sharded: bool = True,
        **loader_kwargs: Any,
    ) -> Iterator[Any]:
        """Load ``indices`` of ``dataset`` in order, each as a ``SeededIndex``.

        Args:
            dataset: The data set to read.
            indices: The samples of all ranks.
            title: The label of the progress bar.
            seed_position: With the run's seed and the index, it determines a sample's seed.
            is_sharded: Divide the samples among the ranks. Otherwise each rank loads all.
            **loader_kwargs: Arguments of ``DataLoader``.
        """
        rank, world_size = get_dist_info()
        sampler = [
            SeededIndex(index, derive_seed(self.seed, STATISTICS_STREAM, *seed_position, index))
            for index in (indices[rank::world_size] if is_sharded else indices)
        ]
        worker_kwargs: Any = dict(
            num_workers=self.loader.num_workers, worker_init_fn=self.init_worker
        )
        loader = DataLoader(dataset, sampler=sampler, **worker_kwargs, **loader_kwargs)
        yield from show_progress(loader, title)

    def iter_source_batches(
        self, title: str, *, batch_size: int | None = None, is_sharded: bool = True
    ) -> Iterator[dict[str, Any]]:
        """Load each training sample once, seeded by the iteration; see :meth:`iter_samples`."""
        return self.iter_samples(
            self.loader.dataset,
            range(self.source_size),
            title,
            seed_position=(self.iteration,),
            is_sharded=is_sharded,
            batch_size=batch_size or self.loader.batch_size,
            collate_fn=self.loader.collate_fn,
        )


class ScheduledMethod:
    """A mixin for a module whose state is updated between iterations.

    ``MethodScheduleHook``, which the commands and the shipped configs register, finds each such
    module in the model. State in buffers is saved with the model.
    """

    is_scheduled = False
    """Whether a runner calls the methods below."""

    def start_schedule(self, context: ScheduleContext) -> None:
        """Check the schedule before the first iteration of a new or resumed run."""

    def is_update_due(self, context: ScheduleContext) -> bool:
        """Return whether to update before this iteration. All ranks must return the same value."""
        raise NotImplementedError

    def update_state(self, context: ScheduleContext) -> None:
        """Update the state. It runs on all ranks, whose model buffers are equal at that time."""
        raise NotImplementedError

    def save_artifacts(self, directory: Path) -> dict[str, Any]:
        """Write state that is too large for each checkpoint, and return the entries that name it.

        A new run archives the files in ``directory`` that are named ``*_<12 hex digits>.pth``.
        """
        return {}

    def load_artifacts(self, directory: Path, metadata: Mapping[str, Any]) -> None:
        """Read what :meth:`save_artifacts` wrote, given the entries of the resumed checkpoint."""

    def check_is_scheduled(self) -> None:
        """Raise an ``InputError`` if no runner will update the state."""
        if not self.is_scheduled:
            raise InputError(
                f"{type(self).__name__} needs updates between iterations, but no hook runs them. "
                "Add schedule=dict(type='MethodScheduleHook') to default_hooks."
            )


def list_methods[Method](runner: Runner, method_type: type[Method]) -> list[Method]:
    """List the modules of the runner's model that are instances of ``method_type``."""
    return [module for module in runner.model.modules() if isinstance(module, method_type)]


class ScheduleArgumentsHook(Hook):
    """Overrides schedule arguments of the model's methods of one type.

    It registers ``MethodScheduleHook`` if the runner has none.

    Args:
        **arguments: Values for the attributes in ``argument_names``.
    """

    method_type: ClassVar[type[ScheduledMethod]]
    argument_names: ClassVar[tuple[str, ...]] = ()

    def __init__(self, **arguments: float | None) -> None:
        if unknown_names := sorted(arguments.keys() - set(self.argument_names)):
            raise InputError(
                f"{type(self).__name__} takes the arguments {list(self.argument_names)}, "
                f"got {unknown_names}."
            )
        self.arguments = arguments

    @override
    def before_run(self, runner: Runner) -> None:
        for method in list_methods(runner, self.method_type):
            vars(method).update(self.arguments)
        schedule_hook_type = HOOKS.get("MethodScheduleHook")  # defined in a higher layer
        if not any(isinstance(hook, schedule_hook_type) for hook in runner.hooks):
            runner.register_hook(schedule_hook_type(), "LOWEST")

    @override
    def before_train(self, runner: Runner) -> None:
        if not list_methods(runner, self.method_type):
            raise InputError(
                f"{type(self).__name__} configures {self.method_type.__name__}, which the model "
                "lacks. Add the method, or remove the hook."
            )
