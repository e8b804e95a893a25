"""Tabulate the scores of runs, with the mean and standard deviation over seeds."""

import argparse
import sys
from pathlib import Path

from .arguments import add_table_arguments


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of ``advstyle compare``."""
    parser.add_argument(
        "runs", nargs="+", metavar="RUN", help="a work directory, or a directory of them"
    )
    parser.add_argument(
        "--out",
        type=Path,
        default=Path("work_dirs/compare"),
        metavar="DIR",
        help="for report.html, table.{md,csv,tex} and the plot (default: %(default)s)",
    )
    add_table_arguments(parser)
    parser.add_argument(
        "--select",
        choices=["last", "best"],
        default="last",
        help="'best' takes each target's best validation, in columns named as an oracle's",
    )
    parser.add_argument("--sweep", metavar="SETTING", help="plot scores against it, as in 'gamma'")


def run(args: argparse.Namespace) -> None:
    """Run ``advstyle compare``."""
    from mmseg_advstyle.reports.comparison import compare_runs
    from mmseg_advstyle.reports.comparison_files import write_comparison
    from mmseg_advstyle.reports.tables import TABLE_FORMATTERS

    comparison = compare_runs(
        args.runs, select=args.select, names=args.names, baseline=args.baseline, oracle=args.oracle
    )
    write_comparison(comparison, args.out, per_class=args.per_class, swept_setting=args.sweep)
    print(TABLE_FORMATTERS[args.format](comparison, per_class=args.per_class), end="")
    print(f"\nThe files are in {args.out}", file=sys.stderr)
