"""List the rounds of an adaptation loop, and show which one is in use."""

import argparse

from .loop_output import add_loop_argument, format_current_model, format_round, read_store


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of ``advstyle status``."""
    add_loop_argument(parser)


def run(args: argparse.Namespace) -> None:
    """List the rounds, and show which one is in use."""
    from mmseg_advstyle.adaptation import SampleBuffer

    store = read_store(args)
    print("\n".join(map(format_round, store.rounds)))
    image_count = len(SampleBuffer(store.get_buffer_directory()))
    print(f"{format_current_model(store)} The buffer contains {image_count} images.")
