"""Convolutions that are faster on some CPUs."""
