"""The variational prototyping encoder."""

from .model import VPE, compute_squared_distances

__all__ = ["VPE", "compute_squared_distances"]
