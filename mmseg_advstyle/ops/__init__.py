"""Pure tensor functions: no registry, files or host synchronization."""
