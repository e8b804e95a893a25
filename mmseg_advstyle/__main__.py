"""The ``advstyle`` command line, as ``python -m mmseg_advstyle``."""

from advstyle_cli import main

if __name__ == "__main__":
    raise SystemExit(main())
