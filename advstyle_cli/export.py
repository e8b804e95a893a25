"""Write model.onnx, checked against PyTorch, and weights.pth without the training state."""

import argparse
import re
from pathlib import Path
from typing import TYPE_CHECKING

from .arguments import load_model_from_args, parse_fraction
from .model_arguments import add_short_model_arguments

if TYPE_CHECKING:
    from mmseg_advstyle.engine.task import ExportResult

_ONNX_ARGUMENTS = ("precision", "size", "samples", "min_agreement")


def _parse_size(text: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"([1-9]\d*)[xX]([1-9]\d*)", text)):
        raise argparse.ArgumentTypeError(f"must be WIDTHxHEIGHT, such as 640x360, got {text!r}")
    return int(match[1]), int(match[2])


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of ``advstyle export``."""
    add_short_model_arguments(parser, "work_dirs/export", "a .pth or .safetensors file")
    parser.add_argument("--no-onnx", action="store_true", help="write only the weights")
    parser.add_argument(
        "--precision", type=str.lower, choices=["fp32", "fp16", "int8"], help="default: fp32"
    )
    parser.add_argument(
        "--size", type=_parse_size, metavar="WIDTHxHEIGHT", help="a fixed input size, for one image"
    )
    parser.add_argument(
        "--samples",
        nargs="+",
        metavar="PATH",
        help="images, videos or directories to calibrate and compare on (default: the datasets)",
    )
    parser.add_argument(
        "--min-agreement",
        type=parse_fraction,
        metavar="IOU",
        help="the lowest mean IoU of fp16 or int8 masks with PyTorch's (default: 0.75)",
    )
    parser.set_defaults(input_arguments=["samples"], check_flags=_check_flags)


def _check_flags(args: argparse.Namespace) -> None:
    for key in _ONNX_ARGUMENTS:
        if args.no_onnx and getattr(args, key) is not None:
            flag = f"--{key.replace('_', '-')}"
            raise ValueError(f"{flag} applies to model.onnx, which --no-onnx omits. Remove one.")


def run(args: argparse.Namespace) -> None:
    """Run ``advstyle export``."""
    from mmseg_advstyle.apis.exporting import ONNX_FILENAME, WEIGHTS_FILENAME, export_model

    options = {key: vars(args)[key] for key in _ONNX_ARGUMENTS if vars(args)[key] is not None}
    result = export_model(load_model_from_args(args), args.out, onnx=not args.no_onnx, **options)
    print(f"Wrote {Path(args.out, WEIGHTS_FILENAME)}")
    if result:
        print(f"Wrote {Path(args.out, ONNX_FILENAME)} in {args.precision or 'fp32'}")
        print(_format_result(result))


def _format_result(result: "ExportResult") -> str:
    agreement = "not measured: no real images were found; give them with --samples"
    if result.image_count:
        agreement = (
            f"{result.pixel_agreement:.2%} of the pixels and a mean IoU of "
            f"{result.class_agreement:.3f} with PyTorch, on {result.image_count} real image(s)"
        )
    width, height = result.latency_size
    return (
        f"  Size       {result.byte_count / 1e6:.1f} MB\n"
        f"  Latency    {1000 * result.latency:.1f} ms at {width}x{height}, under onnxruntime on "
        f"{result.thread_count} CPU thread(s)\n"
        f"  Agreement  {agreement}\n"
        f"  Logits     within {result.logit_difference:.1e} of PyTorch's in fp32"
    )
