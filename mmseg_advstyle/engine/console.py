"""What a run shows in the terminal. Its log file still receives every record."""

import logging
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from contextvars import ContextVar
from functools import cache
from typing import TextIO, cast, override

from mmengine.dist import is_main_process
from mmengine.logging.logger import FilterDuplicateWarning, MMLogger
from mmengine.runner import Runner
from mmengine.utils.dl_utils import collect_env
from tqdm import tqdm

from . import acceleration
from .hooks import report
from .hooks.progress import TrainProgressHook
from .hooks.summary import SummaryHook
from .runner_access import get_or_register_hook

CONSTRUCTION_LOG_LEVEL = "WARNING"
"""The ``log_level`` at which a new runner does not print its environment and config."""

# MMEngine warns about its own use of these classes whenever it saves a checkpoint.
_IGNORED_WARNINGS = ('"FileClient" will be deprecated', '"HardDiskBackend" is the alias')
# MMEngine prints this without a logger. The log has its own line on each loaded checkpoint.
_IGNORED_OUTPUT = "Loads checkpoint by "
# The lock of a progress bar selects the default start method, which the runner then replaces.
_START_METHOD_WARNING = "Multi-processing start method"
_collect_environment = cache(collect_env)  # it runs compilers to read their versions
_hides_info = ContextVar("hides_info", default=False)


class _ConsoleHandler(logging.Handler):
    """Prints warnings, the notice of a compilation, and the tables of the last evaluation."""

    def __init__(self, summary_hook: SummaryHook) -> None:
        super().__init__(logging.INFO)
        self.addFilter(FilterDuplicateWarning())
        self.addFilter(lambda record: not str(record.msg).startswith(_IGNORED_WARNINGS))
        self._summary_hook = summary_hook

    @override
    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.WARNING:
            tqdm.write(f"{record.levelname.lower()}: {record.getMessage()}", sys.stderr)
        elif record.pathname == acceleration.__file__:
            tqdm.write(record.getMessage(), sys.stderr)
        elif record.pathname == report.__file__ and self._summary_hook.awaits_final_scores:
            tqdm.write(record.getMessage(), sys.stdout)


class _FilteredOutput:
    """Forwards to ``stream`` everything except the printed lines of ``_IGNORED_OUTPUT``."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._is_in_ignored_line = False

    def __getattr__(self, name: str) -> object:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        if self._is_in_ignored_line or text.startswith(_IGNORED_OUTPUT):
            self._is_in_ignored_line = not text.endswith("\n")  # `print` writes that separately
            return len(text)
        return self._stream.write(text)


def print_notice(message: str) -> None:
    """Print ``message`` to standard error on the main rank, above any progress bar."""
    if is_main_process():
        tqdm.write(message, sys.stderr)


def _is_shown(record: logging.LogRecord) -> bool:
    return record.levelno >= logging.WARNING or not _hides_info.get()


@contextmanager
def hide_info_lines() -> Iterator[None]:
    """Print only MMEngine's warnings before, between and after the runners in the block."""
    MMLogger.get_current_instance().handlers[0].addFilter(_is_shown)
    token = _hides_info.set(True)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", _START_METHOD_WARNING)
            yield
    finally:
        _hides_info.reset(token)


@contextmanager
def attach_console(runner: Runner) -> Iterator[None]:
    """Show a summary, progress, warnings and scores instead of the log.

    ``runner`` must have been built with ``CONSTRUCTION_LOG_LEVEL``. Its level becomes ``INFO``.
    """
    logger = runner.logger
    stream_handler = cast(logging.StreamHandler[TextIO], logger.handlers[0])
    console_handler = _ConsoleHandler(get_or_register_hook(runner, SummaryHook))
    progress_hook = get_or_register_hook(runner, TrainProgressHook)
    runner.cfg.log_level = "INFO"
    for handler in logger.handlers:
        handler.setLevel(logging.INFO)
    logger.handlers[0] = console_handler
    try:
        environment = dict(_collect_environment(), seed=runner.seed, processes=runner.world_size)
        lines = (f"    {key}: {value}" for key, value in environment.items())
        logger.info("\n".join(["Environment:", *lines]))
        logger.info(f"Config:\n{runner.cfg.pretty_text}")
        logger.info(f"Hooks:\n{runner.get_hooks_info()}")
        with redirect_stdout(cast(TextIO, _FilteredOutput(sys.stdout))):
            yield
    finally:
        progress_hook.close_bars()
        # MMEngine keeps this logger as the current one, through which other functions print.
        stream_handler.stream = sys.stdout
        stream_handler.addFilter(_is_shown)
        logger.handlers[0] = stream_handler
