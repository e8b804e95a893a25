"""Train a model, and evaluate it on every target."""

import argparse

from .arguments import add_run_arguments, add_training_arguments, parse_run_arguments, parse_seed


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of ``advstyle train``."""
    add_run_arguments(parser)
    add_training_arguments(parser)
    parser.add_argument("--resume", action="store_true", help="resume from the newest checkpoint")
    parser.add_argument("--no-validate", action="store_true", help="train without any target")
    parser.add_argument("--seed", type=parse_seed, help="override the config's seed")
    parser.add_argument(
        "--replace-head",
        action="store_true",
        help="reinitialize the head layers that do not match the config's load_from",
    )


def run(args: argparse.Namespace) -> None:
    """Run ``advstyle train``."""
    from mmseg_advstyle.apis import train, train_each_source
    from mmseg_advstyle.reports.schema import format_score_table

    arguments = dict(
        select=args.select,
        validate=not args.no_validate,
        resume=args.resume,
        seed=args.seed,
        amp=args.amp,
        logger=args.logger,
        replace_head=args.replace_head,
        **parse_run_arguments(args),
    )
    if not args.each_source:
        train(args.config, source=args.source, **arguments)
    elif report := train_each_source(args.config, **arguments):
        print(f"\n{format_score_table(report)}")
