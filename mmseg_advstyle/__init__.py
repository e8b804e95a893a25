"""Domain generalization with adversarial styles. Importing the package registers its modules.

Task-neutral classes go to MMEngine's root registries, which every OpenMMLab project can see, and
segmentation classes to MMSegmentation's. ``classification`` and ``signs`` register their classes
when they are imported.
"""

from .core import environment, fast_import
from .core.config_paths import config_path
from .version import __version__

__all__ = ["__version__", "config_path"]

environment.enable_huge_pages()
with fast_import.pause_garbage_collection():
    environment.check_dependencies()
    fast_import.import_optimizers()
    environment.import_mmsegmentation()
    for _name in (
        "data",
        "transforms",
        "augment",
        "models",
        "regularizers",
        "engine",
        "segmentation",
    ):
        environment.import_submodules(f"{__name__}.{_name}")
