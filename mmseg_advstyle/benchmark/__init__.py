"""Benchmarks against two baselines. ``docs/performance.md`` describes the method."""

from .reference import ReferenceAdvStyle
from .suite import benchmark
from .timing import TimingHook

__all__ = ["ReferenceAdvStyle", "TimingHook", "benchmark"]
