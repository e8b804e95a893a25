"""The arguments of the commands whose config is optional, since a checkpoint stores it."""

import argparse
from typing import Any

from .arguments import add_config_options_argument

_CONFIG_SUFFIXES = (".py", ".json", ".yaml", ".yml")


def add_short_model_arguments(
    parser: argparse.ArgumentParser, default_output: str, model_help: str, **positionals: str
) -> None:
    """Add ``[config] checkpoint``, the ``positionals`` with their help, and the shared flags."""
    positionals = dict(
        config="a config file; optional for a file that advstyle wrote",
        checkpoint=model_help,
        **positionals,
    )
    names = list(positionals)

    class ShiftAction(argparse.Action):
        """Moves each value to the next name if the last is absent.

        With an optional first argument, argparse would reject flags between the arguments.
        """

        def __call__(self, _: Any, args: Any, value: Any, option_string: Any = None) -> None:
            values = [getattr(args, name) for name in names[:-1]]
            if value is None and values[0].lower().endswith(_CONFIG_SUFFIXES):
                parser.error(f"{values[0]} must be followed by {' and '.join(names[1:])}")
            vars(args).update(zip(names, [None, *values] if value is None else [*values, value]))

    for name in names[:-1]:
        parser.add_argument(name, help=positionals[name])
    parser.add_argument(names[-1], nargs="?", action=ShiftAction, help=positionals[names[-1]])
    parser.usage = f"%(prog)s [config] {' '.join(names[1:])} [options]"
    add_config_options_argument(parser)
    parser.add_argument("--out", default=default_output, help="default: %(default)s")
    parser.add_argument("--device", help="such as cpu or cuda:1 (default: a GPU if there is one)")
