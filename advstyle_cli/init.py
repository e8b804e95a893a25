"""Write a config for images with masks or annotations, or with one subdirectory per class."""

import argparse
import math
import os
import shlex
from functools import partial
from pathlib import Path

from .arguments import parse_fraction, parse_name_list

_SEGMENTATION_FLAGS = dict(
    label_map="--label-map",
    label_tag="--label-tag",
    background="--background",
    category_map="--category-map",
    val_ratio="--val-ratio",
    extra_sources="--add-source",
    weights="--weights",
    backbone="--backbone",
    recipe="--recipe",
    checkpoint="--checkpoint",
)


def _parse_numbers(text: str) -> list[float]:
    try:
        values = [float(item) for item in parse_name_list(text)]
    except ValueError:
        raise argparse.ArgumentTypeError(f"must be comma-separated numbers, got {text!r}") from None
    return [int(value) if value.is_integer() else value for value in values]


def _parse_value_range(text: str) -> tuple[float, float]:
    match _parse_numbers(text):
        case [low, high] if low < high:
            return low, high
    raise argparse.ArgumentTypeError(f"must be LOW,HIGH with LOW < HIGH, got {text!r}")


def _parse_category_map(text: str) -> dict[str, str]:
    pairs = [item.rpartition("=") for item in parse_name_list(text)]
    if not all(all(pair) for pair in pairs):
        raise argparse.ArgumentTypeError(f"must have the form truck=car,dog=ignore, got {text!r}")
    return {category.strip(): name.strip() for category, _, name in pairs}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of ``advstyle init``."""
    parser.add_argument("data_root", metavar="source", help="the data to train on")
    parser.add_argument("target_roots", nargs="*", metavar="target", help="directories to evaluate")
    parser.add_argument(
        "--classify",
        action="store_const",
        dest="task",
        const="classification",
        default="segmentation",
        help="the directories have one subdirectory per class",
    )
    parser.add_argument(
        "--classes",
        type=parse_name_list,
        metavar="A,B",
        help="default: inferred from the labels",
    )
    parser.add_argument("--label-map", metavar="FILE", help="lines of 'id,class' or 'r,g,b,class'")
    parser.add_argument("--label-tag", help="the suffix of label file names, such as _mask")
    parser.add_argument(
        "--background", metavar="CLASS", help="the class outside all shapes, or `ignore`"
    )
    parser.add_argument(
        "--category-map",
        type=_parse_category_map,
        metavar="A=B,C=D",
        help="the class, or `ignore`, of categories of shapes; * stands for all others",
    )
    parser.add_argument(
        "--val-ratio",
        type=partial(parse_fraction, maximum=0.5),
        metavar="RATIO",
        help="the fraction of each source to hold out (default: 0.2, or 0 with a target)",
    )
    parser.add_argument(
        "--add-source",
        action="append",
        dest="extra_sources",
        metavar="DIR",
        help="also train on this; may be repeated",
    )
    parser.add_argument(
        "--weights",
        type=_parse_numbers,
        metavar="A,B",
        help="how often each source is sampled, relative to the others (default: equally)",
    )
    network = parser.add_mutually_exclusive_group()
    network.add_argument(
        "--backbone",
        choices=(
            *("mobilenetv4_edge", "r18_light", "mobilenetv2", "r50", "r101"),
            *("dinov2_vits", "dinov2_vitb", "dinov2_vitl"),
        ),
        help="default: r50",
    )
    network.add_argument("--checkpoint", metavar="FILE", help="fine-tune this trained network")
    parser.add_argument(
        "--recipe", choices=("best", "advstyle"), help="default: the best one for the backbone"
    )
    parser.add_argument(
        "--value-range",
        type=_parse_value_range,
        metavar="LOW,HIGH",
        help="black and white in images that are not 8-bit, such as 0,4095",
    )
    parser.add_argument(
        "--alpha",
        choices=("white", "black", "ignore"),
        help="the background of transparent images, or `ignore` to drop a fourth band",
    )
    parser.add_argument("--out", default="my_config.py", help="default: %(default)s")
    parser.set_defaults(input_arguments=["extra_sources"], check_flags=_check_flags)


def _check_flags(args: argparse.Namespace) -> None:
    flags = [flag for key, flag in _SEGMENTATION_FLAGS.items() if getattr(args, key) is not None]
    if args.task != "segmentation" and flags:
        raise ValueError(f"{flags[0]} is for segmentation, so it excludes --classify.")
    if os.path.lexists(args.out) or Path(args.out).suffix != ".py":
        raise ValueError(f"{args.out} must be a new file that ends in .py. Give another --out.")
    source_count, weights = 1 + len(args.extra_sources or ()), args.weights
    if weights and (
        len(weights) != source_count or not all(0 < weight < math.inf for weight in weights)
    ):
        raise ValueError(
            f"--weights takes one positive number for each of the {source_count} source(s), "
            f"got {weights}."
        )


def run(args: argparse.Namespace) -> None:
    """Run ``advstyle init``."""
    from mmseg_advstyle.apis import generate_config

    keys = ("classes", "value_range", "alpha", *_SEGMENTATION_FLAGS)
    options = {key: value for key in keys if (value := getattr(args, key)) is not None}
    path = generate_config(
        args.data_root, args.out, task=args.task, targets=args.target_roots, **options
    )
    print(f"Wrote {path}. Next: advstyle train {shlex.quote(str(path))}")
