"""Building a runner that follows the output rules of ``docs/outputs.md``."""

import copy
import itertools
import os
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext, redirect_stdout
from pathlib import Path

import mmengine
from mmengine.config import Config
from mmengine.dist import is_main_process
from mmengine.registry import RUNNERS
from mmengine.runner import Runner
from mmengine.visualization import Visualizer

from ..core.allocator import retain_freed_memory
from ..core.checkpoint import SAFE_SCHEME, force_weights_only_load
from ..core.config_text import format_config
from ..core.distributed import check_same_file, run_on_main_rank
from ..core.filesystem import create_directory, write_text
from ..core.locks import lock_directory
from ..errors import InputError
from .console import CONSTRUCTION_LOG_LEVEL, attach_console
from .hooks.method_schedule import MethodScheduleHook
from .hooks.outputs import OutputHook
from .log_files import check_log_files, close_log_files, defer_log_errors, report_full_disk
from .runner_access import get_or_register_hook

_RUN_INDICES = itertools.count()


class _RunnerConfig(Config):
    """A config whose text keeps every name intact, and that a new runner does not save."""

    @property
    def pretty_text(self) -> str:
        return format_config(self.to_dict())

    def dump(self, file: str | Path | None = None) -> str | None:
        suffix = Path(file or self.filename or "config.py").suffix
        is_python = suffix == ".py"
        text = self.pretty_text if is_python else mmengine.dump(self.to_dict(), None, suffix[1:])
        if file is None:
            return text
        # `Runner.__init__` would replace the user's or the training's config, even in a test.
        if Path(file).parent != self.__dict__.get("protected_directory"):
            write_text(file, text)
        return None


@contextmanager
def lock_work_directory(directory: str | Path) -> Iterator[None]:
    """Lock ``directory`` on rank 0, or raise on every rank."""
    with ExitStack() as cleanup:
        run_on_main_rank(lambda: cleanup.enter_context(lock_directory(directory)))
        yield


@contextmanager
def open_runner(
    cfg: Config,
    *,
    saved_config: Config | None = None,
    ends_training: bool = False,
    **components: object,
) -> Iterator[Runner]:
    """Lock the work directory, and yield a runner that loads checkpoints without running code.

    At the default ``log_level``, the terminal shows a summary and progress instead of the log.

    Args:
        cfg: The runner's config. It is not changed.
        saved_config: The config to save with the results. By default ``cfg``.
        ends_training: Whether this is the test that follows the training in the work directory,
            whose report supersedes that of the last validation.
        **components: Built arguments of ``Runner``, such as ``model`` and ``train_dataloader``.
            ``cfg`` then holds only its other arguments, and the caller manages all outputs
            except the logs. The runner is closed on exit.
    """
    retain_freed_memory()
    with (
        lock_work_directory(cfg.work_dir),
        report_full_disk(cfg.work_dir),
        force_weights_only_load(),
        ExitStack() as cleanup,
    ):
        # Log directories are named after the second in which a run starts.
        if Path(cfg.work_dir, time.strftime("%Y%m%d_%H%M%S")).exists():
            time.sleep(1 - time.time() % 1)
        runner_cfg = _convert_config(cfg)
        has_console = (
            not components and cfg.get("log_level", "INFO") == "INFO" and is_main_process()
        )
        if has_console:
            runner_cfg.log_level = CONSTRUCTION_LOG_LEVEL
        with redirect_stdout(sys.stderr) if has_console else nullcontext():  # for the warnings
            runner = _build_runner(runner_cfg, components)
        if components:
            cleanup.callback(runner.visualizer.close)
            cleanup.callback(close_log_files, runner.logger)
            # MMEngine keeps every message hub, so a long-lived process would accumulate their data.
            cleanup.callback(runner.message_hub.runtime_info.clear)
            cleanup.callback(runner.message_hub.log_scalars.clear)
        else:
            get_or_register_hook(runner, MethodScheduleHook)
            hook = get_or_register_hook(runner, OutputHook)
            hook.saved_config = _convert_config(saved_config or cfg)
            hook.ends_training = ends_training
            cleanup.callback(hook.release_outputs)
        check_log_files(runner.logger)
        if has_console:
            cleanup.enter_context(attach_console(runner))
        yield runner


def _convert_config(cfg: Config) -> _RunnerConfig:
    converted = _RunnerConfig()
    converted.__setstate__(copy.deepcopy(cfg).__getstate__())
    return converted


def _build_runner(cfg: _RunnerConfig, components: Mapping[str, object]) -> Runner:
    source = (cfg.get("load_from") or "").removeprefix(SAFE_SCHEME)
    if source and "://" not in source:
        check_same_file(Path(source))
        cfg.load_from = SAFE_SCHEME + source
    elif source and cfg.get("resume") and not cfg.load_from.startswith(SAFE_SCHEME):
        raise InputError(f"To resume from {source} safely, download it into the work directory.")
    _configure_visualizer(cfg)
    # Within one second, MMEngine would give a second run the first one's logger and message hub.
    if run_index := next(_RUN_INDICES):
        name = cfg.get("experiment_name") or Path(cfg.filename or "run").stem
        cfg.experiment_name = f"{name}-{run_index}"
    create_directory(cfg.work_dir)
    cfg.__dict__["protected_directory"] = Path(os.path.abspath(cfg.work_dir))
    with defer_log_errors():
        if components:
            runner = Runner(**cfg.to_dict(), **components)
        else:
            runner = RUNNERS.build(cfg) if "runner_type" in cfg else Runner.from_cfg(cfg)
    runner.cfg.__dict__.pop("protected_directory", None)
    return runner


def _configure_visualizer(cfg: Config) -> None:
    if not cfg.get("visualizer"):
        cfg.visualizer = dict(type="Visualizer", vis_backends=[dict(type="LocalVisBackend")])
    # MMEngine would give a second run the first one's visualizer, which saves into its directory.
    while Visualizer.check_instance_created(cfg.visualizer.get("name", "")):
        cfg.visualizer.name += "+"
    backends = cfg.visualizer.get("vis_backends") or []
    for backend in [backends] if isinstance(backends, dict) else backends:
        if backend.get("type") == "LocalVisBackend":
            backend.setdefault("name", "LocalVisBackend")
            backend["type"] = "CheckedLocalVisBackend"
