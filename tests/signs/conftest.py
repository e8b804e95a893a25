import shutil

import pytest
import torch
from support import ROOT

from mmseg_advstyle.signs import SignLoop, load_monitor
from mmseg_advstyle.signs.config import load_sign_config
from mmseg_advstyle.signs.datasets.synthetic import write_signs
from mmseg_advstyle.signs.degradations import SignRust
from mmseg_advstyle.signs.splits import read_splits
from mmseg_advstyle.signs.training import build_model


@pytest.fixture(scope="session")
def sign_config(tmp_path_factory):
    """A very small model on four synthetic classes."""
    data_root = tmp_path_factory.mktemp("signs")
    write_signs(data_root, train=50, test=12, classes=4)
    options = {
        "data.data_root": str(data_root),
        "split": dict(validation=0.3, stream=0.2),
        "model": dict(size=24, latent_dim=8, channels=(8, 16, 16), decoder_channels=(8, 8, 8)),
        "model.extra_convs": (0, 0, 0),
        "train": dict(iterations=200, batch_size=24, optimizer=dict(lr=6e-3)),
        "retrain": dict(iterations=80, batch_size=24, optimizer=dict(lr=3e-3)),
        "stylizer.mask_train_iters": 10,
        "augment": dict(copies=2, memory=60),
        "trigger.styles": 12,
        "gate": dict(accuracy=0.2, f1=0.2),
    }
    return load_sign_config(ROOT / "configs/signs/demo.py", options)


@pytest.fixture(scope="session")
def prototypes(sign_config):
    return sign_config.build_dataset().read_prototypes(sign_config.letterbox.size)


@pytest.fixture(scope="session")
def splits(sign_config, prototypes):
    return read_splits(sign_config, sign_config.build_dataset(), prototypes)


@pytest.fixture(scope="session")
def rusty_samples(splits, prototypes):
    samples = splits.stream[torch.randperm(40, generator=torch.Generator().manual_seed(0))]
    return samples.replace_images(
        SignRust(1.0).apply(samples.images, samples.compute_masks(prototypes), 0)
    )


@pytest.fixture
def untrained_model(sign_config, prototypes):
    return build_model(sign_config.model, prototypes).eval()


@pytest.fixture(scope="session")
def trained_directory(sign_config, tmp_path_factory):
    """The directory of a loop at round 0. Tests must not modify it."""
    directory = tmp_path_factory.mktemp("loop")
    SignLoop.create(sign_config, directory, device="cpu").close()
    return directory


@pytest.fixture
def loop_directory(trained_directory, tmp_path):
    return shutil.copytree(trained_directory, tmp_path / "loop")


@pytest.fixture
def monitor(trained_directory):
    return load_monitor(trained_directory, "cpu")
