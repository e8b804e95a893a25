"""Summarizing the bit depths and bands of a data set's files, for ``init`` and ``check``."""

from collections import Counter
from collections.abc import Sequence

from ..errors import InputError
from .domains import map_with_progress, select_evenly_spaced_indices
from .image_files import read_header
from .images import describe_image_format


def summarize_formats(paths: Sequence[str], sample_size: int) -> str:
    """Describe an even sample of ``paths``, as in ``7 x 8-bit RGB; 1 x 8-bit gray``."""

    def describe_file(index: int) -> str:
        try:
            if read_header(paths[index]).is_indexed:
                return "palette or 1-bit"
            return describe_image_format(paths[index])
        except InputError:
            return "unreadable"

    indices = select_evenly_spaced_indices(paths, sample_size)
    counts = Counter(map_with_progress(describe_file, indices, "formats"))
    summary = "; ".join(f"{count} x {name}" for name, count in counts.most_common())
    return summary + (f" (sampled from {len(paths):,})" if len(indices) < len(paths) else "")
