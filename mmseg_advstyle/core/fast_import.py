"""Avoiding work during the import of the dependencies. It needs only the standard library."""

import atexit
import gc
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec


@contextmanager
def pause_garbage_collection() -> Iterator[None]:
    """Disable the collector, which would scan the growing set of imported objects repeatedly."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()  # with `unfreeze`, moves all objects to the oldest generation without a scan
        gc.unfreeze()
        if was_enabled:
            gc.enable()


def freeze_imported_objects() -> None:
    """Exempt all existing objects from the full collection that MMEngine runs for each data set."""
    gc.freeze()
    atexit.register(gc.unfreeze)  # Triton's bindings would report frozen objects as leaks


def import_optimizers() -> None:
    """Import MMEngine's optimizers without transformers, which they need only for Adafactor."""
    if {"transformers", "mmengine.optim"} & sys.modules.keys() or not find_spec("transformers"):
        return
    sys.modules["transformers"] = None  # type: ignore[assignment]  # importing it then fails
    try:
        import_module("mmengine.optim")
    finally:
        del sys.modules["transformers"]
    import_module("mmengine.registry").OPTIMIZERS.register_module(
        "Adafactor", module=_build_adafactor
    )


def _build_adafactor(params: Iterable[object], **kwargs: object) -> object:
    return import_module("transformers").Adafactor(params, **kwargs)
