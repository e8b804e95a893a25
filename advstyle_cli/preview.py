"""Draw training crops beside their adversarial styles, for several gammas."""

import argparse

from .arguments import (
    add_image_count_argument,
    add_model_arguments,
    load_model_from_args,
    parse_float_list,
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of ``advstyle preview``."""
    add_model_arguments(parser, "work_dirs/preview.png")
    parser.add_argument(
        "--gammas", type=parse_float_list, default="1,3,10,40", help="default: %(default)s"
    )
    add_image_count_argument(parser, default=4)


def run(args: argparse.Namespace) -> None:
    """Run ``advstyle preview``."""
    from mmseg_advstyle.apis import preview

    preview(load_model_from_args(args), args.out, gammas=args.gammas, image_count=args.images)
    print(f"Wrote {args.out}")
