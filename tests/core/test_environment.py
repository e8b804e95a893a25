import pytest
from support import run_python

from mmseg_advstyle.core import environment
from mmseg_advstyle.errors import DependencyError


def mock_installed_packages(monkeypatch, distributions):
    monkeypatch.setattr(
        environment,
        "get_installed_versions",
        lambda *names: {name: "1" for name in names if name in distributions},
    )


def test_check_dependencies_reports_repair_command_for_mixed_installation(monkeypatch):
    mock_installed_packages(monkeypatch, ["mmcv", "onedl-mmengine"])
    with pytest.raises(
        DependencyError, match=r"pip uninstall -y mmcv onedl-mmengine && .* onedl-mmcv=="
    ):
        environment.check_dependencies()


def test_check_dependencies_reports_upgrade_command_for_upstream_packages(monkeypatch):
    mock_installed_packages(monkeypatch, ["mmengine", "mmsegmentation"])
    expected = r"not supported(.|\n)* uninstall -y mmengine mmsegmentation && .* onedl-mmcv=="
    with pytest.raises(DependencyError, match=expected):
        environment.check_dependencies()


def test_import_registers_silently_in_any_script_and_with_mmdetection_installed(tmp_path):
    # MMPretrain looks only for this metadata. MMSegmentation imports MMDetection's models, and
    # those import MMPretrain's.
    files = {
        "pycocotools-2.0.11.dist-info/METADATA": "Name: pycocotools\nVersion: 2.0.11\n",
        "pycocotools/__init__.py": "",
        "mmdet/__init__.py": "",
        "mmdet/models/__init__.py": "import mmpretrain.models",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    (tmp_path / "advstyle").write_text(  # the name of the command
        "import sys, mmseg_advstyle.apis; from mmseg.registry import MODELS;"
        "print('DGSegmentor' in MODELS.module_dict,"
        "'mmseg_advstyle.classification' in sys.modules or 'transformers' in sys.modules);"
        "import gc; assert gc.isenabled();"
        "from mmseg_advstyle.classification import DGClassifier; print(DGClassifier.__name__)"
    )
    result = run_python("advstyle", cwd=tmp_path)
    assert result.stdout == "True False\nDGClassifier\n", result.stderr
