"""Visualizing adversarial styles, style statistics and ISW's covariances."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure
from mmengine.registry import DATASETS
from PIL import Image
from torch.utils.data import Dataset

from ..augment import AdvStyle, compute_style_statistics
from ..core.config import use_default_scope
from ..core.filesystem import atomic_write
from ..core.outputs import reserve_output_file
from ..data.domains import list_data_directories, list_domain_datasets
from ..engine.protocols import iter_domain_configs, select_targets
from ..engine.sample_batches import build_source_dataset, iter_sample_batches
from ..engine.wrapper import DGWrapper
from ..errors import InputError
from ..regularizers.isw import ISW, compute_covariance
from ..reports.images import make_image_grid, resize_longer_side, to_display_rgb
from ..reports.plots import escape_plot_label, get_figure_format, save_figure
from ..segmentation.task import TASK as SEGMENTATION
from .outputs import check_outside_data

_PREVIEW_SIZE = 224
_SOURCE_MARKERS: tuple[dict[str, Any], ...] = (
    dict(color="0.65"),
    dict(color="black", marker="x", linewidths=0.8, zorder=3),
)
"""The scatter arguments of the source crops and of their adversarial versions."""


def preview(
    model: DGWrapper,
    output_file: str | Path,
    *,
    gammas: Sequence[float] = (1, 3, 10, 40),
    image_count: int = 4,
) -> Path:
    """Draw training crops beside their adversarial styles, each with the model's loss on it.

    Args:
        model: A model from :func:`load_model`.
        output_file: The image file to write.
        gammas: AdvStyle's step sizes, one per column. A config with ``gamma="auto"`` adds a column.
        image_count: The number of crops, one per row.

    Returns:
        The path of the image.
    """
    file_format = Image.registered_extensions().get(Path(output_file).suffix.lower())
    if file_format not in Image.SAVE:
        raise InputError(f"The suffix of {output_file} must name an image format, such as .png.")
    augmenters = [_build_adv_style(model, gamma=gamma) for gamma in gammas]
    if isinstance(model.augmenter, AdvStyle) and model.augmenter.gamma == "auto":
        augmenters.append(model.augmenter)
    rows: list[list[tuple[str, np.ndarray]]] = []
    dataset = build_source_dataset(model.cfg, training=True)
    for clean, samples in iter_sample_batches(
        model, dataset, image_count, "preview", training=True
    ):
        views = {"clean": clean}
        for augmenter in augmenters:
            views[_format_gamma(augmenter)] = model.augment_images(clean, samples, augmenter)
        rows.append([])
        for name, view in views.items():
            with torch.no_grad():
                loss = model.compute_per_image_losses(view, samples).item()
            image = to_display_rgb(model.normalization.to_bgr_arrays(view)[0])
            rows[-1].append((f"{name}, loss {loss:.2f}", resize_longer_side(image, _PREVIEW_SIZE)))
    with _reserve_image(output_file, model, dataset) as path, atomic_write(path) as file:
        make_image_grid(rows).save(file, file_format)
    return path


def plot_styles(
    model: DGWrapper,
    output_file: str | Path,
    *,
    image_count: int = 100,
    targets: Sequence[str] | None = None,
) -> dict[str, np.ndarray]:
    """Plot the styles of training crops, of their adversarial versions and of each target.

    Args:
        model: A model from :func:`load_model`.
        output_file: The image file to write.
        image_count: The number of images per group.
        targets: The names of the targets to plot. By default all.

    Returns:
        For each group, every image's channel means and standard deviations, (images, 2C).
    """
    get_figure_format(output_file)
    datasets = [build_source_dataset(model.cfg, training=True)]
    augmenter, clean_styles, adversarial_styles = _build_adv_style(model), [], []
    for clean, samples in iter_sample_batches(
        model, datasets[0], image_count, "source", training=True
    ):
        clean_styles.append(_compute_style(clean))
        adversarial_styles.append(_compute_style(model.augment_images(clean, samples, augmenter)))
    groups = {
        "source crops": np.array(clean_styles),
        f"adversarial, {_format_gamma(augmenter)}": np.array(adversarial_styles),
    }
    select_targets(model.cfg, targets)
    with use_default_scope(model.cfg):
        for role, config in iter_domain_configs(model.cfg):
            datasets += list_domain_datasets(DATASETS.build(config)) if role == "target" else []
    for dataset in datasets[1:]:
        name = getattr(dataset, "name", type(dataset).__name__)
        batches = iter_sample_batches(model, dataset, image_count, name)
        groups[name] = np.array([_compute_style(inputs) for inputs, _ in batches])
    with _reserve_image(output_file, model, *datasets):
        save_figure(_plot_principal_components(groups), output_file)
    return groups


def plot_covariances(model: DGWrapper, output_file: str | Path, *, image_count: int = 16) -> Path:
    """Plot the mean absolute covariance on source images, and the mask, of each ISW layer.

    Args:
        model: A segmentor with ISW, from :func:`load_model`.
        output_file: The image file to write.
        image_count: The number of source images.

    Returns:
        The path of the image.
    """
    SEGMENTATION.check_config(model.cfg, "covariances")
    isw = next((module for module in model.regularizers if isinstance(module, ISW)), None)
    if isw is None:
        raise InputError("This model has no ISW. Give a config with `_isw` in its name.")
    get_figure_format(output_file)
    covariances, dataset = [], build_source_dataset(model.cfg, training=False)
    for inputs, _ in iter_sample_batches(model, dataset, image_count, "covariances"):
        with torch.no_grad(), isw.recorder as features:
            model.backbone(inputs)
        covariances.append([compute_covariance(feature)[0].abs().cpu() for feature in features])

    layer_count = len(covariances[0])
    figure = Figure((3.4 * layer_count + 1, 6.8), layout="constrained")
    top_axes, bottom_axes = figure.subplots(2, layer_count, squeeze=False)
    for index, (matrices, mask) in enumerate(zip(zip(*covariances), isw.masks)):
        heatmap = top_axes[index].imshow(torch.stack(matrices).mean(0), vmin=0, vmax=1)
        top_axes[index].set_title(f"layer {index + 1}: |covariance|")
        bottom_axes[index].imshow(mask.cpu(), cmap="Greys", vmin=0, vmax=1)
        title = f"mask: {int(mask.sum())} entries" if isw.active else "no mask in this file"
        bottom_axes[index].set_title(title)
    figure.colorbar(heatmap, ax=top_axes.tolist(), shrink=0.8)
    with _reserve_image(output_file, model, dataset):
        return save_figure(figure, output_file)


def _build_adv_style(model: DGWrapper, **overrides: float) -> AdvStyle:
    """Build the config's AdvStyle, or else the default one, with ``overrides``."""
    configured_settings = model.cfg.model.augmenter if isinstance(model.augmenter, AdvStyle) else {}
    settings = {**model.normalization.to_augmenter_arguments(), **configured_settings, **overrides}
    settings.pop("type", None)
    return AdvStyle(**settings)


def _format_gamma(augmenter: AdvStyle) -> str:
    return "gamma auto" if augmenter.gamma == "auto" else f"gamma {augmenter.gamma:g}"


def _compute_style(image: torch.Tensor) -> np.ndarray:
    return torch.cat(compute_style_statistics(image), 1).flatten().cpu().numpy()


def _plot_principal_components(groups: dict[str, np.ndarray]) -> Figure:
    all_styles = np.concatenate(list(groups.values()))
    center = all_styles.mean(0)
    _, singular_values, components = np.linalg.svd(all_styles - center, full_matrices=False)
    variance_ratios = singular_values**2 / max((singular_values**2).sum(), 1e-12)
    figure = Figure((8, 5.5), layout="constrained")
    axes = figure.subplots()
    for index, (name, styles) in enumerate(groups.items()):
        marker = _SOURCE_MARKERS[index] if index < len(_SOURCE_MARKERS) else dict(alpha=0.6)
        points = (styles - center) @ components[:2].T
        axes.scatter(*points.T, s=18, label=escape_plot_label(name), **marker)
    axes.set_xlabel(f"first principal component ({variance_ratios[0]:.0%} of the variance)")
    axes.set_ylabel(f"second ({variance_ratios[1]:.0%})")
    axes.set_title("Channel means and standard deviations of each image")
    figure.legend(loc="outside right upper")
    return figure


def _reserve_image(
    path: str | Path, model: DGWrapper, *datasets: Dataset
) -> AbstractContextManager[Path]:
    """Reserve ``path``, which must be outside the inputs of ``model`` and its data directories."""
    check_outside_data(model.cfg, path)
    directories = [root for dataset in datasets for root in list_data_directories(dataset)]
    return reserve_output_file(path, inputs=[*model.input_paths, *directories])
