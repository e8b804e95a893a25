"""Labels and files of Matplotlib figures."""

from pathlib import Path

from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.figure import Figure

from ..core.filesystem import atomic_write
from ..errors import InputError


def escape_plot_label(label: str) -> str:
    """Escape ``$``, which starts math text, and a leading ``_``, which hides a legend entry."""
    return " " + label.replace("$", r"\$")


def get_figure_format(path: str | Path) -> str:
    """Return the file format that the suffix of ``path`` names."""
    file_format = Path(path).suffix[1:].lower()
    supported = FigureCanvasBase.get_supported_filetypes()
    if file_format not in supported:
        raise InputError(f"The suffix of {path} must be one of {', '.join(supported)}.")
    return file_format


def save_figure(figure: Figure, path: str | Path) -> Path:
    """Write ``figure`` atomically, in the format of the suffix of ``path``."""
    path, file_format = Path(path), get_figure_format(path)
    with atomic_write(path) as file:
        figure.savefig(file, format=file_format, dpi=130)
    return path
