import gc
import os

# Before the imports, since libraries read these variables when they load.
os.environ["HF_HUB_OFFLINE"] = "1"
os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"  # so that forked processes can use a GPU
os.environ["OMP_NUM_THREADS"] = (
    "1"  # for child processes; the models are too small for more threads
)

import pytest
import torch
from overheads import mock_overheads
from support import ROOT, TARGETS

from mmseg_advstyle.apis import load_config, train
from mmseg_advstyle.segmentation.datasets.synthetic import write_scenes

torch.set_num_threads(1)


def pytest_runtest_setup(item):
    if "gpu" in item.keywords and not torch.cuda.is_available():
        pytest.skip("no GPU")


@pytest.fixture(scope="session", autouse=True)
def mocked_overheads():
    gc.freeze()
    with pytest.MonkeyPatch.context() as monkeypatch:
        mock_overheads(monkeypatch)
        yield


@pytest.fixture(autouse=True)
def frozen_objects():
    """Exclude earlier tests' live objects from the collection that MMEngine runs per data set."""
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    from mmengine.registry import init_default_scope

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "user-cache"))
    init_default_scope("mmseg")
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def config(tmp_path_factory):
    """Write the demo's AdvStyle config for 8 iterations on small scenes, and return its path."""
    directory = tmp_path_factory.mktemp("scenes")
    write_scenes(directory / "noon", 7, size=(40, 64))
    options = {
        "model.precision": "fp32",
        "model.augmenter.gamma": 3.0,
        "train_cfg.max_iters": 8,
        "train_dataloader.batch_size": 2,
        "train_dataloader.dataset.data_root": str(directory / "noon"),
        "train_dataloader.dataset.pipeline.2.crop_size": 32,
        "default_hooks.checkpoint.interval": 4,
        "default_hooks.logger.interval": 4,
    }
    for light, count in zip(TARGETS, (1, 3, 3)):
        write_scenes(directory / light, count, size=(40, 64), light=light)
        for loader in ("val", "test"):
            options[f"{loader}_dataloader.dataset.domains.{light}.data_root"] = str(
                directory / light
            )
    load_config(ROOT / "configs/demo/advstyle.py", options).dump(str(directory / "tiny.py"))
    return directory / "tiny.py"


@pytest.fixture(scope="session")
def run(config, tmp_path_factory):
    """Train ``config`` once, and return the work directory. Tests must not modify it."""
    directory = tmp_path_factory.mktemp("run")
    train(config, work_dir=directory)
    return directory


@pytest.fixture(scope="session")
def pacs(tmp_path_factory):
    """Write PACS's directory layout, with ten tiny images of each class."""
    from classification_support import write_class_directories

    from mmseg_advstyle.classification.datasets.pacs import CLASSES, SIZES

    root = tmp_path_factory.mktemp("pacs")
    for domain in SIZES:
        write_class_directories(root / domain, CLASSES, 10)
    return root


@pytest.fixture
def quick_config_text(monkeypatch):
    """Mock MMEngine's config formatting, which takes a second at each start and checkpoint."""
    monkeypatch.setattr("mmengine.config.Config.pretty_text", property(lambda cfg: "pass"))
