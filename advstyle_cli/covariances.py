"""Draw an ISW model's feature covariances and its masks."""

import argparse

from .arguments import (
    add_image_count_argument,
    add_model_arguments,
    load_model_from_args,
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of ``advstyle covariances``."""
    add_model_arguments(parser, "work_dirs/covariances.png")
    add_image_count_argument(parser, default=16)


def run(args: argparse.Namespace) -> None:
    """Run ``advstyle covariances``."""
    from mmseg_advstyle.apis import plot_covariances

    plot_covariances(load_model_from_args(args), args.out, image_count=args.images)
    print(f"Wrote {args.out}")
