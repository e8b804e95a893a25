"""Restore an earlier model of an adaptation loop. Nothing is deleted."""

import argparse

from .loop_output import add_loop_argument, format_current_model, read_store


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of ``advstyle rollback``."""
    add_loop_argument(parser)
    parser.add_argument("--to", type=int, metavar="ROUND", help="default: the previous model")


def run(args: argparse.Namespace) -> None:
    """Restore an earlier model and its thresholds. Nothing is deleted."""
    with read_store(args).acquire_lock() as store:
        store.roll_back(args.to)
        print(format_current_model(store))
