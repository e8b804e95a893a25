"""Task-neutral input: file readers, data set wrappers, samplers and data checks."""
