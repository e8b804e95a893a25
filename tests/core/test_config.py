import errno
import tempfile

import pytest
from mmengine.config import Config
from mmengine.registry import MODELS, DefaultScope

from mmseg_advstyle import apis
from mmseg_advstyle.core import renames
from mmseg_advstyle.core.config import convert_build_errors, load_config, use_default_scope
from mmseg_advstyle.errors import InputError


def get_scope_name():
    return DefaultScope.get_current_instance().scope_name


def test_default_scope_changes_only_inside_use_default_scope():
    cfg = apis.load_config("classification/digits_erm.py")
    assert get_scope_name() == "mmseg"
    with use_default_scope(cfg):
        assert get_scope_name() == "mmpretrain"
    assert get_scope_name() == "mmseg"


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"model.augmentor": None}, "model.augmenter"),
        ({"default_hooks.style": None}, "default_hooks.styles"),
        ({"train_dataloder.batch_size": 4}, "train_dataloader"),
        ({"loadfrom": "weights.pth"}, "load_from"),
    ],
)
def test_load_config_rejects_a_misspelled_option(options, expected):
    with pytest.raises(InputError, match=f"Did you mean {expected}"):
        load_config("demo/advstyle.py", options)


def test_model_rejects_a_misspelled_key_whose_value_is_none():
    model_config = dict(apis.load_config("demo/advstyle.py").model, augmentor=None)
    with pytest.raises(InputError, match=r"Did you mean model\.augmenter"):
        MODELS.build(model_config)


@pytest.mark.parametrize("key", ["old", "new"])
def test_load_config_prefers_an_option_to_a_renamed_key(monkeypatch, key):
    monkeypatch.setitem(renames.RENAMED_KEYS, "Network", {"old": "new"})
    cfg = load_config(Config(dict(model=dict(type="Network", old=1))), {f"model.{key}": 2})
    assert cfg.model == dict(type="Network", new=2)


def test_load_config_names_a_full_temporary_directory(monkeypatch):
    def raise_disk_full(*arguments, **keywords):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(tempfile, "NamedTemporaryFile", raise_disk_full)
    with pytest.raises(InputError, match=f"temporary directory {tempfile.gettempdir()}: No space"):
        load_config("demo/advstyle.py")


@pytest.mark.parametrize(
    ("config", "expected"),
    [(dict(type="AdvStyle", gama=1), "gama"), (dict(type="AdvStlye"), "AdvStlye"), ({}, "type")],
)
def test_convert_build_errors_names_the_invalid_setting(config, expected):
    with pytest.raises(InputError, match=expected), convert_build_errors():
        MODELS.build(config)


def test_convert_build_errors_propagates_errors_outside_a_build():
    with pytest.raises(TypeError, match="gama"), convert_build_errors():
        MODELS.get("AdvStyle")(gama=1)
