"""Decode heads and their losses."""
