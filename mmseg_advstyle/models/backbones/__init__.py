"""Backbones that load timm's and torchvision's weights."""
