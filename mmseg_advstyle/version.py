"""The version, and the framework versions. ``setup.py`` and the command line run this file."""

__version__ = "0.2.0"

# The `onedl` extra. The OneDL packages do not depend on PyTorch themselves.
FRAMEWORK_REQUIREMENTS = [
    "torch>=2.11",
    "torchvision>=0.26",
    "onedl-mmengine==0.10.12",
    "onedl-mmcv==2.3.6",
    "onedl-mmsegmentation==1.4.2",
    "onedl-mmpretrain==1.3.6",
]
