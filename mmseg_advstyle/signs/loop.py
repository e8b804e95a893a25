"""The adaptation loop of a sign classifier."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any, Self

from ..adaptation import AdaptationLoop, MaxMetricDrop, RoundRecord, Trigger
from ..core.config import convert_build_errors
from ..core.device import select_device
from ..data.class_names import normalize_class_name
from ..errors import InputError
from .config import SignConfigLike, load_sign_config
from .datasets.images import ImageInput, read_rgb
from .datasets.prototypes import build_prototypes, get_class_name
from .metrics import evaluate_model, summarize_scores
from .monitor import MonitorPrediction, SignMonitor, warn_if_flagged
from .splits import SignSplits, read_splits
from .store import ReplayBuffer, SignStore, read_monitor, read_replay_buffer, write_round
from .strategy import StyleTransferStrategy
from .stylizers import build_stylizer
from .training import build_model, train_model

_IMMUTABLE_SECTIONS = ("model", "data", "split", "train")


def load_monitor(
    directory: str | Path, device: str | None = None, round_index: int | None = None
) -> SignMonitor:
    """Load a loop's classifier and thresholds. This works while another process runs the loop.

    Args:
        directory: The ``--work-dir`` of ``advstyle signs train``.
        device: A PyTorch device. By default a GPU, if there is one.
        round_index: An accepted round. By default the current one.
    """
    store = SignStore.read_directory(directory)
    index = store.current_index if round_index is None else store.check_model(round_index)
    round_directory = store.get_round_directory(index)
    return read_monitor(round_directory, store.settings["model"], select_device(device))


class SignLoop(AdaptationLoop[SignMonitor, MonitorPrediction]):
    """Classifies signs and adapts to unfamiliar ones. It holds a lock, so use it in ``with``.

    Args:
        directory: The ``--work-dir`` of ``advstyle signs train``.
        device: A PyTorch device. By default a GPU, if there is one.
        options: Settings to override until it is closed, as in ``{"trigger.styles": 50}``.
    """

    strategy: StyleTransferStrategy

    def __init__(
        self,
        directory: str | Path,
        *,
        device: str | None = None,
        options: Mapping[str, Any] | None = None,
    ) -> None:
        for key in options or {}:
            if key.partition(".")[0] in _IMMUTABLE_SECTIONS:
                raise InputError(f"{key} cannot change in a trained loop. Train a new loop.")
        store, self.device = SignStore.read_directory(directory), select_device(device)
        self.config = config = load_sign_config(store.settings, options)
        strategy = StyleTransferStrategy(config, store, self.device)
        if options:  # report an invalid option now, not at the first round
            config.monitor.check_validation_size(len(strategy.splits.validation))
        if any(key.startswith("stylizer") for key in options or {}):
            _ = strategy.stylizer
        trigger = Trigger(config.trigger.styles, config.trigger.flag_rate, config.trigger.window)
        criterion = MaxMetricDrop(asdict(config.gate), split_name="Clean")
        super().__init__(store, strategy, trigger, [criterion], config.buffer, config.seed)

    @classmethod
    def create(
        cls,
        config: SignConfigLike,
        directory: str | Path,
        *,
        device: str | None = None,
        options: Mapping[str, Any] | None = None,
    ) -> Self:
        """Train on clean signs, calibrate the monitor, store both as round 0, and open the loop.

        Raises:
            InputError: The config or the data is invalid, or ``directory`` is in use.
        """
        config = load_sign_config(config, options)
        torch_device, dataset = select_device(device), config.build_dataset()
        prototypes = dataset.read_prototypes(config.letterbox.size)
        splits = read_splits(config, dataset, prototypes)
        config.monitor.check_validation_size(len(splits.validation))
        model = build_model(config.model, prototypes, config.seed).to(torch_device)
        with convert_build_errors():  # report invalid settings before the training
            build_stylizer(config.stylizer, torch_device)
        with SignStore.create_directory(directory, config.settings) as store:
            log_directory = store.pending_directory / "training"
            model = train_model(model, [splits.train], config.train, log_directory, config.seed)
            monitor = SignMonitor.from_splits(model, splits, config.monitor)
            store.write_splits(splits)
            write_round(store.pending_directory, monitor, ReplayBuffer(splits.train[[]], 0))
            store.commit_round(
                "trained", summarize_scores(evaluate_model(model, splits.validation)), dataset.notes
            )
        return cls(directory, device=device)

    @property
    def splits(self) -> SignSplits:
        """The stored training, validation and stream samples."""
        return self.strategy.splits

    def watch(self, images: Iterable[ImageInput]) -> Iterator[MonitorPrediction]:
        """Yield a prediction for each file or RGB array as it arrives, and run rounds when due."""
        for batch in self.monitor.iter_batches(images, batch_size=1):
            predictions = self.process_batch(batch)
            warn_if_flagged(predictions)
            yield from predictions
            if self.is_adaptation_due():
                self.run_round()

    def add_class(self, prototype_path: str | Path) -> RoundRecord:
        """Add a class from its prototype image, named after the file, without training.

        Raises:
            InputError: The class exists, or the file is not a usable prototype.
        """
        directory, name = self.store.get_round_directory(), get_class_name(prototype_path)
        model = self.strategy.load_monitor(directory).model
        if normalize_class_name(name) in map(normalize_class_name, model.prototypes.names):
            raise InputError(f"The class {name} already exists. Rename {prototype_path}.")
        image = read_rgb(prototype_path, alpha="white")
        model.prototypes += build_prototypes({name: image}, model.letterbox.size)
        monitor = SignMonitor.from_splits(model, self.splits, self.config.monitor)
        validation = summarize_scores(evaluate_model(model, self.splits.validation))
        if notes := self.find_violations(validation):
            notes.append("Other classes are predicted as the new one. A rollback removes it.")
        write_round(self.store.pending_directory, monitor, read_replay_buffer(directory))
        return self.commit_update(f"added class {name}", validation, notes)
