import io
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from mmseg.registry import MODELS
from PIL import Image
from support import make_random_image, save_image

from mmseg_advstyle import apis
from mmseg_advstyle.errors import InputError

IMAGES = {
    "cityscapes": ["leftImg8bit/test/bonn/bonn_000001_000019_leftImg8bit.png"],
    "acdc": [
        "rgb_anon/fog/test/GOPR0475/GOPR0475_frame_000247_rgb_anon.png",
        "rgb_anon/snow/test/GOPR0122/GOPR0122_frame_000651_rgb_anon.png",
        "rgb_anon/snow/test_ref/GOPR0122/GOPR0122_frame_000651_rgb_ref_anon.png",
    ],
    "dark_zurich": ["rgb_anon/test/night/GOPR0364/GOPR0364_frame_000001_rgb_anon.png"],
}


def read_archive(path):
    with zipfile.ZipFile(path) as archive:
        return {
            name: np.unique(Image.open(io.BytesIO(archive.read(name)))).tolist()
            for name in archive.namelist()
        }


@pytest.mark.parametrize("tta", [False, True])
def test_submission_has_each_servers_ids_and_names(config, quick_config_text, tta):
    for name, paths in IMAGES.items():
        for path in paths:
            save_image(Path("data", name, path), make_random_image(32, 48))
    cfg = apis.load_config("protocols/cityscapes_to_acdc_baseline.py")
    cfg.model = apis.load_config(config).model
    cfg.model.decode_head.num_classes, cfg.model.auxiliary_head = 19, None
    cfg.test_dataloader.num_workers = 0
    weights = MODELS.build(cfg.model).state_dict()
    weights["decode_head.conv_seg.bias"][13] = 1e4  # every pixel is a car, whose label id is 26
    torch.save(dict(state_dict=weights), "cars.pth")
    targets = ["cityscapes", "acdc_fog", "acdc_night", "dark_zurich", "bdd100k"]
    apis.test(cfg, "cars.pth", targets=targets, out="out", submission="test", tta=tta)

    name = "labelIds/bonn_000001_000019_leftImg8bit.png"
    assert read_archive("out/cityscapes.zip") == {name: [26]}
    assert Image.open(f"out/cityscapes/{name}").size == (48, 32)
    assert read_archive("out/acdc.zip") == {
        f"labelTrainIds/{Path(path).name}": [13] for path in IMAGES["acdc"][:2]
    }
    assert read_archive("out/dark_zurich.zip") == {
        f"{directory}/GOPR0364_frame_000001_rgb_anon.png": [value]
        for directory, value in dict(
            labelTrainIds=13, labelTrainIds_invalid=13, confidence=65535
        ).items()
    }
    with pytest.raises(InputError, match="needs one of cityscapes, acdc, dark_zurich"):
        apis.test(cfg, "cars.pth", targets=["bdd100k"], out="out", submission="test")
