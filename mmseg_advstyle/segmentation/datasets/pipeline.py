"""The adapter of a stock pipeline's ``LoadAnnotations`` and ``PackSegInputs``."""

from collections.abc import Sequence
from typing import Any, Self

from mmseg.registry import TRANSFORMS
from mmseg.structures import SegDataSample

from ...data.pipeline import PipelineStep, Results, get_step_type
from ...errors import InputError
from ...transforms.geometric import RandomScaleCrop
from ...transforms.photometric import RandomColorJitter, RandomGaussianBlur

# A name with a scope prefix, such as `mmseg.RandomScaleCrop`, is not searched in the root registry.
for _transform in (RandomScaleCrop, RandomColorJitter, RandomGaussianBlur):
    TRANSFORMS.register_module(module=_transform)


class PinnableSample(SegDataSample):
    """A data sample whose label a loader with ``pin_memory=True`` pins too."""

    def pin_memory(self) -> Self:
        """Move the label to page-locked memory."""
        if "gt_sem_seg" in self:
            self.gt_sem_seg.data = self.gt_sem_seg.data.pin_memory()
        return self


def _make_pinnable(item: Results) -> Results:
    sample = PinnableSample()
    sample.update(item["data_samples"])
    return {**item, "data_samples": sample}


def _attach_label(results: Results) -> Results:
    """Expose the label to the following transforms. An earlier resize does not change it."""
    results["gt_seg_map"] = results.pop("label")
    results["seg_fields"].append("gt_seg_map")
    return results


def _replace_label_loader(step: Any) -> Any:
    match step:
        case [*steps]:
            return list(map(_replace_label_loader, steps))
        case {"type": "LoadAnnotations"}:
            if step.get("reduce_zero_label"):
                raise InputError("reduce_zero_label=True is not supported. Use a `label_map`.")
            return _attach_label
        case {"transforms": steps}:  # test-time augmentation nests its steps
            return {**step, "transforms": _replace_label_loader(steps)}
    return step


def adapt_label_steps(pipeline: Sequence[PipelineStep]) -> list[PipelineStep]:
    """Make a pipeline take the label that the data set has read, and pack it as pinnable."""
    steps: list[PipelineStep] = []
    for step in pipeline:
        steps.append(_replace_label_loader(step))
        if get_step_type(step) == "PackSegInputs":
            steps.append(_make_pinnable)
    return steps
