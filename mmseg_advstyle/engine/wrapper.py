"""The training step that all tasks share. It imports neither MMSegmentation nor MMPretrain."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Self, override

import torch
from mmengine.config import Config, ConfigDict
from mmengine.model import BaseModel
from mmengine.registry import MODELS, Registry
from torch import Tensor, nn
from torch.utils.data import DataLoader

from ..augment import Augmenter, probing
from ..core.device import autocast, is_winograd_faster, resolve_precision
from ..core.structures import FrameBatch, Normalization, Targets, TrainingBatch
from ..core.validation import check_spelling
from ..errors import InputError
from ..models.convolutions.winograd import convert_to_winograd
from ..ops.style import compute_style_distance
from ..regularizers import Regularizer
from .frame_method import FrameMethod
from .gradient_reuse import compute_losses_with_reused_gradient, is_mode_invariant
from .predictor import PREDICTOR_KEY, Predictor, split_by_image_shape
from .static_layers import has_only_static_layers

_WRAPPER_KEYS = (
    *("augmenter", "regularizers", "share"),
    *("precision", "channels_last", "winograd", "compiled"),
)


def build_inner_model(
    registry: Registry, model: str | dict[str, Any] | nn.Module, kwargs: Mapping[str, Any]
) -> tuple[BaseModel, dict[str, Any]]:
    """Build the model to wrap from those ``kwargs`` that :class:`DGWrapper` does not take.

    Returns:
        The model, and the remaining ``kwargs``.
    """
    wrapper_kwargs = {key: value for key, value in kwargs.items() if key in _WRAPPER_KEYS}
    if isinstance(model, nn.Module):
        return model, wrapper_kwargs
    config = model if isinstance(model, dict) else {"type": model}
    for key in (key for key, value in kwargs.items() if value is None):  # these are dropped below
        check_spelling(key, _WRAPPER_KEYS, "model.")
    model_kwargs = {k: v for k, v in kwargs.items() if k not in wrapper_kwargs and v is not None}
    return registry.build(ConfigDict({**config, **model_kwargs})), wrapper_kwargs


class DGWrapper(BaseModel):
    """Trains a model with an augmenter and regularizers. A subclass adapts it to one task.

    The wrapper shares the inner model's dict of submodules instead of nesting it. Parameter names
    are therefore those of the bare model, and checkpoints, ``paramwise_cfg`` and layer decay work
    unchanged. The step is in :meth:`compute_losses`, because the distributed wrapper skips
    ``train_step``.

    Args:
        model: The model to train.
        augmenter: An :class:`Augmenter` or its config.
        regularizers: :class:`Regularizer` modules or their configs.
        share: The fraction of each batch that is replaced by its augmented images. With ``None``,
            as in the paper, all images are augmented and appended, which doubles the batch.
        precision: ``auto`` is bf16 autocast where that is faster, else ``fp32``.
        channels_last: Keep convolution weights and images in the channels-last layout.
        winograd: On a CPU in fp32, convolve by Winograd's algorithm where that saves FLOPs. It
            needs ``channels_last``. By default on processors with AVX2 and without AVX-512.
        compiled: Run the stages of the step through ``torch.compile``. A dict holds its
            arguments. By default the training loop compiles long runs on one GPU.
    """

    inner: BaseModel
    takes_tensor_batches = False
    """Whether :meth:`preprocess_tensors` can replace the data preprocessor in training."""
    mean_loss_key: str | None = None
    """The only key of :meth:`compute_task_losses`, if it is the sum of the per-image losses times
    :meth:`compute_image_weights`. The clean training pass can then give the input gradient."""
    foreground_classes: Sequence[int] | None = None
    """The task's default for regularizers that apply to objects only. ``None`` is all classes."""

    # Set by `load_model`. MMSegmentation's inference functions read `cfg` and `dataset_meta` too.
    cfg: Config
    dataset_meta: dict[str, Any]
    checkpoint_meta: dict[str, Any]
    input_paths: Sequence[Path] = ()

    def __init__(
        self,
        model: BaseModel,
        *,
        augmenter: dict[str, Any] | Augmenter | None = None,
        regularizers: Sequence[dict[str, Any] | Regularizer] | None = None,
        share: float | None = None,
        precision: str = "auto",
        channels_last: bool = True,
        winograd: bool | None = None,
        compiled: bool | dict[str, Any] | None = None,
    ) -> None:
        super().__init__()
        if share is not None and not 0 < share <= 1:
            raise InputError(f"model.share must be in (0, 1] or None, got {share}.")
        resolve_precision(precision, torch.device("cpu"))
        object.__setattr__(self, "inner", model)  # not a submodule
        for attribute_name in (
            "_modules",
            "_parameters",
            "_buffers",
            "_non_persistent_buffers_set",
        ):
            object.__setattr__(self, attribute_name, vars(model)[attribute_name])
        self.augmented_ratio, self.precision, self.compiled = share, precision, compiled
        self.layout = torch.channels_last if channels_last else torch.contiguous_format
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d):
                layer.weight.data = layer.weight.data.to(memory_format=self.layout)
        if channels_last and (is_winograd_faster() if winograd is None else winograd):
            convert_to_winograd(self)

        if isinstance(augmenter, dict):
            defaults = self.normalization.to_augmenter_arguments()
            augmenter = MODELS.build(augmenter, default_args=defaults)
        self.augmenter: Any = augmenter
        modules = [MODELS.build(r) if isinstance(r, dict) else r for r in regularizers or ()]
        for regularizer in modules:
            if share is not None and regularizer.requires_paired_batch:
                raise InputError(
                    f"{type(regularizer).__name__} compares each image with its augmented copy, "
                    f"but model.share={share} leaves no such pairs. Remove one of the two."
                )
            regularizer.bind(model, self.foreground_classes)
        self.regularizers: Sequence[Regularizer] = nn.ModuleList(modules)  # type: ignore[assignment]
        self._augments = augmenter is not None or any(r.augments_features for r in modules)
        self._is_mode_invariant: bool | None = None
        # The compilable stages. They are unbound, so that a copy of the model uses its own weights.
        self._preprocessing_stage = type(self).preprocess_tensors
        self._objective_stage = type(self).compute_per_image_losses
        self._loss_stage = DGWrapper._compute_batch_losses
        if compiled:
            self.compile_passes(compiled if isinstance(compiled, dict) else {})

    def loss(self, inputs: Tensor, data_samples: Targets) -> dict[str, Tensor]:
        """Return :meth:`compute_losses` of the normalized ``inputs``, (B, C, H, W)."""
        batch = self.build_batch(inputs, data_samples)
        if methods := self._list_frame_methods():
            frames = FrameBatch.from_samples(data_samples, inputs.shape[2:], self.normalization)
            batch = replace(batch, frames=frames)
            with autocast(self.precision, inputs.device):
                for method in methods:
                    batch = method.transform_batch(batch, self)
            # A stock head reads the labels from data samples, which must be built again.
            batch = replace(self.build_batch(batch.images, batch.targets), frames=batch.frames)
        return self.compute_losses(batch)

    def _list_frame_methods(self) -> list[FrameMethod[Any]]:
        return [method for method in self.regularizers if isinstance(method, FrameMethod)]

    def compute_losses(self, batch: TrainingBatch) -> dict[str, Tensor]:
        """Run the step: augment ``batch``, then compute all losses in one forward pass."""
        uses_amp = torch.is_autocast_enabled()  # whose loss scaling must reach all gradients
        for regularizer in self.regularizers:
            batch = regularizer.prepare_batch(batch)
        augmented_count = clean_count = len(batch.images)
        if self.augmented_ratio is not None:
            augmented_count = max(round(self.augmented_ratio * augmented_count), 1)
            clean_count -= augmented_count
        # The sampler shuffles, so the end of the batch is a random subset.
        images, targets = batch.images[-augmented_count:], batch.targets[-augmented_count:]

        with autocast(self.precision, images.device):
            if not uses_amp and self._can_reuse_gradient(images, targets):
                losses, augmented = compute_losses_with_reused_gradient(
                    self,
                    self.augmenter,
                    partial(self._compute_objective, targets=targets),
                    images.contiguous(memory_format=self.layout),
                    self.compute_image_weights(targets),
                    str(self.mean_loss_key),
                )
            else:
                # The augmenter takes the input gradient of its objective, in eval mode.
                has_augmenter = self.augmenter is not None
                augmented = self.augment_images(images, targets) if has_augmenter else images
                if self._augments:
                    batch = batch.append_augmented(augmented, clean_count)
                losses = self._loss_stage(self, self._finalize_batch(batch))
        if self.augmenter is not None:
            losses["style_step"] = compute_style_distance(augmented, images).mean()
        return losses

    def augment_images(
        self, images: Tensor, targets: Targets, augmenter: Augmenter | None = None
    ) -> Tensor:
        """Apply ``augmenter``, by default the model's, with the model's loss as the objective."""
        objective = partial(self._compute_objective, targets=targets)
        with probing(self.inner):
            return (augmenter or self.augmenter)(images, objective)

    def _compute_objective(self, images: Tensor, targets: Targets) -> Tensor:
        return self._objective_stage(self, images.contiguous(memory_format=self.layout), targets)

    def _finalize_batch(self, batch: TrainingBatch) -> TrainingBatch:
        """Apply the regularizers' ``image_factors``, and the memory layout."""
        for regularizer in self.regularizers:
            if (factors := regularizer.image_factors(len(batch.images))) is not None:
                weights = factors if batch.loss_weights is None else factors * batch.loss_weights
                batch = replace(batch, loss_weights=weights)
        return replace(batch, images=batch.images.contiguous(memory_format=self.layout))

    def _compute_batch_losses(self, batch: TrainingBatch) -> dict[str, Tensor]:
        with ExitStack() as contexts:
            features = [contexts.enter_context(r.recorder.record(batch)) for r in self.regularizers]
            losses = self.compute_task_losses(batch)
        for regularizer, layer_outputs in zip(self.regularizers, features):
            losses.update(regularizer.compute_losses(layer_outputs, batch))
        for method in self._list_frame_methods():
            losses.update(method.compute_frame_losses(batch, self))
        return losses

    def _can_reuse_gradient(self, images: Tensor, targets: Tensor) -> bool:
        if not (
            self.mean_loss_key
            and self.augmented_ratio is None
            and not self.regularizers
            and self.augmenter is not None
            and self.augmenter.uses_clean_input_gradient
            and self.training
            and torch.is_grad_enabled()
        ):
            return False
        if self._is_mode_invariant is None:
            images = images.contiguous(memory_format=self.layout)
            compute_output = partial(self.compute_per_image_losses, images, targets)
            self._is_mode_invariant = is_mode_invariant(self, compute_output)
        return self._is_mode_invariant

    # The interface of a task.

    def build_batch(self, images: Tensor, targets: Targets) -> TrainingBatch:
        """Convert the data preprocessor's output to the tensors of the step."""
        raise NotImplementedError

    def compute_per_image_losses(self, images: Tensor, targets: Targets) -> Tensor:
        """Return each image's main loss, (B,), which an adversarial augmenter maximizes."""
        raise NotImplementedError

    def compute_task_losses(self, batch: TrainingBatch) -> dict[str, Tensor]:
        """Return the losses of the inner model, and any values to log."""
        raise NotImplementedError

    def compute_image_weights(self, targets: Tensor) -> Tensor:
        """Return each image's weight in the mean loss of the batch, (B,)."""
        return next(self.parameters()).new_full((len(targets),), 1 / len(targets))

    def build_predictor(self) -> Predictor:
        """Build a predictor for the current weights. The model must be in eval mode."""
        raise NotImplementedError

    def build_tensor_loader(self, loader: DataLoader[Any]) -> DataLoader[Any] | None:
        """Return a loader of the same samples for :meth:`preprocess_tensors`, if there is one."""
        return None

    def preprocess_tensors(self, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        """Apply :meth:`preprocess` to a batch of tensors, if ``takes_tensor_batches`` is set."""
        raise NotImplementedError

    # The interface of the training loop.

    def preprocess(self, batch: dict[str, Any]) -> dict[str, Any]:
        """Convert a loader's training batch to the ``inputs`` and ``data_samples`` of the step."""
        if self.takes_tensor_batches and isinstance(batch["data_samples"], Tensor):
            return self._preprocessing_stage(self, batch)
        return self.data_preprocessor(batch, True)

    def compile_passes(self, options: dict[str, Any]) -> None:
        """Run each stage of the step through ``torch.compile``, with these ``options``."""
        compile_stage = torch.compile(**{"dynamic": False, **options})
        self._preprocessing_stage = compile_stage(self._preprocessing_stage)
        self._objective_stage = compile_stage(self._objective_stage)
        self._loss_stage = compile_stage(self._loss_stage)

    @property
    def has_static_step(self) -> bool:
        """Whether the step is known to run the same device operations in each iteration."""
        return has_only_static_layers(self)

    @property
    def phase(self) -> tuple[bool, ...]:
        """The state that a static step depends on: which regularizers are active."""
        return tuple(regularizer.active for regularizer in self.regularizers)

    @property
    def normalization(self) -> Normalization:
        """The data preprocessor's mean, standard deviation and channel order."""
        return Normalization.from_preprocessor(self.data_preprocessor)

    # Delegation to the inner model.

    def __getattr__(self, name: str) -> Any:
        try:
            return super().__getattr__(name)
        except AttributeError:
            # Tools read attributes such as `out_channels` and `test_cfg` from the outermost model.
            if name.startswith("_") or "inner" not in vars(self):
                raise
            return getattr(self.inner, name)

    @override
    def init_weights(self) -> None:
        self.inner.init_weights()
        for regularizer in self.regularizers:
            regularizer.init_from_model(self.inner)

    @override
    def train(self, mode: bool = True) -> Self:
        self.training = mode
        self.inner.train(mode)
        return self

    @override
    def forward(self, inputs: Tensor, data_samples: Any = None, mode: str = "tensor") -> Any:
        if mode == "loss":
            return self.loss(inputs, data_samples)
        return self.inner(inputs, data_samples, mode=mode)

    @override
    def test_step(self, data: dict[str, Any]) -> list[Any]:
        if PREDICTOR_KEY in data:
            return data[PREDICTOR_KEY].predict_batch(data)
        predict = super().test_step
        return [sample for batch in split_by_image_shape(data) for sample in predict(batch)]

    val_step = test_step
