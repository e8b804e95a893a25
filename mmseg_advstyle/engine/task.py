"""The interface through which commands and hooks access segmentation or classification."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from mmengine.config import Config
from mmengine.structures import BaseDataElement
from mmengine.visualization import Visualizer
from torch import nn

from ..core.config import get_default_scope
from ..data.checks import DataChecker
from ..errors import InputError
from .wrapper import DGWrapper


@dataclass
class InferenceResult:
    """The result of running a model on files.

    Attributes:
        output_path: The file or directory that contains the predictions.
        completed: The inputs whose predictions were written.
        failures: A message for each other input, with its path and the cause.
    """

    output_path: Path
    completed: list[Path] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class InferenceOptions:
    """The keyword arguments of ``run_inference``."""

    outputs: Collection[str] | None = None
    frame_stride: int = 1


@dataclass(frozen=True, kw_only=True)
class OnnxOptions:
    """The keyword arguments of ``export_model`` that define and verify the ONNX graph."""

    precision: str = "fp32"
    size: tuple[int, int] | None = None
    samples: Sequence[str | Path] = ()
    min_agreement: float = 0.75


@dataclass(frozen=True, kw_only=True)
class ExportResult:
    """The measurements of an exported ONNX model.

    Attributes:
        byte_count: The size of the file.
        latency: The median seconds for one image under onnxruntime on the CPU.
        latency_size: The width and height of that image.
        thread_count: The number of threads that onnxruntime used.
        logit_difference: The largest difference between the fp32 graph's and PyTorch's logits,
            relative to the largest logit.
        image_count: The number of real images on which the file was compared with PyTorch.
        pixel_agreement: The fraction of their pixels with PyTorch's class, if there are any.
        class_agreement: The mean IoU of the file's and PyTorch's masks, if there are any.
    """

    byte_count: int
    latency: float
    latency_size: tuple[int, int]
    thread_count: int
    logit_difference: float
    image_count: int
    pixel_agreement: float | None
    class_agreement: float | None


class Task[ModelT: DGWrapper](ABC):
    """The task-specific operations. The ``task`` module of a task's package defines ``TASK``.

    Attributes:
        name: The name of the task's package.
        model_type: The wrapper of the task's models.
        data_checker: The checks of the task's datasets.
        format_config: Checks the directories of a ``ConfigInputs``, and returns a config that
            trains on them. Its keyword arguments depend on the task.
        tta_scales: The image scales of the default test-time augmentation.
    """

    name: ClassVar[str]
    model_type: type[ModelT]
    data_checker: DataChecker[Any]
    format_config: Callable[..., str]
    tta_scales: ClassVar[tuple[float, ...]] = ()

    @abstractmethod
    def get_default_metainfo(self, model: ModelT) -> dict[str, Any]:
        """Return the ``classes`` and ``palette`` for a checkpoint that stores none."""

    @abstractmethod
    def run_inference(
        self,
        model: ModelT,
        files: Mapping[str, Path],
        source: Path,
        output_directory: Path,
        options: InferenceOptions,
    ) -> InferenceResult:
        """Write the predictions for ``files``, whose keys are paths relative to ``source``."""

    @abstractmethod
    def draw_prediction(
        self, visualizer: Visualizer, image: np.ndarray, sample: BaseDataElement, **options: Any
    ) -> None:
        """Draw ``sample`` on the RGB ``image``. ``options`` are passed to the visualizer."""

    def build_export_network(self, model: ModelT) -> nn.Module:
        """Return the network without its training-only modules, and with adapters merged."""
        raise _build_unsupported_error("export", model.cfg)

    def convert_to_onnx(self, model: ModelT, options: OnnxOptions) -> tuple[bytes, ExportResult]:
        """Return the serialized and verified ONNX model, and its measurements."""
        raise _build_unsupported_error("export", model.cfg)

    def check_config(self, cfg: Config, command: str) -> None:
        """Raise an ``InputError`` unless ``cfg`` is of this task, which ``command`` requires."""
        if get_task(cfg) is not self:
            raise _build_unsupported_error(command, cfg)


def _build_unsupported_error(command: str, cfg: Config) -> InputError:
    task_name = get_task(cfg).name
    return InputError(f"`{command}` does not support the {task_name} config {cfg.filename}.")


def load_task(name: str) -> Task:
    """Import the package ``name``, which registers its modules, and return its task."""
    return import_module(f"..{name}.task", __package__).TASK


def get_task(cfg: Config) -> Task:
    """Return the task of ``cfg``: classification in MMPretrain's scope, otherwise segmentation."""
    return load_task("classification" if get_default_scope(cfg) == "mmpretrain" else "segmentation")
