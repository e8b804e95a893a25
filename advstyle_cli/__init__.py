"""The ``advstyle`` command line. Each command is a module with ``add_arguments`` and ``run``.

Importing ``mmseg_advstyle`` takes seconds, so the commands import it inside ``run``. Help, usage
errors and invalid paths are therefore reported immediately.
"""

import argparse
import os
import sys
from collections.abc import Sequence
from importlib import import_module

from .startup import check_arguments, read_version

COMMANDS = (
    *("demo", "init", "check", "train", "test", "sweep", "compare"),
    *("adapt", "monitor", "status", "rollback", "prune"),
    *("preview", "styles", "covariances", "audit"),
    *("infer", "export", "import-robustnet", "benchmark", "signs"),
)


def build_parser() -> argparse.ArgumentParser:
    """Build the parser of all commands."""
    parser = argparse.ArgumentParser(
        prog="advstyle", description="Train on one domain, and generalize to unseen ones."
    )
    parser.add_argument("--version", action="version", version=read_version())
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name in COMMANDS:
        module = import_module(f".{name.replace('-', '_')}", __name__)
        description = module.__doc__ or ""
        command = commands.add_parser(
            name, help=description.partition("\n")[0], description=description
        )
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command in ``argv``, by default the process's arguments. Return the exit status."""
    try:
        return _run_command(build_parser().parse_args(argv))
    except KeyboardInterrupt:
        return 130


def _run_command(args: argparse.Namespace) -> int:
    try:
        check_arguments(args)
    except (OSError, ValueError) as error:
        return _report_error(error, str(error))
    try:
        _import_package()
    except ImportError as error:  # a DependencyError, if the installation is broken
        return _report_error(error, str(error))
    try:
        return args.run(args) or 0
    except Exception as error:
        return _report_error(error, _format_user_error(error))


def _import_package() -> None:
    """Import the package, unless the caller has, whose own objects must not be frozen."""
    if "mmseg_advstyle" not in sys.modules:
        from mmseg_advstyle.core.fast_import import freeze_imported_objects

        freeze_imported_objects()


def _report_error(error: Exception, message: str | None) -> int:
    """Print ``message`` and return the exit status, or raise ``error`` to show its traceback."""
    if message is None or os.environ.get("ADVSTYLE_TRACEBACK"):
        raise error
    print(f"advstyle: error: {message}", file=sys.stderr)
    return 1


def _format_user_error(error: Exception) -> str | None:
    """Return the message of an error that the user can fix, or ``None`` for a program defect."""
    from mmseg_advstyle.core.filesystem import DISK_FULL_ERRNOS
    from mmseg_advstyle.errors import DependencyError, InputError

    if isinstance(error, (InputError, DependencyError)):
        # PyTorch transfers a loader worker's exception only as its type and its traceback text.
        return str(error).rpartition(f"{type(error).__name__}: ")[2].strip()
    if isinstance(error, OSError) and error.filename:
        return f"Cannot use {error.filename}: {error.strerror}."
    if isinstance(error, OSError) and error.errno in DISK_FULL_ERRNOS:
        return f"Cannot write the standard output or a temporary file: {error.strerror}."
    return None
