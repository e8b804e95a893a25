"""Keeping the outputs of a command out of the datasets of its config."""

from contextlib import suppress
from pathlib import Path

from mmengine.config import Config
from mmengine.registry import DATASETS

from ..core.config import iter_nested_dicts, use_default_scope
from ..core.outputs import check_no_overlap
from ..data.domains import list_data_directories
from ..engine.protocols import iter_domain_configs
from ..errors import InputError


def check_outside_data(cfg: Config, output: str | Path) -> None:
    """Raise an ``InputError`` if a source or target of ``cfg`` would read ``output`` as data."""

    def contains_output(directory: str | Path) -> bool:
        return Path(output).resolve().is_relative_to(Path(directory).expanduser().resolve())

    for _, config in iter_domain_configs(cfg):
        roots = [node["data_root"] for node in iter_nested_dicts(config) if node.get("data_root")]
        directories: list[str] = []
        if any(map(contains_output, roots)):  # building a dataset can take minutes
            with suppress(InputError, OSError), use_default_scope(cfg):  # it need not exist
                directories = list_data_directories(DATASETS.build(config))
        check_no_overlap([Path(output)], filter(contains_output, directories))
