"""What the commands of the sign loop and of the segmentor's loop share."""

import argparse
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mmseg_advstyle.adaptation import RoundRecord, RoundStore


def add_loop_argument(parser: argparse.ArgumentParser) -> None:
    """Add ``loop``."""
    help_text = "the --out of `advstyle monitor --adapt`, or the --work-dir of `signs train`"
    parser.add_argument("loop", help=help_text)


def read_store(args: argparse.Namespace) -> "RoundStore":
    """Read the store at ``args.loop``, or in its subdirectory ``loop``. It loads no model."""
    from mmseg_advstyle.adaptation import RoundStore

    directory = Path(args.loop).expanduser()
    nested = RoundStore(directory / "loop")
    is_nested = nested.state_path.is_file() and not RoundStore(directory).state_path.exists()
    return RoundStore.read_directory(nested.directory if is_nested else directory)


def format_round(record: "RoundRecord") -> str:
    """Return one line on a round's outcome."""
    scores, event, sentences = record.validation, record.event, []
    for unit in record.details.keys() & {"styles", "frames"}:
        event += f" to {record.details[unit]} {unit}"
    if "f1" in scores:
        sentences = [
            f"Clean validation: F1 {scores['f1']:.3f}, accuracy {scores['accuracy']:.3f}.",
            *(f"Class {name} is overpredicted." for name in scores["catch_all"]),
        ]
    if "source_mIoU" in scores:
        sentences = [f"Source mIoU {scores['source_mIoU']:.1f}."]
    outcome = ("accepted" if record.accepted else "rejected") + (", pruned" * record.pruned)
    return " ".join([f"Round {record.index}: {event}, {outcome}.", *sentences, *record.notes])


def format_current_model(store: "RoundStore") -> str:
    """Return a sentence on the round in use, with a segmentor's checkpoint."""
    filename = store.rounds[store.current_index].details.get("checkpoint")
    suffix = f", as {store.get_round_directory() / filename}" if filename else ""
    return f"Round {store.current_index} is in use{suffix}."


def print_warning(message: str) -> None:
    """Print ``message`` to standard error."""
    print(f"advstyle: warning: {message}", file=sys.stderr)


def discard_stdout() -> int:
    """Prevent a failing flush at exit after a ``BrokenPipeError``, and return the exit status."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return 141
