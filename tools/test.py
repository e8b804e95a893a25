"""The same as ``advstyle test``."""

import sys

from advstyle_cli import main

if __name__ == "__main__":
    sys.exit(main(["test", *sys.argv[1:]]))
