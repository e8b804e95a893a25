"""Predictions in the forms that the evaluation servers of public data sets take."""

import io
import logging
import zipfile
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, override

import cv2
import numpy as np
from mmengine.config import Config
from mmengine.evaluator import BaseMetric
from mmengine.logging import print_log
from mmseg.registry import DATASETS, METRICS
from torch.utils.data import Dataset

from ..core.config import use_default_scope
from ..core.filesystem import write_bytes
from ..core.structures import IGNORE_INDEX
from ..data.multi_domain import DatasetConfig, get_dataset_class
from ..data.pipeline import Results
from ..engine.protocols import get_dataset_config
from ..errors import InputError
from .datasets.acdc import ACDC
from .datasets.cityscapes import Cityscapes
from .datasets.cityscapes_classes import SOURCE_IDS
from .datasets.dark_zurich import DarkZurich


class _Server(NamedTuple):
    """The size of a test split, and the images that a mask becomes, by their directory."""

    test_size: int
    convert_mask: Callable[[np.ndarray], dict[str, np.ndarray]]


def _convert_for_dark_zurich(mask: np.ndarray) -> dict[str, np.ndarray]:
    """Declare each pixel valid and certain. Only the uncertainty-aware IoU reads those maps."""
    confidence = np.full(mask.shape, 65535, np.uint16)
    return dict(labelTrainIds=mask, labelTrainIds_invalid=mask, confidence=confidence)


_SERVERS = {
    Cityscapes.NAME: _Server(1525, lambda mask: dict(labelIds=np.array(SOURCE_IDS, "u1")[mask])),
    ACDC.NAME: _Server(2000, lambda mask: dict(labelTrainIds=mask)),
    DarkZurich.NAME: _Server(151, _convert_for_dark_zurich),
}


def _warn(message: str) -> None:
    print_log(message, "current", logging.WARNING)


def configure_submission(cfg: Config, split: str, output_directory: str | Path | None) -> None:
    """Change ``cfg`` so that a test writes a submission of ``split`` for each target's server.

    Raises:
        InputError: An argument is invalid, or no selected target has a server.
    """
    if split not in ("test", "val") or output_directory is None:
        raise InputError(f"--submission needs --out, and the split test or val, got {split!r}.")
    dataset, domains = get_dataset_config(cfg, "test"), {}
    names = dataset.get("select") or list(dataset.get("domains", ()))
    for name in [names] if isinstance(names, str) else names:
        config = dict(dataset.get("domains", {}).get(name, {"type": None}))
        with use_default_scope(cfg):
            server = getattr(get_dataset_class(config), "NAME", None)
        if server in _SERVERS:
            config.pop("condition", None)  # ACDC's server takes all conditions together
            domains[server] = dict(type="SubmissionImages", dataset=config, split=split)
        else:
            _warn(f"--submission skips {name}, whose server it does not know.")
    if not domains:
        raise InputError(f"--submission needs one of {', '.join(_SERVERS)} in --targets.")
    dataset["domains"], dataset["select"] = domains, list(domains)
    cfg.test_evaluator = dict(type="SubmissionWriter", output_dir=str(output_directory))


@DATASETS.register_module()
class SubmissionImages(Dataset[Any]):
    """All images of one split of a public data set, whose labels may be withheld.

    Args:
        dataset: The config of a data set that has a server. Its pipeline applies.
        split: ``test`` or ``val``.
    """

    def __init__(self, dataset: DatasetConfig, split: str) -> None:
        self._source = source = DATASETS.build(dict(dataset, lazy_init=True))
        self._paths = sorted(source.find_images(split).values())
        self.metainfo = source.metainfo
        expected_count = source.SIZES.get(split) or _SERVERS[source.NAME].test_size
        if len(self) < expected_count:
            counts = f"{len(self):,} of {expected_count:,} {split} images"
            _warn(f"{source.NAME}: found {counts}. The server needs all of them.")

    def __len__(self) -> int:
        """Return the number of images."""
        return len(self._paths)

    def get_data_info(self, index: int) -> dict[str, Any]:
        """Return the path of an image."""
        return dict(img_path=self._paths[index])

    @override
    def __getitem__(self, index: int) -> Results:
        image = self._source.image_reader.read_image(self._paths[index])
        size = image.shape[:2]
        label = np.full(size, IGNORE_INDEX, np.uint8)  # for the pipeline's `LoadAnnotations`
        fields = dict(img=image, img_shape=size, ori_shape=size, label=label, seg_fields=[])
        return self._source.pipeline(self.get_data_info(index) | fields)


@METRICS.register_module()
class SubmissionWriter(BaseMetric):
    """Writes each server's files to ``<output_dir>/<server>/``, and to ``<server>.zip``."""

    default_prefix = ""

    def __init__(self, output_dir: str) -> None:
        super().__init__()
        self.output_dir = output_dir

    @override
    def process(self, data_batch: Any, data_samples: Sequence[Mapping[str, Any]]) -> None:
        for sample in data_samples:
            mask = sample["pred_sem_seg"]["data"].byte().cpu().numpy()
            images = _SERVERS[sample["domain"]].convert_mask(mask.reshape(mask.shape[-2:]))
            stem = Path(sample["img_path"]).stem
            files = {
                f"{directory}/{stem}.png": cv2.imencode(".png", image)[1].tobytes()
                for directory, image in images.items()
            }
            self.results.append((sample["domain"], files))

    @override
    def compute_metrics(self, results: list[tuple[str, dict[str, bytes]]]) -> dict[str, float]:
        submissions: dict[str, dict[str, bytes]] = defaultdict(dict)
        for server, files in results:
            submissions[server] |= files
        for server, files in submissions.items():
            content, path = io.BytesIO(), Path(self.output_dir, f"{server}.zip")
            with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
                for name, png in files.items():
                    write_bytes(Path(self.output_dir, server, name), png)
                    archive.writestr(name, png)
            write_bytes(path, content.getvalue())
            print(f"Wrote the submission {path}")
        return {}
