"""The same as ``advstyle train``."""

import sys

from advstyle_cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
