"""Segmentation data sets, in their published layouts. A module here registers itself."""
