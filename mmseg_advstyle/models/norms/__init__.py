"""Normalization layers. Each takes ``num_features`` first."""
