"""Convert a plain, IBN or ISW checkpoint of RobustNet, matching every key.

The plain and the ISW MobileNetV2 have the same keys, so only your config distinguishes them.
"""

import argparse

from .arguments import add_config_arguments, parse_config_options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of ``advstyle import-robustnet``."""
    add_config_arguments(parser)
    parser.add_argument("checkpoint", help="RobustNet's .pth file")
    parser.add_argument("out", help="the .pth file to write")


def run(args: argparse.Namespace) -> None:
    """Run ``advstyle import-robustnet``."""
    from mmseg_advstyle.apis import import_robustnet, load_config

    cfg = load_config(args.config, parse_config_options(args))
    keys = import_robustnet(cfg, args.checkpoint, args.out)
    print(f"Wrote {args.out}, with all {len(keys)} tensors and every weight of the model")
