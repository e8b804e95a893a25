"""The process of one run of a sweep. Its standard input is the pickled arguments of ``train``."""

import pickle
import sys

from ..core.fast_import import freeze_imported_objects
from ..core.processes import terminate_with_parent
from ..errors import DependencyError, InputError
from .training import train

if __name__ == "__main__":
    freeze_imported_objects()
    arguments = pickle.load(sys.stdin.buffer)
    terminate_with_parent()
    try:
        train(**arguments)
    except (InputError, DependencyError) as error:
        sys.exit(f"error: {error}")
