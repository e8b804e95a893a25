"""Segment images and videos into index masks and overlays, or classify images into a table.

A file that fails is reported, the others are processed, and the exit status is 1.
"""

import argparse
import sys

from .arguments import load_model_from_args, parse_name_list, parse_positive_int
from .model_arguments import add_short_model_arguments

_OUTPUTS = ("masks", "overlays", "confidence")


def _parse_outputs(text: str) -> list[str]:
    names = parse_name_list(text)
    if not names or not set(names) <= set(_OUTPUTS):
        raise argparse.ArgumentTypeError(f"takes any of {', '.join(_OUTPUTS)}, not {text!r}")
    return names


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of ``advstyle infer``."""
    add_short_model_arguments(
        parser,
        "work_dirs/infer",
        "a .pth, .safetensors or exported .onnx file",
        input="an image, a video or a directory",
    )
    parser.add_argument(
        "--outputs",
        type=_parse_outputs,
        metavar="A,B",
        help="of masks,overlays,confidence (default: masks,overlays)",
    )
    parser.add_argument(
        "--frame-stride",
        type=parse_positive_int,
        default=1,
        metavar="N",
        help="segment every N-th frame of a video (default: %(default)s)",
    )


def run(args: argparse.Namespace) -> int:
    """Run ``advstyle infer``, and return the exit status."""
    from mmseg_advstyle.apis import run_inference

    result = run_inference(
        load_model_from_args(args),
        args.input,
        args.out,
        outputs=args.outputs,
        frame_stride=args.frame_stride,
    )
    for failure in result.failures:
        print(f"advstyle: error: {failure}", file=sys.stderr)
    completed_count, file_count = (
        len(result.completed),
        len(result.completed) + len(result.failures),
    )
    print(
        f"Wrote the predictions for {completed_count} of {file_count} files to {result.output_path}"
    )
    return 1 if result.failures else 0
