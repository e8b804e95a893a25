"""Checking and importing the dependencies. This module itself needs only the standard library."""

import contextlib
import io
import os
import pkgutil
import shlex
import sys
import warnings
from importlib import import_module, metadata
from importlib.util import find_spec
from types import ModuleType
from typing import Any

from ..errors import DependencyError, InputError
from ..version import FRAMEWORK_REQUIREMENTS

_MODULES = ("torch", "torchvision", "mmengine", "mmcv", "mmseg")
_UPSTREAM = ("mmengine", "mmcv", "mmcv-lite", "mmcv-full", "mmsegmentation", "mmpretrain")
_ONEDL = ("onedl-mmengine", "onedl-mmcv", "onedl-mmsegmentation", "onedl-mmpretrain")


def get_installed_versions(*distributions: str) -> dict[str, str]:
    """Return the version of each of ``distributions`` that is installed."""
    return {
        name: distribution.version
        for name in distributions
        for distribution in metadata.distributions(name=name)
    }


def get_dependency_versions() -> dict[str, str]:
    """Return the versions of PyTorch and the OpenMMLab packages."""
    return get_installed_versions("torch", "torchvision", *_ONEDL)


def check_dependencies() -> None:
    """Raise a :class:`DependencyError` if a dependency is missing, unsupported or broken."""
    pip = f"{shlex.quote(sys.executable)} -m pip"
    if upstream := get_installed_versions(*_UPSTREAM):
        # Both kinds of package install the same files, so any OneDL package is reinstalled too.
        names = " ".join([*upstream, *get_installed_versions(*_ONEDL)])
        raise DependencyError(
            f"Upstream OpenMMLab ({', '.join(upstream)}) is not supported. The OneDL packages "
            "replace it under the same import names. Use a new environment, or run:\n"
            f"  {pip} uninstall -y {names} && {pip} install {shlex.join(FRAMEWORK_REQUIREMENTS)}"
        )
    if missing := [name for name in _MODULES if find_spec(name) is None]:
        raise DependencyError(
            f"mmseg-advstyle needs PyTorch and OpenMMLab, and cannot find {', '.join(missing)}. "
            f"Run:\n  {pip} install {shlex.join(FRAMEWORK_REQUIREMENTS)}"
        )
    try:
        import_module("cv2")
    except ImportError as error:
        raise DependencyError(
            f"OpenCV does not load ({error}). Its headless build needs no system library. Run:\n"
            f"  {pip} uninstall -y opencv-python opencv-python-headless && "
            f"{pip} install --no-deps opencv-python-headless"
        ) from None


def import_optional(package_name: str, feature: str) -> ModuleType:
    """Import an optional package, or raise an :class:`InputError` that ``feature`` needs it."""
    if find_spec(package_name) is None:
        raise InputError(f"{feature} needs another package: pip install {package_name}")
    return import_module(package_name)


def enable_huge_pages() -> None:
    """Let PyTorch use transparent huge pages, which avoids most page faults on large CPU tensors.

    PyTorch reads the setting at its first allocation, and importing MMSegmentation allocates.
    """
    if os.path.exists("/sys/kernel/mm/transparent_hugepage"):
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")


def import_mmsegmentation() -> None:
    """Import MMSegmentation without its messages about optional packages that are not used here."""
    with warnings.catch_warnings(), contextlib.redirect_stdout(io.StringIO()):
        warnings.filterwarnings("ignore", "Fail to import ``MultiScaleDeformableAttention``")
        _disable_incompatible_multimodal_models()
        import_module("mmseg.models")
        import_module("mmseg.datasets")


def import_submodules(package_name: str) -> None:
    """Import every module below a package, so that a new file registers its classes."""
    for module in pkgutil.walk_packages(import_module(package_name).__path__, f"{package_name}."):
        import_module(module.name)


def _disable_incompatible_multimodal_models() -> None:
    """Disable MMPretrain's multimodal models if they cannot be imported.

    MMPretrain enables them whenever pycocotools and transformers are installed, but they need
    transformers 4. With a later one, importing any of its models fails, as do MMDetection's models
    and MMSegmentation's, which import them.
    """
    if find_spec("mmpretrain"):
        dependency: Any = import_module("mmpretrain.utils.dependency")
        if dependency.satisfy_requirement("transformers>=5"):
            dependency.WITH_MULTIMODAL = False
