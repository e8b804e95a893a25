"""Flag the frames on which a segmentor is likely to fail, without labels.

It prints one line of JSON for each frame, and writes a page and a list of frames to label. A file
that fails is reported, the others are processed, and the exit status is 1.
"""

import argparse
import json
import sys
from contextlib import redirect_stdout
from pathlib import Path

from .arguments import add_model_arguments, load_model_from_args, parse_positive_int
from .loop_output import discard_stdout, format_round, print_warning


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of ``advstyle monitor``."""
    add_model_arguments(parser, "work_dirs/monitor")
    parser.add_argument("frames", nargs="+", help="images, videos or directories, without labels")
    parser.add_argument(
        "--false-alarm-rate",
        type=float,
        default=0.05,
        metavar="RATE",
        help="the fraction of source images that may be flagged (default: %(default)s)",
    )
    parser.add_argument(
        "--label-count",
        type=parse_positive_int,
        default=20,
        metavar="N",
        help="the number of frames to suggest for labeling (default: %(default)s)",
    )
    parser.add_argument("--extract", action="store_true", help="copy those frames to to_label/")
    parser.add_argument(
        "--calibration", metavar="FILE", help="an earlier calibration.json, instead of source data"
    )
    parser.add_argument("--follow", action="store_true", help="poll directories for new files")
    parser.add_argument("--adapt", action="store_true", help="adapt when many frames are flagged")
    parser.add_argument(
        "--teacher", nargs=2, metavar=("CONFIG", "CHECKPOINT"), help="as in `advstyle adapt`"
    )
    parser.add_argument("--recipe", help="as in `advstyle adapt`")
    parser.set_defaults(input_arguments=["calibration"])


def run(args: argparse.Namespace) -> int:
    """Run ``advstyle monitor``, and return the exit status."""
    from mmseg_advstyle.apis.monitoring import monitor

    stdout = sys.stdout
    try:
        with redirect_stdout(sys.stderr):  # MMEngine's loggers bind standard output
            result = monitor(
                load_model_from_args(args),
                args.frames,
                args.out,
                false_alarm_rate=args.false_alarm_rate,
                label_count=args.label_count,
                extract=args.extract,
                calibration=args.calibration,
                follow=args.follow,
                adapt=args.adapt,
                teacher=args.teacher and tuple(args.teacher),
                recipe=args.recipe,
                on_frame=lambda line: print(json.dumps(line), file=stdout, flush=True),
                on_failure=print_warning,
                on_round=lambda record: print(format_round(record)),
            )
    except BrokenPipeError:  # the reader has exited, as `head` does
        return discard_stdout()
    page = Path(args.out, "report.html").absolute()
    message = f"Flagged {result.flagged_count} of {result.frame_count} frames. Report: {page}"
    print(message, file=sys.stderr)
    return 1 if result.failure_count else 0
