"""Packaging. PyTorch and OpenMMLab are an extra, so a plain install keeps existing versions."""

import runpy
import shutil
from pathlib import Path
from typing import override

from setuptools import find_packages, setup
from setuptools.command.build_py import build_py

ROOT = Path(__file__).parent
VERSIONS = runpy.run_path(str(ROOT / "mmseg_advstyle/version.py"))


class BuildWithConfigs(build_py):
    """Copy the configs and tools into ``mmseg_advstyle/.mim``, as OpenMMLab projects do."""

    @override
    def run(self) -> None:
        super().run()
        target = Path(self.build_lib, "mmseg_advstyle", ".mim")
        shutil.rmtree(target, ignore_errors=True)
        for name in ("configs", "tools"):
            shutil.copytree(ROOT / name, target / name, ignore=shutil.ignore_patterns("*.pyc"))
        shutil.copy(ROOT / "model-index.yml", target)


setup(
    name="mmseg-advstyle",
    version=VERSIONS["__version__"],
    description="Domain generalization with adversarial styles, for MMSegmentation",
    long_description=(ROOT / "README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license="Apache-2.0",
    python_requires=">=3.14",
    packages=find_packages(include=["mmseg_advstyle*", "advstyle_cli*"]),
    package_data={"mmseg_advstyle": ["py.typed", "**/splits/*.txt", "**/*.html"]},
    # No upper bounds, so a new environment gets the latest releases. The lower bounds leave room
    # for other OpenMMLab projects, whose dependencies can lag behind.
    install_requires=[
        "av>=19",
        "ckmeans>=1.2",
        "faster-coco-eval>=1.8",
        "filelock>=3.20",
        "huggingface_hub>=1.0",
        "imagecodecs>=2026.1",
        "Jinja2>=3.1",
        "matplotlib>=3.10",
        "numpy>=2.3",
        "Pillow>=12",
        "psutil>=7",
        "pyfive>=1.3",
        "safetensors>=0.7",
        "scikit-learn>=1.8",
        "scipy>=1.16",
        "simplejpeg>=1.10",
        "tabulate>=0.9",
        "tifffile>=2026.1",
        "tqdm>=4.67",
    ],
    extras_require={
        "onedl": VERSIONS["FRAMEWORK_REQUIREMENTS"],
        "foundation": ["peft>=0.22", "timm>=1.1", "transformers>=5.17"],
        # onnxruntime has no build for Python 3.15, and nothing is exported without its check.
        "export": [
            f"{requirement}; python_version < '3.15'"
            for requirement in ("onnx>=1.24", "onnxruntime>=1.32", "onnxscript>=0.7")
        ],
        "dev": [
            "import-linter>=2.18",
            "mkdocs>=1.6.1",
            "mkdocs-material>=9.8",
            "mkdocstrings[python]>=1.0",
            "mypy~=2.5.0",
            "pytest>=9.2",
            "pytest-xdist>=3.9",
            "ruff~=0.17.8",
            "segmentation-models-pytorch>=0.6",
            "tensorboard>=2.22",
        ],
    },
    entry_points={"console_scripts": ["advstyle = advstyle_cli:main"]},
    cmdclass={"build_py": BuildWithConfigs},
)
