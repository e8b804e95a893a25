"""Plot the styles of the source, its adversarial styles and each target, in two dimensions."""

import argparse

from .arguments import (
    add_image_count_argument,
    add_model_arguments,
    add_targets_argument,
    load_model_from_args,
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of ``advstyle styles``."""
    add_model_arguments(parser, "work_dirs/styles.png")
    add_targets_argument(parser)
    add_image_count_argument(parser, default=100)


def run(args: argparse.Namespace) -> None:
    """Run ``advstyle styles``."""
    from mmseg_advstyle.apis import plot_styles

    plot_styles(load_model_from_args(args), args.out, image_count=args.images, targets=args.targets)
    print(f"Wrote {args.out}")
