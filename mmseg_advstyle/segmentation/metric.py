"""The mIoU of each target."""

import io
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, override

import numpy as np
import torch
from mmengine.dist import all_gather_object, is_main_process
from mmseg.registry import METRICS
from PIL import Image

from ..core.filesystem import write_bytes
from ..core.outputs import is_output_directory, reserve_outputs
from ..data.class_names import resolve_class_merges
from ..engine.examples import Example, get_first_views
from ..engine.metric import MultiDomainMetric, get_sample_name
from ..errors import InputError
from ..ops.metrics import (
    compute_class_iou,
    compute_confusion_matrix,
    compute_f1,
    compute_mean_score,
    compute_precision,
    compute_recall,
    map_class_scores,
)

_TWO_CLASS_SCORES = dict(dice=compute_f1, precision=compute_precision, recall=compute_recall)


@METRICS.register_module()
class MultiDomainIoU(MultiDomainMetric):
    """Groups samples by their ``domain`` key; returns ``<target>/mIoU`` and ``mean/mIoU``.

    Targets whose summaries name one ``pool``, as ACDC's conditions do, are also scored by the sum
    of their confusion matrices, as ``<pool>/pooled_mIoU``.

    Args:
        ignore_index: The label of the pixels excluded from the metric.
        output_dir: Also save each prediction, as ``<output_dir>/<target>/<name>.png``.
        keep_results: Unused. MMSegmentation's ``test.py --out`` sets it.
        **kwargs: See MMEngine's ``BaseMetric``.
    """

    name = "mIoU"

    def __init__(
        self,
        ignore_index: int = 255,
        output_dir: str | None = None,
        keep_results: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(output_dir, **kwargs)
        self.ignore_index = ignore_index
        self._unwritten_masks: dict[Path, bytes] = {}

    @override
    def reserve_outputs(
        self, domains: Sequence[str], inputs: Sequence[str]
    ) -> AbstractContextManager[object]:
        directory = Path(self.output_dir or "")
        stale_names = [name for name in domains if is_output_directory(directory / name)]
        names = list(dict.fromkeys([*self.dataset_meta.get("domains", ()), *stale_names]))
        return reserve_outputs(directory, directories=names, inputs=inputs)

    @override
    def process(self, data_batch: Any, data_samples: Sequence[Mapping[str, Any]]) -> None:
        class_count = len(self.dataset_meta["classes"])
        for index, sample in enumerate(data_samples):
            domain, name = self.get_domain(sample), get_sample_name(sample)
            prediction = sample["pred_sem_seg"]["data"]
            target = sample["gt_sem_seg"]["data"].to(prediction.device)
            if target.shape[-2:] != prediction.shape[-2:]:
                raise InputError(
                    f"The label of {sample.get('img_path')} has shape {tuple(target.shape[-2:])}, "
                    f"but the prediction has {tuple(prediction.shape[-2:])}. In the "
                    "test pipeline, put LoadAnnotations after Resize."
                )
            target, prediction = (mask.reshape(mask.shape[-2:]) for mask in (target, prediction))
            confusion_counts = compute_confusion_matrix(
                target, prediction, class_count, self.ignore_index
            )
            # This small matrix is the only value that is read from the device.
            confusion, invalid_counts = np.split(confusion_counts.cpu().numpy(), [class_count])
            if invalid_counts.any():
                raise InputError(
                    f"{sample.get('seg_map_path')} contains class indices outside "
                    f"[0, {class_count - 1}]. Read it with SegFolder and a `label_map`."
                )
            example = Example(name, compute_mean_score(self._compute_iou(domain, confusion)))
            if self.add_result(domain, confusion, example) and "inputs" in (data_batch or ()):
                image = get_first_views(data_batch)[index]
                example.store_tensors(image, target=target, prediction=prediction)
            if self.output_dir:
                mask = prediction.to(torch.uint8 if class_count <= 256 else torch.uint16)
                self._save_mask(Path(self.output_dir, domain, f"{name}.png"), mask.cpu().numpy())

    def _save_mask(self, path: Path, mask: np.ndarray) -> None:
        """Write on rank 0 only, which holds the lock. Other ranks may lack the directory."""
        content = io.BytesIO()
        Image.fromarray(mask).save(content, "png")
        if is_main_process():
            write_bytes(path, content.getvalue())
        else:
            self._unwritten_masks[path] = content.getvalue()

    @override
    def evaluate(self, size: int) -> dict[str, float]:
        if self.output_dir:
            masks_by_rank, self._unwritten_masks = all_gather_object(self._unwritten_masks), {}
            for masks in masks_by_rank if is_main_process() else ():
                for path, content in masks.items():
                    write_bytes(path, content)
        return super().evaluate(size)

    @override
    def compute_metrics(self, results: list[tuple[str, object, Example]]) -> dict[str, float]:
        scores, pools = super().compute_metrics(results), defaultdict(list)
        for domain, target in self.targets.items():
            pools[target.get("pool")].append(domain)
        for pool, domains in pools.items():
            if pool and len(domains) > 1:
                confusion = np.sum([self.targets[name]["confusion"] for name in domains], 0)
                score = compute_mean_score(self._compute_iou(domains[0], confusion)) or 0.0
                scores[f"{pool}/pooled_mIoU"] = score
                for domain in domains:
                    self.targets[domain]["pooled_mIoU"] = score
        return scores

    def _compute_iou(self, domain: str, confusion: np.ndarray) -> dict[str, float | None]:
        classes, summary = list(self.dataset_meta["classes"]), self.get_domain_summary(domain)
        merges = resolve_class_merges(classes, summary.get("merge_classes", {}))
        return compute_class_iou(confusion, classes, summary.get("score_classes", classes), merges)

    @override
    def summarize_domain(
        self, domain: str, results: list[np.ndarray], names: list[str]
    ) -> dict[str, Any]:
        duplicate_name, duplicate_count = Counter(names).most_common(1)[0]
        if self.output_dir and duplicate_count > 1:
            raise InputError(
                f"{duplicate_count} images of {domain} are named {duplicate_name!r}, so their "
                f"masks in {self.output_dir} overwrote each other. Rename them, or use SegFolder."
            )
        confusion = sum(results, np.zeros_like(results[0]))
        iou = self._compute_iou(domain, confusion)
        if (score := compute_mean_score(iou)) is None:
            raise InputError(f"{domain} has no pixel of a scored class. Check its label map.")
        summary: dict[str, Any] = dict(mIoU=score, iou=iou, confusion=confusion.tolist())
        if len(classes := self.dataset_meta["classes"]) == 2:
            for key, compute_scores in _TWO_CLASS_SCORES.items():
                summary[key] = map_class_scores(classes, compute_scores(confusion))
        return summary
