"""Color jitter and blur on the device, against the same transforms in the loader."""

import itertools

import pytest
import torch
from mmengine.runner import Runner
from support import assert_same_weights, build_tiny_segmentor, read_weights

from mmseg_advstyle import apis
from mmseg_advstyle.core.structures import get_label_maps
from mmseg_advstyle.ops import color
from mmseg_advstyle.segmentation.datasets.tensor_samples import build_tensor_loader

JITTER, BLUR = dict(type="RandomColorJitter", prob=0.8), dict(type="RandomGaussianBlur", prob=0.8)


def add_steps(config, *steps, **options):
    cfg = apis.load_config(config, options)
    cfg.train_dataloader.dataset.pipeline[-1:-1] = steps
    return cfg


def test_apply_jitter_uses_per_image_adjustment_order():
    functions = color.adjust_brightness, color.adjust_contrast, color.adjust_saturation
    functions += (color.adjust_hue,)
    orders = list(itertools.permutations(enumerate([1.4, 0.6, 1.3, 0.1])))
    image = torch.rand(1, 3, 6, 7)
    parameters = torch.tensor([color.pack_jitter_parameters(order) for order in orders])
    for order, actual in zip(orders, color.apply_jitter(image.expand(24, -1, -1, -1), parameters)):
        expected = image
        for kind, parameter in order:
            expected = functions[kind](expected, torch.tensor(parameter))
        torch.testing.assert_close(actual, expected[0])


@pytest.mark.parametrize("steps", [(), (JITTER,), (BLUR,), (JITTER, BLUR)])
@pytest.mark.parametrize("is_multi_domain", [False, True])
def test_tensor_loader_matches_original_loader(config, steps, is_multi_domain):
    settings = add_steps(config, *steps, **{"train_dataloader.batch_size": 16}).train_dataloader
    if is_multi_domain:
        domains = dict(first=settings.dataset, second=settings.dataset)
        settings.dataset = dict(type="MultiDomainDataset", domains=domains)
    loader, model = Runner.build_dataloader(settings, seed=0), build_tiny_segmentor()
    actual = model.preprocess(next(iter(build_tensor_loader(loader))))
    expected = model.preprocess(next(iter(loader)))
    assert torch.equal(actual["data_samples"].long(), get_label_maps(expected["data_samples"]))
    pixel_errors = (actual["inputs"] - expected["inputs"]).abs() * model.data_preprocessor.std
    # The loader rounds to 8 bits after each step.
    assert pixel_errors.max() < (4 if steps else 1e-3) and pixel_errors.mean() < 0.6


@pytest.mark.parametrize("steps", [(BLUR, JITTER), (JITTER, dict(type="Resize", scale=(8, 8)))])
def test_tensor_loader_rejects_other_pipelines(config, steps):
    loader = Runner.build_dataloader(add_steps(config, *steps).train_dataloader, seed=0)
    assert build_tensor_loader(loader) is None


def test_device_transforms_resume_exactly(config):
    cfg = add_steps(config, JITTER, BLUR, **{"train_cfg.device_transforms": True})
    apis.train(cfg, work_dir="whole", validate=False)
    options = {"load_from": "whole/iter_4.pth", "train_dataloader.num_workers": 1}
    apis.train(cfg, work_dir="resumed", validate=False, resume=True, options=options)
    assert_same_weights(read_weights("resumed/iter_8.pth"), read_weights("whole/iter_8.pth"))
