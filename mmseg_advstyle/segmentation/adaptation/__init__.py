"""Adapting a segmentor to unlabeled frames."""
