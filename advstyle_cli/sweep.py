"""Train several configs with several seeds, and tabulate their scores.

Repeat the command to continue: finished runs are skipped, and the others are resumed.
"""

import argparse
import os
import re
import sys
from typing import Any, override

from .arguments import (
    add_config_options_argument,
    add_table_arguments,
    add_targets_argument,
    add_training_arguments,
    parse_assignments,
    parse_config_options,
    parse_name_list,
    parse_positive_int,
    parse_seed,
)


def _parse_seeds(text: str) -> list[int]:
    seeds = list(map(parse_seed, parse_name_list(text)))
    if not seeds or len(set(seeds)) < len(seeds):
        raise argparse.ArgumentTypeError(f"must be distinct seeds such as 0,1,2, got {text!r}")
    return seeds


class _RowAction(argparse.Action):
    """Stores the configs, and for each the seeds and the options that follow it."""

    @override
    def __call__(
        self,
        parser: argparse.ArgumentParser,
        namespace: argparse.Namespace,
        values: Any,
        option_string: str | None = None,
    ) -> None:
        namespace.configs, namespace.row_options, namespace.row_seeds = [], [], []
        for value in values:
            if os.path.isfile(value) or not re.match(r"[\w.]+=", value):
                namespace.configs.append(value)
                namespace.row_options.append([])
                namespace.row_seeds.append(None)
            elif not namespace.configs:
                parser.error(f"{value} must follow a config. For all rows, use --cfg-options.")
            elif value.startswith("seeds="):
                try:
                    namespace.row_seeds[-1] = _parse_seeds(value.removeprefix("seeds="))
                except argparse.ArgumentTypeError as error:
                    parser.error(f"seeds=: {error}")
            else:
                namespace.row_options[-1].append(value)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of ``advstyle sweep``."""
    parser.add_argument(
        "configs",
        nargs="+",
        action=_RowAction,
        metavar="CONFIG",
        help="one for each row; KEY=VALUE or seeds=A,B after it applies to that row only",
    )
    parser.add_argument(
        "--seeds", type=_parse_seeds, default="0", metavar="A,B", help="default: %(default)s"
    )
    parser.add_argument("--work-dir", default="work_dirs/sweep", help="default: %(default)s")
    parser.add_argument(
        "--jobs",
        type=parse_positive_int,
        metavar="N",
        help="simultaneous runs, with one thread each (default: one per GPU, or else one)",
    )
    add_config_options_argument(parser)
    add_targets_argument(parser)
    add_training_arguments(parser)
    add_table_arguments(parser)


def run(args: argparse.Namespace) -> int:
    """Run ``advstyle sweep``, and return the exit status."""
    from mmseg_advstyle.apis.sweeping import SweepRow, run_sweep
    from mmseg_advstyle.reports.tables import TABLE_FORMATTERS

    options = map(parse_assignments, args.row_options)
    rows = list(map(SweepRow, args.configs, options, args.row_seeds))
    keys = (
        *("seeds", "work_dir", "jobs", "source", "each_source", "targets", "select", "amp"),
        *("logger", "names", "baseline", "per_class", "oracle"),
    )
    arguments = {key: getattr(args, key) for key in keys}
    result = run_sweep(rows, options=parse_config_options(args), **arguments)
    if result.comparison:
        print(TABLE_FORMATTERS[args.format](result.comparison, per_class=args.per_class), end="")
        print(f"\nThe files are in {args.work_dir}", file=sys.stderr)
    for failure in result.failures:
        print(f"advstyle: error: {failure}", file=sys.stderr)
    return 1 if result.failures else 0
