"""Label-preserving data augmentation."""
