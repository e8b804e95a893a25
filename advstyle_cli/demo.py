"""Train a baseline and AdvStyle on generated street scenes, then monitor and adapt.

It needs no dataset, download or GPU.
"""

import argparse
import textwrap
from pathlib import Path

from .arguments import parse_positive_int, parse_seed


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of ``advstyle demo``."""
    parser.add_argument("--work-dir", default="work_dirs/demo", help="default: %(default)s")
    parser.add_argument("--iterations", type=parse_positive_int, help="for each training")
    parser.add_argument("--seed", type=parse_seed, help="for all runs; default: the config's")


def run(args: argparse.Namespace) -> None:
    """Run ``advstyle demo``."""
    from mmseg_advstyle.apis.demos import DEMO_NOTE, run_demo
    from mmseg_advstyle.reports.tables import format_markdown

    print("Training on generated street scenes at noon; scoring sunset, fog and night.", flush=True)
    comparison = run_demo(args.work_dir, iterations=args.iterations, seed=args.seed)
    print(f"\n{format_markdown(comparison)}")
    print(textwrap.fill(DEMO_NOTE, 100))
    print(f"Scenes, logs, checkpoints and reports are in {args.work_dir}")
    print(f"Report: {Path(args.work_dir, 'report.html').absolute()}")
