import copy
import inspect

import pytest
from format_support import V1_DIRECTORY
from mmengine import registry
from mmengine.config import Config
from support import ROOT

import mmseg_advstyle.classification
import mmseg_advstyle.signs  # noqa: F401
from mmseg_advstyle import apis
from mmseg_advstyle.core import formats, renames
from mmseg_advstyle.core.renames import migrate_config, migrate_settings
from mmseg_advstyle.core.settings import flatten_settings

SCHEDULER = dict(type="RelativeStepLR", milestone_ratio=0.5, gamma=0.1, by_epoch=False)
CONFIG_PATHS = sorted((ROOT / "configs").rglob("*.py"))


def find_registered_class(name):
    registries = [
        value for value in vars(registry).values() if isinstance(value, registry.Registry)
    ]
    registries += [child for parent in registries for child in parent.children.values()]
    return next((r.module_dict[name] for r in registries if name in r.module_dict), None)


def list_parameters(cls):
    constructors = [vars(base)["__init__"] for base in cls.__mro__ if "__init__" in vars(base)]
    names = {name for function in constructors for name in inspect.signature(function).parameters}
    return names | set(getattr(cls, "argument_names", ()))


@pytest.mark.parametrize(("old_name", "new_name"), renames.RENAMED_TYPES.items())
def test_renamed_type_is_registered_only_under_new_name(old_name, new_name):
    assert find_registered_class(new_name) and not find_registered_class(old_name)


@pytest.mark.parametrize("owner", [name for name in renames.RENAMED_KEYS if name[0].isupper()])
def test_renamed_key_is_parameter_only_under_new_name(owner):
    keys, parameters = renames.RENAMED_KEYS[owner], list_parameters(find_registered_class(owner))
    assert set(keys.values()) <= parameters and not keys.keys() & parameters


def test_table_is_idempotent():
    for table in (renames.RENAMED_TYPES, *renames.RENAMED_KEYS.values()):
        assert not table.keys() & set(table.values())
    assert not renames.RENAMED_KEYS.keys() & renames.RENAMED_TYPES.keys()


def test_shipped_configs_use_no_old_name():
    for path in CONFIG_PATHS:
        content = Config.fromfile(path, import_custom_modules=False).to_dict()
        migrated = copy.deepcopy(content)
        migrate_config(migrated)
        assert migrated == content, path


def test_migrate_config_and_migrate_settings_agree_on_nested_config(monkeypatch):
    monkeypatch.setitem(renames.RENAMED_KEYS, "stages", {"old": "new"})
    stored = dict(
        stages=[
            dict(old=dict(type="mmengine.LateStepLR", at=0.5)),
            dict(type="Other", old=1, at=2),
        ],
        optim_wrapper=dict(constructor="PartwiseOptimWrapperConstructor"),
    )
    expected = {
        "stages.0.new.type": "mmengine.RelativeStepLR",
        "stages.0.new.milestone_ratio": 0.5,
        **{"stages.1.type": "Other", "stages.1.old": 1, "stages.1.at": 2},
        "optim_wrapper.constructor": "ModuleLROptimWrapperConstructor",
    }
    assert migrate_settings(flatten_settings(stored)) == expected
    migrate_config(stored)
    assert flatten_settings(stored) == expected


@pytest.mark.parametrize(
    ("override", "expected"),
    [(dict(a=2), dict(type="A", a=2)), (dict(type="B"), dict(type="B")), (None, None)],
)
def test_old_key_overrides_shipped_base(override, expected):
    hooks = dict(predictor=dict(type="A", a=1), lean_evaluation=override)
    migrate_config(hooks, "default_hooks")
    assert hooks == dict(predictor=expected)


@pytest.mark.parametrize("key", ["at", "milestone_ratio"])
@pytest.mark.parametrize(
    "path", [V1_DIRECTORY / "classification/tiny_classification.py", "classification/pacs_erm.py"]
)
def test_load_config_applies_option_under_either_name(path, key):
    assert apis.load_config(path, {f"param_scheduler.0.{key}": 0.5}).param_scheduler == [SCHEDULER]


def test_v1_report_and_sign_state_have_new_names():
    report = formats.REPORT.read_json(V1_DIRECTORY / "classification/report.json", "training")
    assert report["training"]["settings"]["param_scheduler.0.milestone_ratio"] == 0.8
    state = formats.LOOP_STATE.read_json(V1_DIRECTORY / "signs/state.json", "settings")
    retrain = state["settings"]["retrain"]
    assert retrain["class_balance_power"] == 0.5 and "balance" not in retrain
