"""The shipped splits of the data sets whose samples are numbered."""

from collections.abc import Iterable
from importlib.resources import files


def read_split_ids(name: str, split: str, all_ids: range, listed_splits: Iterable[str]) -> set[int]:
    """Return the sample ids of ``split``: ``all``, one of ``listed_splits``, or the remainder.

    The files ``splits/<name>_<split>.txt`` contain ids and inclusive ranges of ids.
    """
    listed_ids = {}
    for listed_split in listed_splits:
        text = (files(__package__) / "splits" / f"{name}_{listed_split}.txt").read_text()
        ranges = [[int(bound) for bound in token.split("-")] for token in text.split()]
        listed_ids[listed_split] = {
            i for bounds in ranges for i in range(bounds[0], bounds[-1] + 1)
        }
    if split == "all":
        return set(all_ids)
    return listed_ids.get(split) or set(all_ids).difference(*listed_ids.values())
