"""The samples of a custom data directory."""

from dataclasses import dataclass, field
from pathlib import Path

from .annotations.shapes import Annotation


@dataclass
class Layout:
    """The files that were found in a directory. All mappings are by sample key.

    Attributes:
        format_name: ``COCO``, ``LabelMe``, ``CVAT``, ``Pascal VOC`` or ``mask``.
        root: The directory.
        images: The image paths. That of an annotation whose image is missing is empty.
        labels: The paths of the masks or annotation files.
        subsets: ``train``, ``val`` or ``test``, where the directory defines it.
        annotations: The shapes, unless the labels are masks.
        categories: The class names that the annotation files declare.
        label_map_file: The ``labelmap.txt`` of a Pascal VOC directory.
        name_pattern: How the masks' names derive from the images', if that was inferred.
        warnings: The entries that are skipped or approximated.
    """

    format_name: str
    root: Path
    images: dict[str, str] = field(default_factory=dict)
    labels: dict[str, str] = field(default_factory=dict)
    subsets: dict[str, str | None] = field(default_factory=dict)
    annotations: dict[str, Annotation] = field(default_factory=dict)
    categories: list[str] = field(default_factory=list)
    label_map_file: Path | None = None
    name_pattern: str = ""
    warnings: list[str] = field(default_factory=list)

    def list_keys(self, subset: str | None = None) -> list[str]:
        """List the labeled images of ``subset``. One that is in no subset counts as ``train``."""
        return sorted(key for key in self.images.keys() & self.labels if self.is_in(key, subset))

    def list_used_categories(self) -> list[str]:
        """List the categories that have a shape: the declared ones in order, then the others."""
        used = {shape.category for item in self.annotations.values() for shape in item.shapes}
        return [name for name in dict.fromkeys([*self.categories, *sorted(used)]) if name in used]

    def is_in(self, key: str, subset: str | None) -> bool:
        """Return whether a sample is in ``subset``. ``None`` contains all samples."""
        return subset in (None, self.subsets.get(key) or "train")
