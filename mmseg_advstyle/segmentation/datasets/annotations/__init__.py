"""The polygons and masks that labeling tools export, read as label maps."""
