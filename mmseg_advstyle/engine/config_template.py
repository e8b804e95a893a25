"""The task-neutral parts of the configs that ``advstyle init`` writes."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from mmengine.logging import print_log

from ..core.config_text import format_config, format_literal
from ..data.band_statistics import BandStatistics, inspect_bands
from ..data.base import NamedDataset, get_default_name
from ..data.checks import SAMPLED_IMAGE_COUNT
from ..data.format_summary import summarize_formats
from ..data.images import ImageReader
from ..data.pipeline import PipelineStep
from ..errors import InputError

_WITHOUT_TARGETS = """\
# There is no target or validation split, so evaluation is disabled.
val_dataloader = val_evaluator = val_cfg = test_dataloader = test_evaluator = test_cfg = None
"""
# A domain's name is a config key and an output directory, and `mean` names the average score.
_RESERVED_DOMAIN_NAMES = ("", "mean", "previous", "type", "_base_", "_delete_", "_scope_")
EVALUATION_PIPELINES = ("val_dataloader.dataset.pipeline", "test_dataloader.dataset.pipeline")


@dataclass(frozen=True)
class Expression:
    """Python source, which ``format_literal`` writes unchanged."""

    source: str

    def __repr__(self) -> str:
        """Return the source."""
        return self.source


@dataclass(frozen=True)
class ConfigInputs:
    """The data that a generated config describes.

    Attributes:
        source_root: The absolute path of the training data.
        target_roots: The absolute path of each target, by domain name.
        classes: The class names, or ``None`` for the task's default.
        image_reader: The settings with which the images are decoded.
        output_file: The absolute path of the config.
    """

    source_root: str
    target_roots: dict[str, str]
    classes: Sequence[str] | None
    image_reader: ImageReader
    output_file: Path

    @property
    def data_roots(self) -> list[str]:
        """The source's directory, followed by those of the targets."""
        return [self.source_root, *self.target_roots.values()]

    def build_loading_pipeline(self) -> list[PipelineStep]:
        """Return a pipeline that only reads images, with the settings of ``image_reader``."""
        return [dict(type="LoadImageFromFile", **asdict(self.image_reader))]

    def list_image_arguments(self) -> dict[str, object]:
        """Return the keyword arguments in which ``image_reader`` differs from the default."""
        defaults = vars(ImageReader())
        return {k: v for k, v in vars(self.image_reader).items() if v != defaults.get(k)}

    def format_footer(
        self, pipelines: Sequence[str], domains: Mapping[str, Mapping[str, object]]
    ) -> str:
        """Return the statements that configure evaluation and each ``LoadImageFromFile``.

        Args:
            pipelines: The key paths of the inherited pipelines, besides those of evaluation.
            domains: The arguments of :func:`format_dataset` for each domain to evaluate.
        """
        arguments = self.list_image_arguments()
        text = ", ".join(f"{key}={format_literal(value)}" for key, value in arguments.items())
        names = (*pipelines, *EVALUATION_PIPELINES) if arguments else ()
        updates = "".join(f"_base_.{name}[0].update({text})\n" for name in names)
        if not domains:
            return updates + _WITHOUT_TARGETS
        configs = {name: format_dataset(settings, 3) for name, settings in domains.items()}
        return updates + format_config(
            dict(
                val_dataloader=dict(dataset=dict(domains=configs)),
                test_dataloader=Expression("val_dataloader"),
            )
        )


def format_dataset(settings: Mapping[str, object], depth: int = 0) -> Expression:
    """Return the config's ``dataset_defaults`` variable with further keyword arguments."""
    arguments = format_literal(settings, depth).removeprefix("dict(")
    separator = arguments[: len(arguments) - len(arguments.lstrip())]
    return Expression(f"dict({separator}dataset_defaults,{'' if separator else ' '}{arguments}")


def inspect_source_bands(
    source_paths: Sequence[str], all_paths: Sequence[str] | None, reader: ImageReader
) -> BandStatistics | None:
    """Log and return the settings for source images that are not 8-bit color.

    Args:
        source_paths: The training images.
        all_paths: Those and the targets' images. 8-bit gray images keep one band only if these are
            all gray, and not ``None``.
        reader: The user's settings.
    """
    bands = inspect_bands(source_paths, reader) if source_paths else None
    if bands and (bands.depth, bands.band_count) == ("8-bit", 1):
        all_bands = inspect_bands(all_paths, reader) if all_paths else None
        bands = bands if all_bands and all_bands.band_count == 1 else None
    if bands:
        print_log(bands.describe(), "current")
    return bands


def check_utf8(names: Iterable[str]) -> None:
    """Raise an ``InputError`` for a name that cannot be written to UTF-8 logs and reports."""
    for name in names:
        try:
            name.encode()
        except UnicodeEncodeError:
            raise InputError(f"{name!r} is not valid UTF-8. Rename it, or link to it.") from None


def get_absolute_path(path: str | Path) -> str:
    """Return the absolute form of ``path``, keeping the name of a symbolic link."""
    path = Path(path).expanduser()
    absolute_path = str(path.resolve() if path.name in ("", "..") else path.absolute())
    check_utf8([absolute_path])
    return absolute_path


def make_domain_name(name: str) -> str:
    """Return ``name``, with a suffix if it is reserved."""
    return f"{name}_data" if name in _RESERVED_DOMAIN_NAMES else name


def name_domains(roots: Sequence[str | Path]) -> dict[str, str]:
    """Return the absolute path of each directory or annotation file by its domain name."""
    paths = [Path(get_absolute_path(root)) for root in roots]
    domains = {make_domain_name(get_default_name(path)): str(path) for path in paths}
    if len(domains) < len(paths):  # as for day/val and night/val
        domains = {
            make_domain_name(f"{path.parent.name}_{get_default_name(path)}"): str(path)
            for path in paths
        }
    if len(domains) < len(paths):
        raise InputError(
            f"Two of {', '.join(map(str, roots))} have the same directory name. Rename or link one "
            "of them."
        )
    return domains


def log_formats(dataset: NamedDataset) -> None:
    """Log the bit depths and bands of a sample of the images and labels of ``dataset``."""
    for kind, paths in dataset.list_files().items():
        summary = summarize_formats(paths, SAMPLED_IMAGE_COUNT)
        print_log(f"{dataset.name}, {kind}: {summary}", "current")
