"""Detect unfamiliar traffic signs, learn their style, and retrain."""

import argparse
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from . import prune, rollback, status
from .arguments import add_config_arguments, parse_config_options

type Action = Callable[[argparse.Namespace], int | None]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the actions and their arguments."""
    subparsers = parser.add_subparsers(title="actions", metavar="ACTION", required=True)

    def add_action(
        name: str, action: Action, *, has_loop: bool = False, has_device: bool = True
    ) -> argparse.ArgumentParser:
        description = action.__doc__ or ""
        subparser = subparsers.add_parser(
            name, help=description.partition("\n")[0], description=description
        )
        subparser.set_defaults(action=action)
        if has_loop:
            subparser.add_argument("loop", help="the --work-dir of `advstyle signs train`")
        if has_device:
            subparser.add_argument("--device", help="such as cpu (default: a GPU if there is one)")
        return subparser

    demo = add_action("demo", _run_demo, has_device=False)
    demo.add_argument("--work-dir", default="work_dirs/signs_demo", help="default: %(default)s")
    train, experiment = add_action("train", _train_loop), add_action("experiment", _run_experiment)
    for subparser in (train, experiment):
        add_config_arguments(subparser)
        subparser.add_argument("--work-dir", required=True, help="a new or empty directory")
    experiment.add_argument("--sequence", action="store_true", help="also the later degradations")
    experiment.add_argument("--table", action="store_true", help="also the paper's Table I")
    experiment.add_argument("--one-shot", action="store_true", help="also the one-shot split")

    watch = add_action("watch", _watch_source, has_loop=True)
    watch.add_argument("source", help="a directory, an image, or - for paths on standard input")
    watch.set_defaults(input_arguments=["source"])
    watch.add_argument("--follow", action="store_true", help="poll the directory for new files")
    watch.add_argument("--no-adapt", action="store_true", help="only classify, and store nothing")
    watch.add_argument(
        "--cfg-options",
        nargs="+",
        action="extend",
        default=[],
        metavar="KEY=VALUE",
        help="override settings for this command, as in trigger.styles=50",
    )
    for name, command in dict(status=status, rollback=rollback, prune=prune).items():
        command.add_arguments(add_action(name, command.run, has_device=False))
    add_class = add_action("add-class", _add_class, has_loop=True)
    add_class.add_argument("prototype", help="a prototype image, named after the class")
    add_action("benchmark", _run_benchmark, has_loop=True)


def run(args: argparse.Namespace) -> int | None:
    """Run the selected action."""
    return args.action(args)


def _print_report(report: dict[str, Any], work_dir: str) -> None:
    from mmseg_advstyle.signs.experiment.tables import format_report

    print(f"{format_report(report)}\n\nReport: {Path(work_dir, 'report.html').absolute()}")


def _run_demo(args: argparse.Namespace) -> None:
    """Run the loop on synthetic signs. It needs no dataset, download or GPU."""
    from mmseg_advstyle.signs.experiment.demo import run_demo

    _print_report(run_demo(args.work_dir), args.work_dir)
    print(f"Next: advstyle signs watch {args.work_dir}/loop {args.work_dir}/graffiti")


def _train_loop(args: argparse.Namespace) -> None:
    """Train on clean signs and calibrate the monitor, for use with `watch`."""
    from mmseg_advstyle.signs import SignLoop

    from .loop_output import format_round

    options = parse_config_options(args)
    with SignLoop.create(args.config, args.work_dir, device=args.device, options=options) as loop:
        print(format_round(loop.store.rounds[0]))


def _run_experiment(args: argparse.Namespace) -> None:
    """Evaluate the loop and its baselines on degraded test signs.

    In an existing --work-dir, it resumes after the last finished stage.
    """
    from mmseg_advstyle.signs.experiment.run import run_experiment

    flags = {name: getattr(args, name) for name in ("sequence", "table", "one_shot", "device")}
    report = run_experiment(args.config, args.work_dir, options=parse_config_options(args), **flags)
    _print_report(report, args.work_dir)


def _watch_source(args: argparse.Namespace) -> int:
    """Classify images, buffer the unfamiliar ones, and adapt when a round is due.

    It prints one line of JSON for each image.
    """
    from mmseg_advstyle.core.outputs import check_no_overlap
    from mmseg_advstyle.data.streams import list_path_batches, poll_directory, read_path_batches
    from mmseg_advstyle.errors import InputError
    from mmseg_advstyle.signs import SignLoop, load_monitor
    from mmseg_advstyle.signs.monitor import BATCH_SIZE

    from .loop_output import discard_stdout, print_warning
    from .sign_output import print_predictions

    directory_errors: set[str] = set()

    def report_directory_error(message: str) -> None:
        if message not in directory_errors:  # --follow lists the directory repeatedly
            directory_errors.add(message)
            print_warning(message)

    if args.no_adapt and args.cfg_options:
        raise InputError("--cfg-options has no effect with --no-adapt. Omit one of them.")
    if args.source == "-":
        stdin = open(sys.stdin.fileno(), "rb", closefd=False)  # noqa: SIM115
        batches = read_path_batches(stdin, BATCH_SIZE)
    else:
        if not args.no_adapt:  # the buffered images would be read as input
            check_no_overlap([Path(args.loop, "rounds")], [args.source])
        open_stream = poll_directory if args.follow else list_path_batches
        batches = open_stream(args.source, BATCH_SIZE, report_directory_error)
    try:
        if args.no_adapt:
            failure_count = print_predictions(load_monitor(args.loop, args.device), batches)
        else:
            options = parse_config_options(args)
            with SignLoop(args.loop, device=args.device, options=options) as loop:
                failure_count = print_predictions(loop, batches)
    except BrokenPipeError:  # the reader has exited, as `head` does
        return discard_stdout()
    return 1 if failure_count or directory_errors else 0


def _add_class(args: argparse.Namespace) -> None:
    """Add a class from its prototype image, without training."""
    from mmseg_advstyle.signs import SignLoop

    from .loop_output import format_round

    with SignLoop(args.loop, device=args.device) as loop:
        print(format_round(loop.add_class(args.prototype)))


def _run_benchmark(args: argparse.Namespace) -> None:
    """Time the monitor, and style transfer against Gatys's optimization. It downloads VGG-16."""
    from mmseg_advstyle.benchmark.sign_inference import benchmark_loop

    print("\n\n".join(map(str, benchmark_loop(args.loop, device=args.device))))
