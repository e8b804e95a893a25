"""Progress bars with the time left, or periodic lines if standard error is no terminal."""

import math
import sys
from collections.abc import Iterable
from typing import Any

from mmengine.dist import is_main_process
from tqdm import tqdm

_LINE_INTERVAL_SECONDS = 60
_LINE_FORMAT = "{desc}: {n_fmt}/{total_fmt}, {elapsed} elapsed, {remaining} left{postfix}"


class _LineWriter:
    """Writes each state of a bar as a line of standard error."""

    def write(self, text: str) -> None:
        if text.strip():
            print(text.strip(), file=sys.stderr, flush=True)


def show_progress(
    items: Iterable[Any] | None,
    title: str,
    total: int | None = None,
    *,
    is_persistent: bool = False,
    **options: Any,
) -> tqdm:
    """Return a bar of the main rank, which iterates over ``items`` or is updated by the caller.

    Args:
        items: The items to count.
        title: The text before the bar.
        total: The number of items, by default their length.
        is_persistent: Whether the bar shows at once and remains. Otherwise only slow work has one.
        **options: For ``tqdm``.
    """
    if sys.stderr.isatty():
        options.update(mininterval=0.5, dynamic_ncols=True, delay=0 if is_persistent else 1)
    else:
        options.update(
            file=_LineWriter(),
            bar_format=_LINE_FORMAT,
            position=0,
            mininterval=_LINE_INTERVAL_SECONDS,
            maxinterval=math.inf,
            delay=0 if is_persistent else _LINE_INTERVAL_SECONDS,
        )
    options["disable"] = options.get("disable") or not is_main_process()
    return tqdm(items, title, total, leave=is_persistent, miniters=1, **options)
