"""The interface of regularizers, and the recorder that gives them features."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from torch import Tensor, nn

from ..core.structures import TrainingBatch
from ..errors import InputError

RESNET_STAGES = tuple(f"backbone.layer{index}" for index in range(1, 5))


class FeatureRecorder:
    """Records the outputs of some layers inside a ``with`` block, in the order of the calls.

    The hooks stay registered and do nothing outside the block, so compiled code stays valid.

    Args:
        layers: The layers to record.
        transform: Replaces each output during :meth:`record`, given the batch.
    """

    def __init__(
        self,
        layers: Iterable[nn.Module],
        transform: Callable[[Tensor, TrainingBatch], Tensor] | None = None,
    ) -> None:
        self._transform = transform
        self._outputs: list[Tensor] | None = None
        self._batch: TrainingBatch | None = None
        for layer in layers:
            layer.register_forward_hook(self._record_output)

    def _record_output(self, layer: nn.Module, inputs: object, output: Tensor) -> Tensor | None:
        if self._outputs is not None:
            self._outputs.append(output)
        if self._transform is not None and self._batch is not None:
            return self._transform(output, self._batch)
        return None

    def __enter__(self) -> list[Tensor]:
        self._outputs = []
        return self._outputs

    def __exit__(self, *exception_info: object) -> None:
        self._outputs = self._batch = None

    @contextmanager
    def record(self, batch: TrainingBatch) -> Iterator[list[Tensor]]:
        """Record the training pass over ``batch``. Unlike ``with self``, PyTorch 2.11 traces it."""
        self._batch = batch
        try:
            yield self.__enter__()
        finally:
            self.__exit__()


class Regularizer(nn.Module):
    """Selects the layers whose outputs it needs, and computes extra losses from them.

    A subclass implements :meth:`select_layers`, and :meth:`forward` or :meth:`compute_losses`.
    """

    recorder: FeatureRecorder
    active = True
    """Whether its loss is enabled. A CUDA graph of the step is captured again when this changes."""
    augments_features = False
    """Whether it augments features, and so needs copies of the images even without an augmenter."""
    requires_paired_batch = False
    """Whether the batch must be the clean images followed by their augmented copies."""

    def bind(self, model: nn.Module, foreground_classes: Sequence[int] | None = None) -> None:
        """Attach to ``model``. The wrapper calls this once, with its task's default classes."""
        self.recorder = FeatureRecorder(self.select_layers(model))

    def get_layer(self, model: nn.Module, name: str) -> nn.Module:
        """Return the submodule ``name`` of ``model``, such as ``backbone.layer4``.

        Raises:
            InputError: There is no such submodule.
        """
        try:
            return model.get_submodule(name)
        except AttributeError:
            raise InputError(
                f"{type(self).__name__}: layer must be a name in model.named_modules(), "
                f"got {name!r}."
            ) from None

    def get_layers(self, model: nn.Module, names: Sequence[str]) -> list[nn.Module]:
        """Return :meth:`get_layer` of each of ``names``, a non-empty list."""
        if isinstance(names, str) or not names:
            raise InputError(
                f"{type(self).__name__}: layers must be a non-empty list of names, got {names!r}."
            )
        return [self.get_layer(model, name) for name in names]

    def check_feature_map(self, output: object) -> None:
        """Raise an ``InputError`` unless a layer's ``output`` is one tensor, (B, C, H, W)."""
        if not isinstance(output, Tensor) or output.ndim != 4:
            actual = tuple(output.shape) if isinstance(output, Tensor) else type(output).__name__
            raise InputError(
                f"{type(self).__name__}: each of layers must output a tensor of shape "
                f"(B, C, H, W), got {actual}."
            )

    def select_layers(self, model: nn.Module) -> Sequence[nn.Module]:
        """Return the layers to record. No later layer may change their outputs in place."""
        raise NotImplementedError

    def init_from_model(self, model: nn.Module) -> None:
        """Read the initial weights of ``model``, before any checkpoint is loaded."""

    def prepare(self, images: Tensor) -> Tensor:
        """Return the images to train on, (B, C, H, W), before they are augmented."""
        return images

    def prepare_batch(self, batch: TrainingBatch) -> TrainingBatch:
        """Return the batch to train on, before it is augmented. By default, call :meth:`prepare`.

        A pretext task adds its ``auxiliary_targets`` here.
        """
        return replace(batch, images=self.prepare(batch.images))

    def image_factors(self, count: int) -> Tensor | None:
        """Return a classifier's loss weight for each image of the training pass, (count,)."""
        return None

    def compute_losses(self, features: list[Tensor], batch: TrainingBatch) -> dict[str, Tensor]:
        """Return the losses of the training pass over ``batch``. By default, call ``forward``."""
        return self(features)

    def forward(self, features: list[Tensor]) -> dict[str, Tensor]:
        """Return named values. Those whose name contains ``loss`` are added to the objective."""
        raise NotImplementedError
