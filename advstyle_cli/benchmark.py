"""Time training, loading and evaluation beside the paper's pseudo-code and stock MMSegmentation.

It runs on a GPU if there is one. On a CPU the full suite takes hours, so select parts with flags.
"""

import argparse

from .arguments import parse_name_list, parse_positive_int


def _parse_sizes(text: str) -> list[int]:
    return [parse_positive_int(name) for name in parse_name_list(text)]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of ``advstyle benchmark``."""
    parser.add_argument("--work-dir", default="work_dirs/benchmark", help="default: %(default)s")
    parser.add_argument(
        "--parts",
        type=parse_name_list,
        help="of step,economy,small,load,evaluate,evaluate-large,infer,methods,digits",
    )
    parser.add_argument("--backbones", type=parse_name_list, help="of r50,r101,mobilenetv2")
    parser.add_argument("--norms", type=parse_name_list, help="of plain,ibn,isw")
    parser.add_argument("--crops", type=_parse_sizes, help="default: 192,768")
    parser.add_argument("--batch", type=_parse_sizes, help="default: 4 on a GPU, 2 on a CPU")
    parser.add_argument("--steps", type=parse_positive_int, help="timed steps; default: 48 or 3")
    parser.add_argument(
        "--compiled",
        action="store_true",
        help="also time model.compiled: enabled on a CPU, disabled on a GPU",
    )
    parser.add_argument("--gtav", metavar="DIR", help="time loading on real GTAV files")


def run(args: argparse.Namespace) -> None:
    """Run ``advstyle benchmark``."""
    from mmseg_advstyle.benchmark import benchmark
    from mmseg_advstyle.benchmark.table import format_table

    keys = ("parts", "backbones", "norms", "crops", "batch", "steps", "compiled", "gtav")
    options = {key: getattr(args, key) for key in keys if getattr(args, key)}
    print(format_table(benchmark(args.work_dir, **options)))
    print(f"The table is in {args.work_dir}/benchmark.md")
