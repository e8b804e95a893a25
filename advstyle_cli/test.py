"""Evaluate a checkpoint on every target, and write report.json."""

import argparse

from .arguments import add_run_arguments, parse_run_arguments


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of ``advstyle test``."""
    add_run_arguments(parser)
    parser.add_argument("checkpoint", help="a .pth or .safetensors file")
    parser.add_argument("--tta", action="store_true", help="use test-time augmentation")
    parser.add_argument("--out", metavar="DIR", help="save the predicted masks or classes here")
    parser.add_argument(
        "--submission",
        choices=("test", "val"),
        help="write this split's predictions to --out as Cityscapes', ACDC's or Dark Zurich's "
        "server takes them, instead of scoring",
    )
    parser.add_argument("--show", action="store_true", help="show each prediction in a window")
    parser.add_argument("--show-dir", metavar="DIR", help="save visualized predictions here")
    parser.add_argument("--wait-time", type=float, default=2, help="seconds for each --show")


def run(args: argparse.Namespace) -> None:
    """Run ``advstyle test``."""
    from mmseg_advstyle.apis import test

    test(
        args.config,
        args.checkpoint,
        tta=args.tta,
        out=args.out,
        submission=args.submission,
        show=args.show,
        show_dir=args.show_dir,
        wait_time=args.wait_time,
        **parse_run_arguments(args),
    )
