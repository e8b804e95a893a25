"""Read all sources and targets of a config, and list each problem with its remedy.

It also shows bit depths, bands and class frequencies, and draws a grid of labeled images.
"""

import argparse

from .arguments import add_config_arguments, add_targets_argument, parse_config_options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of ``advstyle check``."""
    add_config_arguments(parser)
    add_targets_argument(parser)
    parser.add_argument("--work-dir", default="work_dirs/check", help="default: %(default)s")


def run(args: argparse.Namespace) -> int:
    """Run ``advstyle check``, and return the exit status."""
    from mmseg_advstyle.apis import check_data
    from mmseg_advstyle.reports.schema import format_class_table

    options = parse_config_options(args)
    result = check_data(args.config, args.work_dir, targets=args.targets, options=options)
    if columns := result.frequencies:
        print(f"\n{format_class_table(f'% of {result.unit}', columns)}\n")
    for title, summary in result.formats.items():
        print(f"{title}: {summary}")
    for kind, lines in (("note", result.notes), ("problem", result.problems)):
        for line in lines:
            print(f"{kind}: {line}")
    if result.overlay_file:
        print(f"Example images: {result.overlay_file}")
    print(f"Problems found: {len(result.problems)}")
    return 1 if result.problems else 0
