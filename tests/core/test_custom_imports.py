import sys
from pathlib import Path

import pytest

from mmseg_advstyle.core.config import load_config
from mmseg_advstyle.errors import InputError


def write_config(path, module):
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"model = dict()\ncustom_imports = dict(imports=[{module!r}])\n")
    return path


def test_custom_imports_searches_base_directories_also_from_a_saved_config(monkeypatch):
    write_config(Path("project/base.py"), "user_module")
    Path("project/user_module.py").write_text("VALUE = 7\n")
    Path("child.py").write_text("_base_ = 'project/base.py'\n")
    Path("w").mkdir()
    for source, target in (("child.py", "w/saved.py"), ("w/saved.py", "w/again.py")):
        with monkeypatch.context() as patch:
            patch.setattr(sys, "path", list(sys.path))
            load_config(source).dump(target)
        assert sys.modules.pop("user_module").VALUE == 7


def test_custom_imports_names_a_missing_module():
    with pytest.raises(InputError, match=r"'absent_module'.*config's directory"):
        load_config(write_config(Path("project/config.py"), "absent_module"))
