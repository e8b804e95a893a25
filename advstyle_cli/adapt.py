"""Adapt a trained segmentor to unlabeled frames of the place where it will run.

A result whose source mIoU falls too far, or whose predicted classes collapse, is rejected with
exit status 1. The original checkpoint is never changed.
"""

import argparse
import sys

from .arguments import add_run_arguments, parse_run_arguments, parse_seed


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of ``advstyle adapt``."""
    add_run_arguments(parser)
    parser.add_argument("checkpoint", help="a .pth or .safetensors file")
    parser.add_argument("frames", nargs="+", help="images, videos or directories, without labels")
    parser.add_argument(
        "--teacher",
        nargs=2,
        metavar=("CONFIG", "CHECKPOINT"),
        help="a stronger model with the same classes, which labels the frames",
    )
    parser.add_argument(
        "--recipe", help="a name in configs/adapt/recipes (default: the best for the model)"
    )
    parser.add_argument("--source-free", action="store_true", help="adapt without the source data")
    parser.add_argument("--resume", action="store_true", help="resume from the newest checkpoint")
    parser.add_argument("--no-validate", action="store_true", help="adapt without any target")
    parser.add_argument("--seed", type=parse_seed, help="override the config's seed")


def run(args: argparse.Namespace) -> int:
    """Run ``advstyle adapt``."""
    from mmengine.dist import is_main_process

    from mmseg_advstyle.apis.adaptation import adapt

    result = adapt(
        args.config,
        args.checkpoint,
        args.frames,
        teacher=args.teacher and tuple(args.teacher),
        recipe=args.recipe,
        source_free=args.source_free,
        validate=not args.no_validate,
        resume=args.resume,
        seed=args.seed,
        **parse_run_arguments(args),
    )
    if is_main_process() and result.accepted:
        if args.no_validate:  # otherwise the evaluation has printed it
            print(*result.description, sep="\n")
        print(f"Accepted. The adapted model is {result.config} {result.checkpoint}")
    elif is_main_process():
        verdict = (
            f"Rejected. Keep {result.checkpoint}\nTry more varied frames, a stronger --teacher, "
            "or smaller updates with --cfg-options adaptation.lr_scale=0.2"
        )
        print(*result.violations, verdict, sep="\n", file=sys.stderr)
    return 0 if result.accepted else 1
