"""Small builders that the tests share."""

import gc
import json
import multiprocessing
import os
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from mmengine.model import revert_sync_batchnorm
from mmengine.structures import PixelData
from overheads import mock_overheads
from PIL import Image
from torch.overrides import TorchFunctionMode

from mmseg_advstyle.apis import load_config

ROOT = Path(__file__).parents[1]
TARGETS = ("fog", "night", "sunset")
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
ISW = {
    "model.backbone.style_norm": dict(type="InstanceNorm", affine=False),
    "model.regularizers": [dict(type="ISW")],
}
# Two stages instead of four, for tests whose cost is the tracing of each layer.
SHALLOW_RESNET = {
    "model.backbone": dict(num_stages=2, strides=(1, 2), dilations=(1, 1), out_indices=(0, 1)),
    "model.decode_head": dict(in_channels=(8, 16), in_index=(0, 1), dilations=(2,)),
}
TINY_VIT = {
    "model.backbone": dict(
        type="DINOv2", embed_dim=24, depth=2, img_size=56, out_indices=(0, 1), _delete_=True
    ),
    "model.decode_head": dict(
        type="TokenHead", in_channels=(24, 24), in_index=(0, 1), num_classes=6, _delete_=True
    ),
}


def build_model(config, **options):
    """Build the model of a config file or dict, in fp32, with seeded random weights."""
    from mmseg.registry import MODELS

    cfg = load_config(config, options).model if isinstance(config, (str, Path)) else config
    if cfg["type"] == "DGSegmentor":
        cfg.setdefault("precision", "fp32")
    torch.manual_seed(0)
    return revert_sync_batchnorm(MODELS.build(cfg))


def build_tiny_segmentor(**options):
    """Build the demo's model, with the paper's gamma."""
    cfg = load_config(ROOT / "configs/demo/advstyle.py", {"model.augmenter.gamma": 3.0})
    return build_model(load_config(cfg, options).model)


def build_tiny_vit(**options):
    """Build DINOv2 with two narrow blocks, and nonzero initial adapters and layer scales."""
    pytest.importorskip("peft")
    model = build_model(ROOT / "configs/small/dinov2.py", **{**TINY_VIT, **options})
    for name, weight in model.named_parameters():
        if "lora_B" in name or name.endswith(("gamma", "_token")):
            torch.nn.init.normal_(weight, std=0.3)
    return model


def make_images(image_count, size=(32, 40), channels=3):
    """Return normalized images that span the whole range of valid pixels."""
    pixels = torch.rand(image_count, channels, *size, generator=torch.Generator().manual_seed(1))
    if channels != 3:
        return pixels * 255
    return (pixels - torch.tensor(MEAN).view(3, 1, 1)) / torch.tensor(STD).view(3, 1, 1)


def make_labels(image_count, size=(32, 40), classes=6):
    """Return random labels, of which each image ignores a different fraction."""
    result = torch.randint(
        classes, (image_count, *size), generator=torch.Generator().manual_seed(2)
    )
    for index in range(image_count):
        result[index, : 3 * index + 1] = 255
    return result


def make_data_samples(label_maps):
    from mmseg.structures import SegDataSample

    size = tuple(label_maps.shape[1:])
    return [
        SegDataSample(
            gt_sem_seg=PixelData(data=label[None]), metainfo=dict(ori_shape=size, img_shape=size)
        )
        for label in label_maps
    ]


def save_image(path, pixels, **options):
    """Save an array or a Pillow image, creating its parent directory."""
    path.parent.mkdir(parents=True, exist_ok=True)
    (pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)).save(path, **options)
    return path


def make_random_image(height=8, width=12):
    return np.random.default_rng(0).integers(256, size=(height, width, 3), dtype=np.uint8)


def write_sample(root, name, label, suffix=".png"):
    """Write one sample of a SegFolder, and return the label's path."""
    save_image(root / "images" / f"{name}{suffix}", make_random_image(*np.shape(label)[:2]))
    return save_image(root / "labels" / f"{name}.png", label)


def make_palette_image(indices, palette):
    image = Image.fromarray(np.asarray(indices, np.uint8))
    image.putpalette(np.asarray(palette, np.uint8).ravel().tolist())
    return image


def read_report_json(directory):
    return json.loads(Path(directory, "report.json").read_text())


def read_weights(path):
    return torch.load(path, weights_only=True)["state_dict"]


def assert_same_weights(actual, expected):
    assert actual.keys() == expected.keys()
    assert [key for key in actual if not torch.equal(actual[key], expected[key])] == []


def run_python(*arguments, **options):
    """Run Python in a new process."""
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=300, **options)


def find_free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def start_process(function, *arguments):
    """Start a process that is forked from one with OpenMMLab imported, which saves seconds."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["mmseg_advstyle.apis", "mmseg.engine", "torch._dynamo"])
    process = context.Process(target=function, args=arguments)
    process.start()
    return process


def _run_as_rank(rank, port, function, arguments):
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="2")
    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port))
    torch.set_num_threads(1)
    gc.freeze()
    mock_overheads(pytest.MonkeyPatch())
    if not torch.cuda.is_available():
        torch.distributed.init_process_group("gloo")
    function(rank, *arguments)


def run_on_two_ranks(function, *arguments):
    """Call ``function(rank, *arguments)`` in a process group of two ranks."""
    port = find_free_port()
    processes = [start_process(_run_as_rank, rank, port, function, arguments) for rank in range(2)]
    for process in processes:
        process.join(240)
        process.kill()
    assert [process.exitcode for process in processes] == [0, 0]


class KernelSizeRecorder(TorchFunctionMode):
    """Records the kernel size of each call of PyTorch's convolution."""

    def __init__(self):
        super().__init__()
        self.sizes = []

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function is F.conv2d:
            self.sizes.append(tuple(args[1].shape[2:]))
        return function(*args, **(kwargs or {}))


def compute_derivatives(forward_function, inputs, layer):
    """Return the output, its gradients, and the second derivatives that M-ADA needs."""
    leaves = [inputs, layer.weight, layer.bias]
    output = forward_function(inputs)
    first_gradients = torch.autograd.grad(output.sin().sum(), leaves, create_graph=True)
    return (
        output,
        *first_gradients,
        *torch.autograd.grad(sum(gradient.square().sum() for gradient in first_gradients), leaves),
    )
