"""Delete the old rounds of an adaptation loop, except round 0 and the one in use."""

import argparse

from .loop_output import add_loop_argument, format_current_model, read_store


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of ``advstyle prune``."""
    add_loop_argument(parser)
    parser.add_argument(
        "--keep",
        type=_parse_count,
        default=0,
        metavar="N",
        help="also keep the newest N other models, for a rollback (default: %(default)s)",
    )
    parser.add_argument("--dry-run", action="store_true", help="only list the rounds")


def run(args: argparse.Namespace) -> None:
    """Delete old rounds, except round 0 and the one in use."""
    store = read_store(args)
    if args.dry_run:
        verb, indices = "Would delete", store.list_prunable_rounds(args.keep)
    else:
        with store.acquire_lock():
            verb, indices = "Deleted", store.prune_rounds(args.keep)
    rounds = f"round{'s' * (len(indices) > 1)} {', '.join(map(str, indices))}"
    print(f"{verb} {rounds if indices else 'no round'}. {format_current_model(store)}")


def _parse_count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"must be an integer of at least 0, got {text}")
    return int(text)
