"""Task-neutral training and evaluation on MMEngine's runner."""
