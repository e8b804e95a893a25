import json
from pathlib import Path

import pytest
import torch
from PIL import Image
from support import make_images

from advstyle_cli import main
from mmseg_advstyle import apis
from mmseg_advstyle.segmentation.style_audit import _WorstStyleShift


@pytest.fixture(scope="module")
def trained_checkpoint(config, tmp_path_factory):
    """A model whose scores are high enough to decrease under a style shift."""
    directory = tmp_path_factory.mktemp("trained")
    options = {"model.augmenter": None, "train_cfg.max_iters": 80, "train_dataloader.batch_size": 6}
    apis.train(
        config,
        work_dir=directory,
        validate=False,
        options=options | {"default_hooks.checkpoint.interval": 80},
    )
    return directory / "iter_80.pth"


def test_worst_style_shift_follows_the_gradient_at_the_given_strength():
    x, gradient = make_images(1), torch.tensor([1.0, -2.0, 2.0]).view(3, 1, 1)
    worst = _WorstStyleShift(clamp=False)
    worst.shift, worst.strength, worst.step_count = torch.zeros(2, 3, 1, 1), 0.5, 2
    result = worst(x, lambda batch: (batch * gradient).mean((1, 2, 3)))
    expected = x + 0.5 * gradient / (9 / 6) ** 0.5  # a linear loss moves only the means
    torch.testing.assert_close(result, expected, atol=1e-4, rtol=0)


def test_audit_ranks_the_style_shifts_of_a_stock_model(config, trained_checkpoint):
    cfg = apis.load_config(config, {"model.type": "EncoderDecoder"})
    del cfg.model.augmenter, cfg.model.precision
    model = apis.load_model(cfg, trained_checkpoint)
    model.precision = "fp32"  # as in the test below
    result = apis.audit(model, "out", strengths=[0.8, 0.3])
    random_curve, worst = result["mIoU"]["random"], result["mIoU"]["worst"]
    assert (result["strengths"], result["images"]) == ([0, 0.3, 0.8], 7)
    assert worst[0] == random_curve[0] > random_curve[2] > worst[2] and random_curve[1] > worst[1]
    assert result["corruptions"]["gaussian_noise"][2] < result["corruptions"]["gaussian_noise"][0]
    assert result["corruptions"]["defocus_blur"][2] < worst[0]
    ratios = list(result["share_kept"].values())
    assert len(ratios) > 1 and ratios == sorted(ratios)

    source = {"test_dataloader.dataset.domains.fog.data_root": str(config.parent / "noon")}
    scores = apis.test(config, trained_checkpoint, work_dir="w", targets=["fog"], options=source)
    assert worst[0] == pytest.approx(scores["fog/mIoU"], abs=0.1)


def test_audit_command_prints_the_curves_that_it_writes(config, trained_checkpoint, capsys):
    assert main(["audit", str(config), str(trained_checkpoint), "--images", "2"]) == 0
    result = json.loads(Path("work_dirs/audit/audit.json").read_text())
    assert (result["images"], result["strengths"]) == (2, [0, 0.1, 0.2, 0.4, 0.8])
    output = capsys.readouterr().out
    assert f"{result['mIoU']['worst'][-1]:.2f}" in output
    assert f"{result['corruptions']['jpeg'][-1]:.2f}" in output
    assert Image.open("work_dirs/audit/audit.png").format == "PNG"
