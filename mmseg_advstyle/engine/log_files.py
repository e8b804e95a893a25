"""Checked writing of the log and the visualizer's files, whose errors MMEngine ignores."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import override

import numpy as np
from mmengine.config import Config
from mmengine.registry import VISBACKENDS
from mmengine.visualization import LocalVisBackend
from PIL import Image

from ..core.filesystem import DISK_FULL_ERRNOS, atomic_write, report_write_errors


@VISBACKENDS.register_module()
class CheckedLocalVisBackend(LocalVisBackend):
    """``LocalVisBackend`` that writes images atomically, so that a failed write raises."""

    def __init__(self, save_dir: str, img_save_dir: str = "vis_image", **kwargs: str) -> None:
        super().__init__(save_dir, img_save_dir, **kwargs)
        self._image_directory = Path(save_dir, img_save_dir)
        self._scalar_path = Path(save_dir, kwargs.get("scalar_save_file", "scalars.json"))

    def add_config(self, config: Config, **kwargs: object) -> None:
        """Write nothing: ``OutputHook`` saves the config once the run has passed its checks."""

    def add_image(self, name: str, image: np.ndarray, step: int = 0, **kwargs: object) -> None:
        """Write an RGB image as ``vis_image/<name>_<step>.png``."""
        with atomic_write(Path(self._image_directory, f"{name}_{step}.png")) as file:
            Image.fromarray(image).save(file, "png", compress_level=1)

    @override
    def add_scalar(self, *args: object, **kwargs: object) -> None:
        with report_write_errors(self._scalar_path):
            super().add_scalar(*args, **kwargs)

    @override
    def add_scalars(self, *args: object, **kwargs: object) -> None:
        with report_write_errors(self._scalar_path):
            super().add_scalars(*args, **kwargs)


class _CheckedFileHandler(logging.FileHandler):
    """Raises a ``WriteError`` once, where ``FileHandler`` prints a traceback for every record."""

    @override
    def handleError(self, record: logging.LogRecord) -> None:
        error = sys.exception()
        if not isinstance(error, OSError):
            return super().handleError(record)
        self.setLevel(logging.CRITICAL + 1)
        with suppress(OSError):
            self.close()
        with report_write_errors(self.baseFilename):
            raise error


@contextmanager
def defer_log_errors() -> Iterator[None]:
    """Silence failed log writes while a runner is built; :func:`check_log_files` reports them."""
    previous_flag, logging.raiseExceptions = logging.raiseExceptions, False
    try:
        yield
    finally:
        logging.raiseExceptions = previous_flag


def check_log_files(logger: logging.Logger) -> None:
    """Raise a ``WriteError`` if a log file of ``logger`` is incomplete, now or at a later write."""
    for handler in [h for h in logger.handlers if type(h) is logging.FileHandler]:
        logger.removeHandler(handler)
        with report_write_errors(handler.baseFilename):
            handler.close()  # flushes again what an earlier write left in the buffer
            checked_handler = _CheckedFileHandler(
                handler.baseFilename, encoding="utf-8", errors="backslashreplace"
            )
        checked_handler.setLevel(handler.level)
        checked_handler.setFormatter(handler.formatter)
        checked_handler.filters = handler.filters
        logger.addHandler(checked_handler)


def close_log_files(logger: logging.Logger) -> None:
    """Close and detach the files of ``logger``, to which later ``init_weights`` calls write."""
    for handler in [h for h in logger.handlers if isinstance(h, logging.FileHandler)]:
        logger.removeHandler(handler)
        with suppress(OSError):  # `check_log_files` has reported a failed write
            handler.close()


@contextmanager
def report_full_disk(directory: str | Path) -> Iterator[None]:
    """Convert the error of a library's write on a full disk, which names no file."""
    try:
        yield
    except OSError as error:
        if error.errno not in DISK_FULL_ERRNOS:
            raise
        with report_write_errors(error.filename or f"the logs in {directory}"):
            raise
