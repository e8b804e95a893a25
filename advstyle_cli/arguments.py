"""The arguments that several commands share."""

import argparse
import contextlib
import math
import os
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mmseg_advstyle.engine.wrapper import DGWrapper


def parse_name_list(text: str) -> list[str]:
    """Parse comma-separated names, such as ``a,b``."""
    return [name.strip() for name in text.split(",") if name.strip()]


def parse_float_list(text: str) -> list[float]:
    """Parse comma-separated, finite, nonnegative numbers, such as ``1,2.5``."""
    values = [float(name) for name in parse_name_list(text)]
    if not values or not all(0 <= value < math.inf for value in values):
        raise argparse.ArgumentTypeError(f"must be nonnegative numbers such as 1,2.5, got {text!r}")
    return values


def parse_positive_int(text: str) -> int:
    """Parse an integer of at least 1."""
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be at least 1, got {text}")
    return int(text)


def parse_fraction(text: str, maximum: float = 1) -> float:
    """Parse a number from 0 to ``maximum``."""
    with contextlib.suppress(ValueError):
        if 0 <= float(text) <= maximum:
            return float(text)
    raise argparse.ArgumentTypeError(f"must be a number in [0, {maximum}], got {text}")


def parse_seed(text: str) -> int:
    """Parse an integer that NumPy accepts as a seed."""
    if not text.isdecimal() or int(text) >= 2**32:
        raise argparse.ArgumentTypeError(f"a seed must be in [0, {2**32 - 1}], got {text}")
    return int(text)


def add_config_arguments(parser: argparse.ArgumentParser) -> None:
    """Add ``config`` and ``--cfg-options``."""
    parser.add_argument("config", help="a config file, or a shipped one such as small/advstyle.py")
    add_config_options_argument(parser)


def add_config_options_argument(parser: argparse.ArgumentParser) -> None:
    """Add ``--cfg-options``."""
    parser.add_argument(
        "--cfg-options",
        nargs="+",
        action="extend",
        default=[],
        metavar="KEY=VALUE",
        help='override settings, as in model.augmenter.gamma=10 or key="[a,b]"',
    )


def add_model_arguments(parser: argparse.ArgumentParser, default_output: str) -> None:
    """Add the arguments of a command that loads a trained model and writes to ``--out``."""
    add_config_arguments(parser)
    parser.add_argument("checkpoint", help="a .pth or .safetensors file")
    parser.add_argument("--out", default=default_output, help="default: %(default)s")
    parser.add_argument("--device", help="such as cpu or cuda:1 (default: a GPU if there is one)")


def add_image_count_argument(parser: argparse.ArgumentParser, default: int) -> None:
    """Add ``--images``."""
    help_text = "the number of images per domain (default: %(default)s)"
    parser.add_argument("--images", type=parse_positive_int, default=default, help=help_text)


def add_targets_argument(parser: argparse.ArgumentParser) -> None:
    """Add ``--targets``."""
    parser.add_argument("--targets", type=parse_name_list, metavar="A,B", help="use only these")


def add_run_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of both ``train`` and ``test``."""
    add_config_arguments(parser)
    add_targets_argument(parser)
    parser.add_argument("--work-dir", help="for logs and results (default: work_dirs/<config>)")
    parser.add_argument("--launcher", choices=["none", "pytorch", "slurm", "mpi"], default="none")
    parser.add_argument("--local_rank", "--local-rank", type=int, default=0, help=argparse.SUPPRESS)


def add_training_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of both ``train`` and ``sweep``."""
    sources = parser.add_mutually_exclusive_group()
    sources.add_argument("--source", help="train on this one of the config's domains")
    sources.add_argument(
        "--each-source",
        action="store_true",
        help="train on each domain in turn, and print one column per source",
    )
    parser.add_argument(
        "--select",
        choices=["last", "source"],
        default="last",
        help="test the last checkpoint, or a classifier's best on the source's validation split",
    )
    parser.add_argument("--amp", action="store_true", help="on a GPU, use fp16 with loss scaling")
    parser.add_argument(
        "--logger",
        choices=["tensorboard", "wandb", "mlflow"],
        help="also send the losses and scores to this tracker",
    )


def add_table_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of both ``compare`` and ``sweep``."""
    parser.add_argument("--names", nargs="+", metavar="NAME", help="a name for each row, in order")
    parser.add_argument("--baseline", metavar="ROW", help="add a column of gains over this row")
    parser.add_argument("--per-class", action="store_true", help="also tabulate each class")
    parser.add_argument(
        "--oracle",
        action="store_true",
        help="add a column with the mean of each target's best validation",
    )
    parser.add_argument(
        "--format",
        choices=["md", "csv", "tex"],
        default="md",
        help="the format of the printed table",
    )


def parse_config_options(args: argparse.Namespace) -> dict[str, Any]:
    """Parse ``--cfg-options`` as MMEngine does."""
    return parse_assignments(args.cfg_options)


def parse_assignments(assignments: list[str]) -> dict[str, Any]:
    """Parse each ``KEY=VALUE`` as MMEngine does."""
    from mmengine.config import DictAction

    parsed = argparse.Namespace(options={})
    DictAction([], "options")(argparse.ArgumentParser(), parsed, assignments)
    return parsed.options


def load_model_from_args(args: argparse.Namespace) -> "DGWrapper":
    """Load the model that the arguments of :func:`add_model_arguments` name."""
    from mmseg_advstyle.apis import load_model

    options = parse_config_options(args)
    return load_model(args.config, args.checkpoint, device=args.device, options=options)


def parse_run_arguments(args: argparse.Namespace) -> dict[str, Any]:
    """Return the arguments of :func:`add_run_arguments` as keywords, and export ``LOCAL_RANK``."""
    os.environ.setdefault("LOCAL_RANK", str(args.local_rank))
    options = parse_config_options(args)
    return dict(
        work_dir=args.work_dir, targets=args.targets, launcher=args.launcher, options=options
    )
