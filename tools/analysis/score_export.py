"""Score exported ONNX models on the targets of a config, as `advstyle test` scores a checkpoint."""

import argparse

import torch
from mmengine.evaluator import Evaluator
from mmengine.registry import DATASETS
from mmengine.structures import PixelData

from mmseg_advstyle.apis import Segmenter, load_config, load_model
from mmseg_advstyle.core.config import use_default_scope
from mmseg_advstyle.engine.protocols import select_targets


def main() -> None:
    """Print the scores of each model."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config")
    parser.add_argument("models", nargs="+")
    parser.add_argument("--targets", type=lambda text: text.split(","), metavar="A,B")
    args = parser.parse_args()
    cfg = load_config(args.config)
    select_targets(cfg, args.targets)
    with use_default_scope(cfg):
        dataset = DATASETS.build(cfg.test_dataloader.dataset)
        evaluator = Evaluator(cfg.test_evaluator)
    evaluator.dataset_meta = dataset.metainfo
    for path in args.models:
        segment = Segmenter(load_model(path))
        for index in range(len(dataset)):
            sample = dataset[index]["data_samples"]
            mask = torch.from_numpy(segment(sample.img_path))
            sample.pred_sem_seg = PixelData(data=mask[None].long())
            evaluator.process([sample])
        print(path, evaluator.evaluate(len(dataset)))


if __name__ == "__main__":
    main()
