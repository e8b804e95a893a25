import pytest
from support import ROOT

from mmseg_advstyle.errors import InputError
from mmseg_advstyle.signs.config import load_sign_config


def test_load_sign_config_renames_the_keys_of_a_derived_config(tmp_path):
    path = tmp_path / "custom.py"
    base = str(ROOT / "configs/signs/own_data.py")
    path.write_text(f"_base_ = {base!r}\ntrain = dict(balance=1.0, anneal=False)\n")
    config = load_sign_config(path, {"retrain.balance": 0.25})
    assert (config.train.class_balance_power, config.train.use_cosine_schedule) == (1.0, False)
    assert config.retrain.class_balance_power == 0.25


def test_load_sign_config_refuses_another_task():
    with pytest.raises(InputError, match="is not a sign config: it has no `data`"):
        load_sign_config(ROOT / "configs/demo/advstyle.py")
