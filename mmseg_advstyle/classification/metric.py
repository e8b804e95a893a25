"""Accuracy on each target."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, override

import torch
from mmpretrain.registry import METRICS

from ..core.outputs import is_recorded_output, reserve_outputs
from ..engine.examples import Example, get_first_views
from ..engine.metric import MultiDomainMetric, get_sample_name
from ..ops.metrics import (
    compute_accuracy,
    compute_confusion_matrix,
    compute_recall,
    map_class_scores,
)
from ..reports.tables import write_csv


@METRICS.register_module()
class MultiDomainAccuracy(MultiDomainMetric):
    """Returns ``<target>/accuracy`` and their unweighted ``mean/accuracy``, in percent.

    Args:
        output_dir: Also save the predictions, as ``<output_dir>/<target>.csv``.
        **kwargs: See MMEngine's ``BaseMetric``.
    """

    name = "accuracy"

    @override
    def reserve_outputs(
        self, domains: Sequence[str], inputs: Sequence[str]
    ) -> AbstractContextManager[object]:
        directory = Path(self.output_dir or "")
        stale_names = [name for name in domains if is_recorded_output(directory / f"{name}.csv")]
        names = dict.fromkeys([*self.dataset_meta.get("domains", ()), *stale_names])
        return reserve_outputs(directory, files=[f"{name}.csv" for name in names], inputs=inputs)

    @override
    def process(self, data_batch: Any, data_samples: Sequence[Mapping[str, Any]]) -> None:
        classes = self.dataset_meta["classes"]
        scores = torch.stack([sample["pred_score"] for sample in data_samples]).float().cpu()
        targets = torch.cat([sample["gt_label"] for sample in data_samples]).tolist()
        for index, (sample, target, row) in enumerate(zip(data_samples, targets, scores.numpy())):
            prediction = int(row.argmax())
            result = target, prediction, float(row[prediction])
            example = Example(get_sample_name(sample), 100 * float(row[target]))
            is_selected = self.add_result(self.get_domain(sample), result, example)
            if is_selected and "inputs" in (data_batch or ()):
                example.store_tensors(get_first_views(data_batch)[index])
                example.labels = dict(target=classes[target], prediction=classes[prediction])

    @override
    def summarize_domain(
        self, domain: str, results: list[tuple[int, int, float]], names: list[str]
    ) -> dict[str, Any]:
        classes = self.dataset_meta["classes"]
        targets, predictions = torch.tensor([result[:2] for result in results]).T
        confusion = compute_confusion_matrix(targets, predictions, len(classes))[:-1].numpy()
        if self.output_dir:
            rows = [
                (name, classes[target], classes[prediction], probability)
                for name, (target, prediction, probability) in zip(names, results)
            ]
            header = ("image", "truth", "prediction", "probability")
            write_csv(Path(self.output_dir, f"{domain}.csv"), [header, *rows])
        return dict(
            accuracy=compute_accuracy(confusion),
            class_accuracy=map_class_scores(classes, compute_recall(confusion)),
            confusion=confusion.tolist(),
        )
