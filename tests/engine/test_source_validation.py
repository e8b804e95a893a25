import pytest

from mmseg_advstyle.core.config import load_config
from mmseg_advstyle.engine.source_validation import (
    get_source_validation_config,
    is_source_validation_held_out,
)
from mmseg_advstyle.errors import InputError


@pytest.fixture(scope="module")
def small_config():
    return load_config("small/best.py")


def test_source_validation_selects_an_unselected_domain(small_config):
    assert get_source_validation_config(small_config)["select"] == ["idda_val"]
    assert "idda_val" not in small_config.val_dataloader.dataset.select
    assert is_source_validation_held_out(small_config)


def test_source_validation_falls_back_to_the_training_images(small_config):
    cfg = load_config(small_config, {"source_validation": None})
    config = get_source_validation_config(cfg)
    assert config["domains"] == {"source": dict(type="SegFolder", data_root="data/streets/idda")}
    assert config["pipeline"] == cfg.test_pipeline
    assert not is_source_validation_held_out(cfg)


def test_source_validation_uses_only_the_val_splits_of_public_sources(small_config):
    gtav = dict(type="GTAV", split="train", split_file="train.txt")
    domains = dict(gtav=gtav, synthia=dict(type="Synthia"))
    cfg = load_config(small_config, {"source_validation": None})
    cfg.train_dataloader.dataset = dict(type="MultiDomainDataset", domains=domains)
    assert get_source_validation_config(cfg)["domains"] == {"gtav": dict(type="GTAV", split="val")}
    assert is_source_validation_held_out(cfg)
    cfg.train_dataloader.dataset.domains.gtav.split = "all"
    assert not is_source_validation_held_out(cfg)


def test_source_validation_accepts_a_dataset_config(small_config):
    cfg = load_config(small_config)
    cfg.source_validation = dict(type="SegFolder", data_root="other", split_file="val.txt")
    assert get_source_validation_config(cfg)["domains"] == {"source": cfg.source_validation}


def test_source_validation_rejects_an_unknown_domain(small_config):
    with pytest.raises(InputError, match=r"idda_val, .*got 'ida'"):
        get_source_validation_config(load_config(small_config, {"source_validation": "ida"}))
