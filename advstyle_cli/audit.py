"""Measure any MMSegmentation model's sensitivity to style and corruptions, on its source images."""

import argparse

from .arguments import (
    add_image_count_argument,
    add_model_arguments,
    load_model_from_args,
    parse_float_list,
    parse_name_list,
    parse_positive_int,
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of ``advstyle audit``."""
    add_model_arguments(parser, "work_dirs/audit")
    parser.add_argument(
        "--strengths",
        type=parse_float_list,
        default="0.1,0.2,0.4,0.8",
        help="RMS changes of style, in normalized units (default: %(default)s)",
    )
    parser.add_argument(
        "--corruptions",
        type=parse_name_list,
        default="gaussian_noise,defocus_blur,jpeg",
        help="also shot_noise and impulse_noise (default: %(default)s)",
    )
    parser.add_argument(
        "--severities",
        type=parse_float_list,
        default="1,3,5",
        help="of the corruptions, from 1 to 5; 0 skips them (default: %(default)s)",
    )
    add_image_count_argument(parser, default=32)
    parser.add_argument(
        "--steps", type=parse_positive_int, default=2, help="gradient ascent steps per strength"
    )


def run(args: argparse.Namespace) -> None:
    """Run ``advstyle audit``."""
    from mmseg_advstyle.apis import audit
    from mmseg_advstyle.reports.schema import format_class_table

    model = load_model_from_args(args)
    result = audit(
        model,
        args.out,
        strengths=args.strengths,
        corruptions=args.corruptions,
        severities=args.severities,
        image_count=args.images,
        step_count=args.steps,
    )
    row_names = [f"strength {strength:g}" for strength in result["strengths"]]
    columns = {kind: dict(zip(row_names, curve)) for kind, curve in result["mIoU"].items()}
    print(format_class_table("mIoU", columns))
    if result["corruptions"]:
        row_names = [f"severity {severity}" for severity in result["severities"]]
        columns = {name: dict(zip(row_names, y)) for name, y in result["corruptions"].items()}
        print(f"\n{format_class_table('mIoU', columns)}")
    summaries = [f"{name} ({ratio:.0%})" for name, ratio in result["share_kept"].items()]
    print(
        f"\nMost sensitive classes, with their retained IoU: {', '.join(summaries[:5]) or 'none'}"
    )
    print(f"audit.json and audit.png are in {args.out}")
